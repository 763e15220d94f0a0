"""A whole program as an ONNX model, and that as a file."""

import os
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

import irtool.tools.backends.onnx.rules  # noqa: F401
from irtool.dialects.custom_gradient import remove_rules
from irtool.dialects.formats.output import PathLike, replacing, restored_on_failure
from irtool.ir import Array, IRError, TensorType, Value
from irtool.ir.analysis.liveness import remove_dead, without_unneeded_unknown_ops
from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.diagnostics import LimitError, whole_file
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.sizes import symbols_of
from irtool.ir.core.types import COMPLEX, tensors
from irtool.ir.interpreter.run import convert_inputs
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.backends.onnx.convert import Converter
from irtool.tools.backends.onnx.encoding import raw_data, without_data, write_model
from irtool.tools.backends.onnx.graph import Body, Graph, Node
from irtool.tools.backends.onnx.kernels import OPSET, element_type
from irtool.tools.backends.onnx.tensor import Tensor

MAX_EMBEDDED_BYTES = 2**31 - 2**20
"""Protocol buffers hold less than 2 GB. Some room is left for the framing of the weights."""
MAX_NESTED_GRAPHS = 31
"""Protocol buffers nest 100 deep. A branch or a loop takes three levels, and a shape five."""
_MIN_EXTERNAL_BYTES = 1024  # shape inference must be able to read small constants
_ALIGNMENT = 4096  # so that the runtime can map external data


@attrs.frozen
class Model:
    proto: onnx.ModelProto  # without its initializers
    initializers: dict[str, Array]
    nodes: dict[str, Node]  # by name


def functional_copy(program: Program) -> Program:
    """A copy with no in-place op and no dead one."""
    copy = without_unneeded_unknown_ops(program).clone()
    copy.mark_outputs()
    copy.merge_repeated_inputs()
    remove_rules(copy)
    remove_writes(copy)
    remove_dead(copy)
    return copy


def translate(
    program: Program,
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    weights: Mapping[str, Array],
    seed: int | None = None,
) -> Model:
    """The model of a functional copy, which is used up. The three mappings give it its names."""
    prefix = "t"
    while any(name.startswith(prefix) for name in (*inputs, *outputs)):
        prefix = f"_{prefix}"
    graph = Graph(prefix, seed)
    converter = Converter(graph)
    for name, value in (*inputs.items(), *outputs.items()):
        if not isinstance(value.type, TensorType):
            raise IRError(f"'{name}' is {value.type}, not a tensor", location_of(value))
    for name, value in inputs.items():
        converter.values[value] = Tensor(graph, name, value.dtype, value.tensor.dims)
    graph.initializers |= weights
    fed = {name: value for name, value in inputs.items() if name not in weights}
    declared = [(name, value, _dimensions(name, value)) for name, value in fed.items()]
    declared += [(name, value, _dimensions(name, value)) for name, value in outputs.items()]
    # An expansion replaces values, but not the ops that mark them as outputs.
    marks = {op.operands[0]: op for op in program.block if op.definition.output_name}
    converter.block(program.block)
    converter.require_complete()
    for name, value in outputs.items():
        marked = marks[value].operands[0]
        assert marked is not None
        if (found := converter.values[marked]).name != name:
            graph.body.nodes.append(Node("Identity", [found.name], [name], {}, None))
    _require_shallow(graph.body)
    nodes: dict[str, Node] = {}
    needed = set(outputs)
    protos = _node_protos(graph.body, needed, nodes)
    infos = [_declaration(*entry) for entry in declared]
    proto = helper.make_model_gen_version(
        helper.make_graph(protos, "main", infos[: len(fed)], infos[len(fed) :]),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="irtool",
        producer_version=version("irtool"),
    )
    return Model(proto, {k: v for k, v in graph.initializers.items() if k in needed}, nodes)


def _require_shallow(body: Body, depth: int = 0) -> None:
    for node in body.nodes:
        for inner in node.attributes.values():
            if not isinstance(inner, Body):
                continue
            if depth == MAX_NESTED_GRAPHS:
                message = f"ONNX cannot nest branches and loops more than {depth} deep"
                raise LimitError(message, node.source.location if node.source else None)
            _require_shallow(inner, depth + 1)


def _dimensions(name: str, value: Value) -> list[int | str] | None:
    """A size is named by its expression in the inputs' sizes or, if it has none, by its place."""
    if value.tensor.dims is None:
        return None
    dimensions: list[int | str] = []
    for axis, (declared, size) in enumerate(zip(value.shape, symbolic_shape(value))):
        symbols = symbols_of([size])
        if declared != -1:
            dimensions.append(declared)
        elif symbols and all(isinstance(symbol.owner, str) for symbol in symbols):
            dimensions.append(str(size))
        else:
            dimensions.append(f"{name}[{axis}]")
    return dimensions


def _declaration(name: str, value: Value, shape: list[int | str] | None) -> onnx.ValueInfoProto:
    try:
        return helper.make_tensor_value_info(name, element_type(value.dtype), shape)
    except IRError as error:
        raise type(error)(error.diagnostics[0].message, location_of(value)) from None


def _node_protos(body: Body, needed: set[str], named: dict[str, Node]) -> list[onnx.NodeProto]:
    """The checks, and the nodes that lead to what is `needed`. What they read is added to that."""
    protos = []
    for node in reversed(body.nodes):
        if needed.isdisjoint(node.outputs) and not _holds_check(node):
            continue
        needed.update(node.inputs)
        name = f"{node.source.name}:{node.outputs[0]}" if node.source else ""
        named[name] = node
        attributes: dict[str, Any] = {
            key: _subgraph_proto(value, needed, named) if isinstance(value, Body) else value
            for key, value in node.attributes.items()
        }
        protos.append(helper.make_node(node.kind, node.inputs, node.outputs, name, **attributes))
    return protos[::-1]


def _holds_check(node: Node) -> bool:
    bodies = (value for value in node.attributes.values() if isinstance(value, Body))
    return bool(node.failure) or any(_holds_check(inner) for body in bodies for inner in body.nodes)


def _subgraph_proto(body: Body, needed: set[str], named: dict[str, Node]) -> onnx.GraphProto:
    def declaration(x: Tensor) -> onnx.ValueInfoProto:
        if x.is_sequence:
            return helper.make_tensor_sequence_value_info(x.name, element_type(x.dtype), None)
        return helper.make_tensor_value_info(x.name, element_type(x.dtype), x.dims)

    needed.update(y.name for y in body.outputs)
    inputs = [declaration(x) for x in body.inputs]
    outputs = [declaration(y.with_dims(None)) for y in body.outputs]
    return helper.make_graph(_node_protos(body, needed, named), "body", inputs, outputs)


def write(model: Model, path: PathLike) -> None:
    """Weights that do not fit in the file go to one beside it, whose name ends in `.data`."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    arrays = model.initializers
    fits = proto.ByteSize() + sum(array.nbytes for array in arrays.values()) <= MAX_EMBEDDED_BYTES
    external = [] if fits else [k for k, v in arrays.items() if v.nbytes >= _MIN_EXTERNAL_BYTES]
    embedded = {name: arrays[name] for name in sorted(arrays.keys() - external)}
    if not external:
        with replacing(path) as file:
            write_model(proto, embedded, file)
        return
    data_path = Path(f"{path}.data")
    if os.path.lexists(data_path) and not _owns_data(path, data_path):
        message = f"saving {path} would replace this file, which is not that model's data"
        raise IRError(message, whole_file(data_path), "choose another name")
    with restored_on_failure(data_path), replacing(path) as file:
        with replacing(data_path) as data:
            for name in external:
                proto.graph.initializer.append(_stored(name, arrays[name], data, data_path.name))
        write_model(proto, embedded, file)


def _owns_data(path: PathLike, data_path: Path) -> bool:
    """Is there a model at `path` that keeps its weights in that file?"""
    try:
        tensors = onnx.load_model(path, "protobuf", load_external_data=False).graph.initializer
    except (OSError, DecodeError):
        return False
    entries = (entry.value for tensor in tensors for entry in tensor.external_data)
    return data_path.name in entries and not data_path.is_symlink()


def _stored(name: str, array: Array, file: BinaryIO, location: str) -> onnx.TensorProto:
    """Append an array to a file of external data, and give the reference to it."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor = without_data(name, array)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", file.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    file.write(raw_data(array))
    return tensor


def export(program: Program, path: PathLike) -> None:
    """Write a model with the program's names. Weights that have values become initializers."""
    copy = functional_copy(program)
    inputs, outputs = copy.inputs, copy.outputs
    if not outputs:
        raise IRError("an ONNX model needs an output, and the program has none", whole_file(path))
    weights = convert_inputs(copy, inputs, {})
    _require_interface(inputs, outputs, weights)
    write(translate(copy, inputs, outputs, weights), path)


def _require_interface(
    inputs: Mapping[str, Value], outputs: Mapping[str, Value], weights: Collection[str]
) -> None:
    for name, value in (*inputs.items(), *outputs.items()):
        where = location_of(value)
        if not name:
            raise IRError("ONNX needs a name for each input and output", where)
        if any(tensor.dtype in COMPLEX for tensor in tensors(value.type)):
            hint = "pass its two parts as real numbers, with as_real or as_complex"
            raise IRError(f"'{name}' is complex, which ONNX Runtime does not take", where, hint)
        if inputs.get(name, value) is not value:
            message = f"ONNX cannot have an input and a different output both named '{name}'"
            raise IRError(message, where, "rename one of them")
        if isinstance(value.type, TensorType) and value.type.dims is None and name not in weights:
            hint = "fix the sizes of the inputs with --pass=specialize"
            raise IRError(f"ONNX needs the rank of '{name}', which is not known", where, hint)
