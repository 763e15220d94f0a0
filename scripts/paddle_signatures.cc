// Writes the signatures in Paddle's op registry as tab-separated lines.
// paddle_signatures.py compiles this file and calls it.
#include <fstream>

#include "paddle/fluid/pir/dialect/operator/interface/op_yaml_info.h"
#include "paddle/pir/include/core/ir_context.h"
#include "paddle/pir/include/core/op_info.h"

extern "C" void write_signatures(const char* path) {
  std::ofstream out(path);
  for (const auto& registered : pir::IrContext::Instance()->registered_op_info_map()) {
    const std::string& op = registered.first;
    auto* yaml = registered.second.GetInterfaceImpl<paddle::dialect::OpYamlInfoInterface>();
    if (yaml == nullptr) continue;
    const auto row = [&](const char* part, const auto& entry, const auto& detail) {
      out << op << '\t' << part << '\t' << entry.name << '\t' << entry.type_name << '\t'
          << detail << '\n';
    };
    const auto signature = yaml->get_op_info_(op);
    out << op << "\top\n";
    for (const auto& entry : std::get<0>(signature)) row("operand", entry, entry.optional);
    for (const auto& entry : std::get<1>(signature)) row("attribute", entry, entry.data_type);
    for (const auto& entry : std::get<2>(signature)) row("result", entry, "");
  }
}
