"""The first elements of lines in sorted order, without sorting the lines.

The order is that of a stable sort, and NaN is the largest.
"""

import numpy as np

from irtool.ir import Array


def leading(lines: Array, count: int, descending: bool) -> tuple[Array, Array]:
    """Two masks of a matrix: the first `count` of each row, and which of those equal the last."""
    rank = lines.shape[1] - count if descending else count - 1
    last = np.partition(lines, rank)[:, rank, None]
    tied = lines == last
    before = ~(lines <= last) if descending else lines < last
    if (missing := np.isnan(last[:, 0])).any():
        tied[missing] = np.isnan(lines[missing])
        before[missing] = False if descending else ~tied[missing]
    if np.count_nonzero(tied) > len(lines):  # of equal elements, the first take the places left
        places = count - np.count_nonzero(before, axis=1)
        crowded = np.count_nonzero(tied, axis=1) > places
        tied[crowded] &= tied[crowded].cumsum(1) <= places[crowded, None]
    return before | tied, tied
