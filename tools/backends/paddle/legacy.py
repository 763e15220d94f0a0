"""Models that Paddle 1 and 2 saved: a protobuf, which Paddle's own translator turns into PIR.

The weights are records as in a `.pdiparams` of today. They are all in one file, in the order of
their names, or each in a file of its own name.
"""

import os
from pathlib import Path
from typing import Any

from irtool.dialects.formats import files
from irtool.dialects.formats.output import PathLike
from irtool.dialects.formats.saved.reader import read_saved
from irtool.dialects.formats.saved.weights import dropout_states, stored_inputs
from irtool.dialects.paddle.translation import complete_results, mend_translation
from irtool.dialects.paddle.versions import installed_version
from irtool.ir import Array, Builder, DType, IRError, TensorType
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import whole_file
from irtool.ir.core.program import Program
from irtool.ir.interpreter.run import convert_inputs
from irtool.tools.backends.paddle.executor import serialized, static_mode
from irtool.tools.backends.paddle.worker import Failure, shared_worker

Variables = dict[str, tuple[tuple[int, ...], str]]
"""The shape and the dtype of each variable that has a record, even if no op uses it."""

_TIMEOUT = 300  # seconds; a model of 10 MB takes 2, and a damaged one may hang the translator
_FIRST_INTERPOLATIONS = {
    "linear_interp": 1, "nearest_interp": 2, "bilinear_interp": 2, "bicubic_interp": 2,
    "trilinear_interp": 3,
}  # fmt: skip
"""By name, how many axes it resizes. Each has one scale, and its successor one for each axis."""
_COMBINED = ("__params__", "params")  # what Paddle 1's tools call the file of all weights


def load_legacy(model: Path, params: PathLike | None) -> Program:
    data = files.read_bytes(model)
    try:
        installed_version()
        text, variables = shared_worker().call(_translate, data, timeout=_TIMEOUT)
    except Failure as failure:
        message = f"Paddle cannot translate this model to PIR: {failure.reason}"
        raise IRError(message, whole_file(model)) from None
    except IRError as error:
        cause = error.diagnostics[0]
        message = f"this is in the protobuf format of Paddle 2, which needs Paddle: {cause.message}"
        raise IRError(message, whole_file(model), cause.hint) from None
    program = read_saved(text, str(model), before_typing=mend_translation)
    complete_results(program)
    program.location.source.files.append(os.path.realpath(model))
    found: dict[str, Array] = {}
    for path, names in _weight_files(model, params, variables).items():
        found |= _read_records(path, {name: variables[name] for name in names})
        program.location.source.files.append(os.path.realpath(path))
    if found:
        used = {name: found[name] for name in stored_inputs(program) if name in found}
        program.weights = convert_inputs(program, program.inputs, used) | dropout_states(program)
    return program


def _weight_files(
    model: Path, params: PathLike | None, variables: Variables
) -> dict[Path, list[str]]:
    """The variables in each file that there is."""
    if params is not None and not os.path.isdir(params):
        return {Path(params): list(variables)}
    folder = model.parent if params is None else Path(params)
    present = {path.name: path for path in folder.iterdir()}
    separate = {present[name]: [name] for name in variables if name in present}
    combined = [name for name in (files.weights_path(model).name, *_COMBINED) if name in present]
    if combined and len(separate) < len(variables):
        return {present[combined[0]]: list(variables)}
    return separate


def _read_records(path: Path, variables: Variables) -> dict[str, Array]:
    holder = Program(location=whole_file(path))
    with Builder(holder.block):
        for name, (shape, dtype) in variables.items():
            basis().parameter(name, TensorType(shape, DType[dtype]), False)
    files.load_weights(holder, path)
    return dict(holder.weights)


def _translate(data: bytes) -> tuple[str, Variables]:
    """Runs in the worker, and does what `load_inference_model` does with such a model."""
    import paddle

    io: Any = paddle.static.io
    with static_mode():
        with paddle.pir_utils.OldIrGuard():
            old = io.process_type_promotion(io.deserialize_program(data))
            for op in (op for block in old.blocks for op in block.ops):
                _update(op)
            variables = {
                variable.name: (tuple(variable.shape), _dtype_name(variable.dtype))
                for variable in filter(io.is_persistable, old.list_vars())
                if variable.type != paddle.base.core.VarDesc.VarType.RAW
            }
        program, values = paddle.pir.translate_to_pir_with_param_map(old.desc)
        _open_helpers(program.global_block(), {v.id for found in values.values() for v in found})
        return serialized(program), variables


def _open_helpers(block: Any, named: set[str]) -> None:
    """The translator stops the gradient at the ops that it adds, such as the reshapes of `mul`."""
    for op in block.ops:
        if not all(value.stop_gradient for value in op.operands_source() if value.initialized()):
            for result in op.results():
                if result.initialized() and result.id not in named:
                    result.stop_gradient = False
        for inner in op.blocks():
            _open_helpers(inner, named)


def _update(operator: Any) -> None:
    """The translator needs today's form of each op, with the attributes that it has gained."""
    op = operator.desc
    if axes := _FIRST_INTERPOLATIONS.get(op.type()):
        scale = op.attr("scale") if op.has_attr("scale") else 0.0
        op.set_type(f"{op.type()}_v2")
        op._set_float32s_attr("scale", [scale] * axes if scale > 0 else [])
    elif op.type() in ("multiclass_nms", "multiclass_nms2"):
        op.set_type("multiclass_nms3")  # it has the same attributes, and more results
        for result in {"Index", "NmsRoisNum"} - set(op.output_names()):
            name = f"{op.output('Out')[0]}.{result}"
            operator.block.create_var(name=name, dtype="int32", shape=[-1])
            op.set_output(result, [name])
    op.check_attrs()


def _dtype_name(dtype: Any) -> str:
    from paddle.base.data_feeder import convert_dtype

    name: str = convert_dtype(dtype)
    return "bfloat16" if name == "uint16" else name
