"""The shape that `reshape` gives, for numbers and for symbolic sizes.

In the target, -1 takes what is left and 0 copies a size. But if the tensor is empty, 0 means 0, and
-1 is worked out without the zeros of both shapes. Types follow Paddle's and take a tensor with
sizes of -1 not to be empty, which the run checks. The analysis of sizes must be right either way.
"""

import math

from irtool.ir import Dims, product, require
from irtool.ir.core.sizes import is_symbolic, nonzero, value_range
from irtool.ir.ops.shapes import agree, analysing_sizes, divides, may_ascend, may_equal


def reshaped(shape: Dims, target: Dims) -> Dims:
    valid = target.count(-1) <= 1 and all(may_ascend(-1, n) for n in target)
    require(valid, f"{list(target)} is not a shape")
    total = product(shape)
    copyable = total == 0 or 0 not in target[len(shape) :]
    require(copyable, f"a 0 in {list(target)} has no size of {list(shape)} to copy")
    unfit = f"{'the' if is_symbolic(total) else total} elements do not fit the shape {list(target)}"
    copied = [axis for axis, n in enumerate(target) if n == 0 and total != 0]
    sizes = [_size(shape, axis, n) for axis, n in enumerate(target)]
    if sizes.count(-1) > target.count(-1):
        return tuple(sizes)
    have = [n for axis, n in enumerate(shape) if axis not in copied]
    taken = [n for axis, n in enumerate(target) if axis not in copied and n != -1]
    if copied and analysing_sizes() and any(may_equal(n, 0) for n in shape):
        # Only if nothing but the one copied size can be 0 is an empty tensor treated like others.
        if len(copied) > 1 or any(may_equal(n, 0) for n in have + taken):
            return tuple(sizes)
    if -1 in target:
        sizes[target.index(-1)] = _remaining_size(have, taken, unfit)
    elif not (copied and analysing_sizes()):
        require(agree(product(have), product(taken)), unfit)
    return tuple(sizes)


def _size(shape: Dims, axis: int, wish: int) -> int:
    """A symbolic wish may turn out to be 0 or -1, and is the size only if that does no harm."""
    lowest = value_range(wish)[0]
    if lowest < 0:
        return -1
    if lowest > 0 or axis >= len(shape) or wish == shape[axis]:
        return wish
    if not analysing_sizes():
        return shape[axis] if wish == 0 and 0 not in shape else wish
    others_filled = math.prod({nonzero(n) for n in shape if n != shape[axis]})
    if wish == 0:
        return shape[axis] * others_filled
    copies = (1 - nonzero(wish)) * nonzero(shape[axis]) * others_filled
    return wish if copies == 0 else -1


def _remaining_size(have: list[int], taken: list[int], unfit: str) -> int:
    """What -1 stands for."""
    may_be_zero = [n for n in taken if may_equal(n, 0)]
    if 0 in taken:
        have, taken = [n for n in have if n != 0], [n for n in taken if n != 0]
    for n in filter(is_symbolic, may_be_zero):
        if n not in have:
            return -1
        have.remove(n)
        taken.remove(n)
    require(divides(product(taken), product(have)), unfit)
    if may_be_zero and any(may_equal(n, 0) for n in have):
        return -1
    return product(have) // product(taken)
