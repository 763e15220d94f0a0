"""Higher orders: the next order is the first order of the vjp and of the jvp."""

import attrs

from irtool.tools.numerics.derivatives import Derivatives
from irtool.tools.numerics.differences import Point
from irtool.tools.numerics.inputs import Arrays, InputSource


@attrs.frozen
class Level:
    """The program, or one of its derivatives, and how to get its inputs from the program's."""

    derivatives: Derivatives
    passes: tuple[str, ...] = ()
    parent: "Level | None" = None

    def point(self, inputs: Arrays, source: InputSource) -> Point:
        if self.parent:
            inputs = self.parent.extended(self.parent.point(inputs, source), self.passes[-1])
        return Point(self.derivatives, inputs, source, len(self.passes))

    def extended(self, point: Point, mode: str) -> Arrays:
        """The inputs of a derivative: those of `point`, and random seeds or tangents."""
        tangents = {name: point.inputs[name] for name in self.derivatives.wrt}
        drawn = point.draw(point.outputs if mode == "vjp" else tangents)
        suffix = self.derivatives.suffix[mode]
        return point.inputs | {name + suffix: array for name, array in drawn.items()}

    def higher(self, mode: str) -> "Level":
        own = self.derivatives
        added, results = (own.of, own.wrt) if mode == "vjp" else (own.wrt, own.of)
        of = [name + own.suffix[mode] for name in results]
        wrt = [*own.wrt, *(name + own.suffix[mode] for name in added)]
        return Level(Derivatives(own.derived[mode], of, wrt), (*self.passes, mode), self)
