"""Finding inputs that no output needs, and operands that an op does not read as it declares."""

from collections import defaultdict
from collections.abc import Iterator

from irtool.ir import OpDef, Operation
from irtool.ir.analysis.liveness import Liveness
from irtool.ir.core.diagnostics import Diagnostic, IRError, plural, remark
from irtool.ir.core.program import Program, input_name, location_of
from irtool.ir.core.traits import UsesStack
from irtool.ir.core.types import byte_size
from irtool.passes.checks.reads import operand_faults
from irtool.passes.pipeline import Names, define_pass
from irtool.passes.transforms.decompose import definitions_named


@define_pass("check-unused-inputs", "check")
def check_unused_inputs(program: Program, *, allow: Names = ()) -> None:
    """Fail for inputs that no output needs, and for operands that an op declares and does not read.

    allow: ops, and inputs, to leave out
    """
    inputs = program.inputs
    allowed = definitions_named(tuple(name for name in allow if name not in inputs), program)
    faults = list(_unused_inputs(program, allow))
    for definition, ops in _ops_by_definition(program).items():
        found = {} if definition in allowed else operand_faults(definition, ops)
        for index, message in found.items():
            faults.append(Diagnostic("error", message, ops[0].location, _hint(definition, index)))
        for index in range(len(definition.operands)):
            if not (definition.reads_data(index) or index in found or index in definition.mutated):
                _remark_on_shape_only(ops, index)
    if faults:
        raise IRError.of(faults)


def _unused_inputs(program: Program, allow: Names) -> Iterator[Diagnostic]:
    live = Liveness(program, keep_draws=False)
    declared = [op.result for op in program.block if op.definition.input_name]
    needed = {input_name(value) for value in (*program.block.arguments, *declared) if value in live}
    hint = "--pass='dce{inputs=true}' removes it"
    for name, value in program.inputs.items():
        if name not in needed and name not in allow:
            message = f"no output depends on the input '{name}'"
            yield Diagnostic("error", message, location_of(value), hint)


def _ops_by_definition(program: Program) -> dict[OpDef, list[Operation]]:
    """Without the ops that only pass their operands on."""
    found = defaultdict(list)
    for op in program.walk():
        definition = op.definition
        passes_on = definition.output_name or definition.terminator or definition.has(UsesStack)
        if definition.known and not passes_on and not op.regions:
            found[definition].append(op)
    return found


def _hint(definition: OpDef, index: int) -> str:
    if definition.reads_data(index):
        remedy = "remove it, declare it shape-only"
    else:
        remedy = "declare it as data or remove it"
    return f"{remedy}, or list the op in check-unused-inputs{{allow={definition.name}}}"


def _remark_on_shape_only(ops: list[Operation], index: int) -> None:
    values = {value for op in ops if (value := op.operands[index]) is not None}
    if not values:
        return
    size = sum(byte_size(value.type) for value in values)
    if all(value.type.static for value in values):
        amount = f"{size:,} bytes"
    elif size:
        amount = f"{size:,} bytes, and tensors of unknown size,"
    else:
        amount = "its data"
    first = ops[0]
    name = first.definition.operands[index].name
    saving = f"{amount} need not be kept for {plural(len(ops), 'such op')}"
    remark(f"{first.name} reads only the shape of its operand '{name}': {saving}", first.location)
