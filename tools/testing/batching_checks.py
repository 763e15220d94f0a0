"""The op suite's check of `vmap`."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from irtool.ir import Array, IRError, OpDef
from irtool.ir.analysis.axes import AXIS_RULES
from irtool.ir.core.diagnostics import handling
from irtool.ir.interpreter.run import run
from irtool.ir.ops.registry import registry
from irtool.passes.batching.plan import may_draw
from irtool.passes.manager import apply
from irtool.passes.transforms.decompose import is_core
from irtool.tools.testing.cases import Arrays, Case, assert_close, shared_cases


def batching(definition: OpDef) -> None:
    """`vmap` over all its operands, and over each alone, gives what separate runs give."""
    is_plugin = not definition.origin and definition.name not in registry.index
    has_rule = definition in AXIS_RULES
    if has_rule or is_plugin or is_core(definition):
        for case in islice(shared_cases(definition), None if has_rule else 1):
            check_batched(case)


def check_batched(case: Case) -> None:
    names = list(case.inputs)
    if not names or any(map(may_draw, case.program.walk())):
        return
    for over in dict.fromkeys([tuple(names), *((name,) for name in names)]):
        inputs, outputs = _second_member(case, over)
        batch = {name: np.stack([case.inputs[name], inputs[name]]) for name in over}
        with handling(lambda _: None):
            program = apply(case.program, f"vmap{{over={','.join(over)}}}")
        expected = {name: np.stack([x, outputs[name]]) for name, x in case.outputs.items()}
        narrow = any(array.real.dtype == np.float32 for array in expected.values())
        assert_close(run(program, inputs | batch), expected, 1e-5 if narrow else 1e-10, program)


def _second_member(case: Case, over: Sequence[str]) -> tuple[Arrays, Arrays]:
    """Other inputs that give outputs of the same shapes, and those outputs."""
    for reorders in (True, False):
        inputs = case.inputs | {name: _varied(case.inputs[name], reorders) for name in over}
        try:
            outputs = run(case.program, inputs)
        except IRError:
            continue
        if all(outputs[name].shape == array.shape for name, array in case.outputs.items()):
            return inputs, outputs
    return case.inputs, case.outputs


def _varied(array: Array, reorders: bool) -> Array:
    if array.dtype.kind in "fc":
        return np.asarray(array * 0.875, array.dtype)
    return np.roll(array, 1) if reorders else array
