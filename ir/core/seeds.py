"""The types of seeds that were declared with the misprinted shape of their result.

A backward program declares each input `Y@GRAD` with the type that Paddle printed for Y. That is
wrong for `slogdet`, say, or for `fft_r2c` along an axis of size -1. The program need not name Y any
more, so a seed is matched with the results that only the backward pass reads, by the printed type.
"""

from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.traits import GradientOf
from irtool.ir.core.types import TensorType, Type, compatible, join


def _is_seed(value: Value) -> bool:
    if value.op is None or not value.op.definition.input_name:
        return False
    return "shape" in value.op.attributes and (input_name(value) or "").endswith("@GRAD")


def _is_wrong(declared: TensorType, inferred: TensorType) -> bool:
    if declared.dims is None or inferred.dims is None:
        return False
    # A size of 1 where none can be known comes from computing with -1.
    return not compatible(declared, inferred) or (1, -1) in zip(declared.dims, inferred.dims)


class SeedTypes:
    """Is shown the ops of a program in order, as their types are inferred."""

    def __init__(self) -> None:
        self.results: dict[Type, Type | None] = {}  # the inferred type for each printed one
        self.unread: set[Value] = set()  # the seeds that no op has read yet

    def record(self, op: Operation) -> None:
        if op.definition.input_name:
            self.unread.update(filter(_is_seed, op.results))
        elif self.unread and op.operands and not op.definition.has(GradientOf):
            for result in op.results:
                definitions = [user.definition for user in result.uses]
                if all(user.has(GradientOf) or user.output_name for user in definitions):
                    printed = result.printed or result.type
                    earlier = self.results.get(printed, result.type)
                    self.results[printed] = earlier and join(earlier, result.type)

    def correct_operands(self, op: Operation) -> None:
        """Retype the seeds that `op` is the first to read."""
        for seed in op.operands:
            if seed is None or seed not in self.unread:
                continue
            self.unread.remove(seed)
            inferred = self.results.get(seed.type)
            if not isinstance(inferred, TensorType) or inferred.dtype is not seed.dtype:
                continue
            if _is_wrong(seed.tensor, inferred):
                assert seed.op is not None and seed.op.block is not None
                seed.printed, seed.type = seed.printed or seed.type, inferred
                seed.op.block.invalidate([seed])


def declare_seed_types(program: Program) -> None:
    """Write the corrected types into the seeds' ops, since a pass may remove their results."""
    for seed in program.inputs.values():
        if seed.printed is not None and _is_seed(seed) and seed.tensor.dims is not None:
            assert seed.op is not None
            seed.op.set_attribute("shape", seed.shape)
            seed.printed = None
