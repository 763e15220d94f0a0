"""The running sums from which `ModelAverage` takes the mean of a parameter over recent steps."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import as_scalar, cast
from irtool.dialects.pd_op.training.steps import Results, optimizer
from irtool.ir import DType, Float32, Int64, Value, given, real, require, sample

_FOLD_EVERY = 16384  # steps after which Paddle moves the first sum to the second, for precision
_STATE = "sum_1 sum_2 sum_3 num_accumulates old_num_accumulates num_updates".split()


@optimizer(
    " ".join(f"in_{name}" for name in _STATE),
    *(
        sample(
            *[real(2)] * 4,
            *(given([held]), given([2]), given([steps])),
            average_window=0.5,
            max_average_window=6,
            min_average_window=3,
        )
        for held, steps in ((1, 7), (3, 7), (1, _FOLD_EVERY - 1))
    ),
    results=" ".join(f"out_{name}" for name in _STATE),
)
def average_accumulates_(
    param: Value,
    in_sum_1: Value,
    in_sum_2: Value,
    in_sum_3: Value,
    in_num_accumulates: Value,
    in_old_num_accumulates: Value,
    in_num_updates: Value,
    *,
    average_window: Float32 = 0.0,
    max_average_window: Int64 = 2**63 - 1,
    min_average_window: Int64 = 10000,
) -> Results:
    """Add the parameter to the sums of the open window. A full window becomes `sum_3`."""
    require(min_average_window <= max_average_window, "the least window exceeds the greatest")
    held, steps = in_num_accumulates + 1, in_num_updates + 1
    first = in_sum_1 + param
    folds = as_scalar(pd.equal(steps % _FOLD_EVERY, 0), DType.bool)
    second = pd.where(folds, in_sum_2 + first, in_sum_2)
    first = pd.where(folds, 0, first)
    share = cast(cast(steps, DType.float32) * average_window, DType.int64)
    window = pd.maximum(pd.minimum(share, max_average_window), min_average_window)
    closes = as_scalar(held >= window, DType.bool)
    return (
        pd.where(closes, 0, first),
        pd.where(closes, 0, second),
        pd.where(closes, first + second, in_sum_3),
        pd.where(closes, 0, held),
        pd.where(closes, held, in_old_num_accumulates),
        steps,
    )
