"""Paddle's executor as a back end."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from irtool.dialects.formats.saved.lowering import lower
from irtool.ir import Array, IRError
from irtool.ir.core.program import Program
from irtool.passes.ordered_writes import order_writes
from irtool.tools.backends.interface import Options
from irtool.tools.backends.paddle.bridge import job_of, run_jobs


@attrs.frozen
class _Session:
    program: Program  # as it was given, for its weights
    lowered: Program
    options: Options

    def run_each(
        self, input_sets: Sequence[Mapping[str, Any]], seed: int
    ) -> list[dict[str, Array] | IRError]:
        declared = self.lowered.inputs
        weights = {name: array for name, array in self.program.weights.items() if name in declared}
        jobs = [job_of(self.lowered.clone(), {**weights, **inputs}) for inputs in input_sets]
        jobs = [job._replace(in_order=self.options.repair) for job in jobs]
        return run_jobs(jobs, self.options.device, seed)


class _Paddle:
    title = "Paddle"

    def open(self, program: Program, options: Options) -> _Session:
        lowered = program.clone()
        if options.repair:
            order_writes(lowered)
        lower(lowered, repair=options.repair, keep_cuts=False)
        return _Session(program, lowered, options)


BACKEND = _Paddle()
