"""The cases of an op in Paddle, whose own autodiff gives the derivatives.

An op that has no Python function, as most fused ops, only runs forward in a saved program.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.writer import to_json
from irtool.dialects.paddle.signatures import paddle_signature
from irtool.ir import Array, IRError, OpDef, Operation
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.ops.registry import registry
from irtool.passes.transforms.decompose import expand_all, next_expansion
from irtool.tools.backends.paddle import worker
from irtool.tools.backends.paddle.bridge import from_bits, job_of, to_bits
from irtool.tools.backends.paddle.calls import functions
from irtool.tools.backends.paddle.scripts import Results, Script, import_and_warm_up, run_scripts
from irtool.tools.check.ops import scripts
from irtool.tools.check.ops.cases import Case, Difference, Failure, Result
from irtool.tools.check.ops.variants import Variant

_LACKING = re.compile(
    r"""Unimplemented|NotImplemented|not\ (been\ )?registered|kernel\ output\ args\ \(0\)
    |(not|n't|only|un)\ ?support|not\ implemented|(have\ any|has\ no)\ grad\ op|no\ kernel
    |duplicate\ tensor|cannot\ be\ used|Check\ data\ type\ error
    |module\ 'paddle._C_ops'\ has\ no""",
    re.VERBOSE | re.IGNORECASE,
)
_UNDEFINED_CONTENTS = ("pd_op.empty", "pd_op.empty_like")
_FREE_PHASES = ("pd_op.eig", "pd_op.eigh", "pd_op.svd")
"""Only a function that ignores the phases of complex vectors has a gradient through them."""
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}  # each core has a worker, and threads do not survive a fork
_PROBE = """
def run():
    import paddle
    paddle.set_device({!r})
    return [paddle.to_tensor(1.0).numpy()]
"""


class InPaddle:
    title, has_eager_mode = "Paddle", True

    def __init__(self, device: str) -> None:
        self._device, self.isolates = device, device == "cpu"
        # A device's driver does not survive a fork either.
        setup = import_and_warm_up if self.isolates else worker.import_paddle
        environment = scripts.ENVIRONMENT | _ONE_THREAD
        self._worker = worker.Worker(environment, isolated=self.isolates, setup=setup)
        self._programs: dict[tuple[Variant, bool, bool], Program] = {}
        self._prim_rules: dict[OpDef, bool] = {}
        (found,) = run_scripts(self._worker, [Script(_PROBE.format(device), [])])
        if not isinstance(found, list):
            self.close()
            raise UsageError(f"Paddle cannot use the device '{device}': {found.reason}")

    def close(self) -> None:
        self._worker.close()

    def is_arbitrary(self, case: Case) -> bool:
        op = case.variant.op
        is_complex = any(y.dtype.kind == "c" for y in case.variant.outputs.values())
        if case.order and is_complex and op.name in _FREE_PHASES:
            return True
        return op.is_random or op.name in _UNDEFINED_CONTENTS

    def run(self, cases: Sequence[Case]) -> list[Result]:
        results: dict[Case, Result] = {}
        ready: dict[Case, Script] = {}
        for case in cases:
            try:
                if case.prim and not self._has_prim_rule(case.variant.definition, cases):
                    raise IRError("Paddle has no prim rule for it")
                if case.order and case.variant.op.params.get("sparse"):
                    raise IRError("its gradient is a sparse tensor")
                ready[case] = self._ready(case)
            except IRError as error:
                results[case] = Failure("lacking", error.diagnostics[0].message)
        for case, found in zip(ready, run_scripts(self._worker, list(ready.values()))):
            results[case] = _result(case, found)
        return [results[case] for case in cases]

    def reproducer(
        self, case: Case, message: str, difference: Difference | None
    ) -> scripts.Reproducer:
        return scripts.reproducer_of(case, self._script(case), message, difference)

    def _has_prim_rule(self, definition: OpDef, cases: Sequence[Case]) -> bool:
        """Does prim change the ops of a sample, or those of its gradient?"""
        if definition not in self._prim_rules:
            probes = []
            for variant in {case.variant.number: case.variant for case in cases[::-1]}.values():
                for order in range(1 + bool(variant.pullbacks)):
                    pair = [Case(variant, prim=prim, order=order) for prim in (False, True)]
                    with suppress(IRError):
                        probes += [self._ready(case, scripts.listing_ops) for case in pair]
            found = [_ops_in(each) for each in run_scripts(self._worker, probes)]
            self._prim_rules[definition] = found[::2] != found[1::2]
        return self._prim_rules[definition]

    def _ready(self, case: Case, change: Callable[[str], str] = str) -> Script:
        return Script(change(self._script(case)), [to_bits(x) for x in case.inputs.values()])

    def _script(self, case: Case) -> str:
        program = self._program(case)
        try:
            return scripts.script_of(case, program, self._device)
        except IRError:
            if case.eager or case.order or case.prim:
                raise
        job = job_of(program.clone(), case.inputs)
        fed = {key: job.names[key] for key in job.inputs}
        return scripts.script_of_saved(case, to_json(job.program), fed, self._device)

    def _program(self, case: Case) -> Program:
        """With what Paddle's own Python functions do first, such as broadcasting for `where`."""
        variant, key = case.variant, (case.variant, case.dynamic, case.eager)
        if any(other.definition is not variant.definition for other, _, _ in self._programs):
            self._programs.clear()
        if key not in self._programs:
            original = variant.program(0, case.dynamic)
            program = original.clone()
            is_expanded = expand_all(program, _expansion_of_plugin_op, keep_rules=False)
            lower(program, repair=False, keep_cuts=False)
            if not (is_expanded or any(op.name == variant.op.name for op in program.walk())):
                if not (case.eager and variant.op.name in functions()):
                    raise IRError("Paddle's static graph has no such op")
                program = original
            self._programs[key] = program
        return self._programs[key]


def _expansion_of_plugin_op(op: Operation) -> Function | None:
    """One that Paddle lacks runs as the ops that it is made of."""
    is_foreign = op.name not in registry.index and paddle_signature(op.name) is None
    return next_expansion(op) if is_foreign else None


def _ops_in(found: Results) -> list[str] | None:
    return list(found[0]) if isinstance(found, list) and found[0] is not None else None


def _array(found: Array | None, like: Array) -> Array | None:
    """A tensor with no memory comes as an empty float64 vector, whatever its type is."""
    if found is not None and found.shape == (0,) and found.dtype.name == "float64":
        return None if like.size else like
    return None if found is None else from_bits(found)


def _result(case: Case, found: Results) -> Result:
    """An op that is refused as it is added to a program, for a size of -1 say, is not offered."""
    if isinstance(found, list):
        arrays = {
            name: _array(y, case.variant.tensors[name]) for name, y in zip(case.wanted, found)
        }
        return {name: y for name, y in arrays.items() if y is not None}
    if isinstance(found, worker.Failure):
        return Failure("ended", found.reason)
    is_refused = not (found.is_built or case.eager or case.order or case.prim)
    return Failure(
        "lacking" if is_refused or _LACKING.search(found.reason) else "raised", found.reason
    )
