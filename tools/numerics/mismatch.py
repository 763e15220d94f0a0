"""Narrowing a wrong derivative down to one element of an input, by bisecting the direction."""

from collections.abc import Callable

import attrs
import numpy as np

from irtool.tools.numerics.compare import first_true
from irtool.tools.numerics.derivatives import Linearization, dot
from irtool.tools.numerics.inputs import Arrays
from irtool.tools.numerics.probes import Probe, adjoint, adjoint_holds, probe_along


@attrs.frozen
class Mismatch:
    """The derivative of an output's element, or of a weighted sum of all, by an input's element."""

    mode: str
    input: str
    element: tuple[int, ...]
    output: str
    expected: complex
    actual: complex
    error: float  # the largest relative one


def locate(point: Linearization, probe: Probe) -> list[Mismatch]:
    """Narrow a mismatch of jvp down to one element of an output and one of an input."""
    scale = np.maximum(np.abs(probe.tangent), np.abs(probe.slope))
    errors = np.nan_to_num(np.abs(probe.tangent - probe.slope) / scale, nan=np.inf)
    for index in np.flatnonzero(probe.wrong)[:16]:
        narrow, kinked = _bisect(point, probe, lambda p, i=index: bool(p.wrong[i]), index)
        if narrow.wrong[index] and not kinked:
            break
    else:
        return []  # kinks that cancel in the gap, though not in the slope
    name, at, step = _first_moved(narrow.direction)
    seeds = point.split(np.arange(point.values.size) == index)
    output = next(f"{y}{list(first_true(seed))}" for y, seed in seeds.items() if seed.any())
    expected, error = narrow.slope[index], float(errors[probe.wrong].max())
    gradient = point.pulled({y: seed.astype(point.outputs[y].dtype) for y, seed in seeds.items()})
    pulled = sum(dot(gradient[x][d != 0], d[d != 0]) for x, d in narrow.direction.items())
    actual = {"vjp": pulled, "jvp": narrow.tangent[index]}
    if abs(pulled - expected.real) <= narrow.allowed[index] or not np.isfinite(pulled):
        del actual["vjp"]
    size = step.real if step.imag == 0 else abs(step)
    return [
        Mismatch(mode, name, at, output, expected / size, value / size, error)
        for mode, value in actual.items()
    ]


def locate_adjoint(point: Linearization, probe: Probe) -> Mismatch:
    narrow, _ = _bisect(point, probe, lambda part: not adjoint_holds(point, part))
    name, at, step = _first_moved(narrow.direction)
    expected, actual, _ = adjoint(point, narrow)
    error = abs(expected - actual) / max(abs(expected), abs(actual))
    size = step.real if step.imag == 0 else abs(step)
    return Mismatch("vjp", name, at, "", expected / size, actual / size, error)


def _bisect(
    point: Linearization,
    probe: Probe,
    fails: Callable[..., bool],
    index: int | np.intp | None = None,
) -> tuple[Probe, bool]:
    """The smallest part of the direction that fails, and whether its halves show a kink."""
    while sum(map(np.count_nonzero, probe.direction.values())) > 1:
        kinked = False
        for half in (probe_along(point, part) for part in _halves(probe.direction)):
            if fails(half):
                probe = half
                break
            kinked |= index is not None and bool(half.kink[index])
        else:
            return probe, kinked
    return probe, False


def _first_moved(direction: Arrays) -> tuple[str, tuple[int, ...], complex]:
    name = next(name for name, step in direction.items() if step.any())
    at = first_true(direction[name] != 0)
    return name, at, complex(direction[name][at])


def _halves(direction: Arrays) -> list[Arrays]:
    moving = {name: step for name, step in direction.items() if step.any()}
    names = list(moving)
    if len(names) > 1:
        middle = len(names) // 2
        return [{name: moving[name] for name in part} for part in (names[:middle], names[middle:])]
    step = moving[names[0]]
    rank = np.cumsum(step != 0).reshape(step.shape)
    early = rank <= np.count_nonzero(step) // 2
    return [{names[0]: step * early}, {names[0]: step * ~early}]
