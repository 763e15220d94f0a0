"""Choosing and scoring sequences: beams, Viterbi paths, nucleus samples and edit distances."""

from typing import Literal

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.arranging import entry, sliced
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import as_size, cast, filled, full_like, size, sizes
from irtool.dialects.pd_op.support.hashing import hashed_uniform
from irtool.dialects.pd_op.support.indices import counting, earlier, largest
from irtool.dialects.pd_op.support.loops import add_row, doubling, repeat
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Int64,
    IRError,
    Value,
    composite,
    given,
    index,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import first_order


def _picked(rows: Value, columns: Value) -> Value:
    """rows[i, columns[i]] for each i."""
    return entry(pd.take_along_axis(rows, pd.unsqueeze(columns, [1]), axis=1), 1, 0)


@composite(
    like="ids",
    dtypes={"ids parents": INDEX},
    samples=[sample(index(3, 2, 2, below=9), index(3, 2, 2, below=2))],
)
def gather_tree(ids: Value, parents: Value) -> Value:
    """The whole sequence of each beam, traced back from its end. Both are [time, batch, beams]."""
    require_rank(ids, 3, "ids")
    unify(ids.shape, parents.shape, "the shapes of ids and parents")
    steps, batch, width = sizes(ids)

    def step_back(trip: Value, out: Value, beams: Value) -> list[Value]:
        time = as_size(steps - 1) - trip
        beams = require_within(beams, width)
        tokens, sources = (
            pd.take_along_axis(pd.gather(x, time, 0), beams, axis=1) for x in (ids, parents)
        )
        return [add_row(out, time, tokens), cast(sources, DType.int64)]

    return repeat(
        steps, step_back, [full_like(ids, 0), pd.expand(counting(width), [batch, width])]
    )[0]


@composite(
    results="scores path",
    dtypes={"potentials transition_params": FLOAT, "lengths": INDEX},
    traits=[MisprintedDtype()],
    samples=first_order(sample(real(2, 3, 3), real(3, 3), given([2, 1]))),
)
def viterbi_decode(
    potentials: Value, transition_params: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    """The best tags for potentials [batch, time, tags]. The last two tags may be stop and start."""
    require_rank(potentials, 3, "potentials")
    unify(
        transition_params.shape, [potentials.shape[2]] * 2, "the transitions' shape and the tags'"
    )
    unify(lengths.shape, potentials.shape[:1], "the batch sizes")
    batch, time, tags = sizes(potentials)
    lengths = require_within(lengths, time + 1)
    longest = largest(lengths, 0)
    column = pd.unsqueeze(lengths, [1])

    def advance(trip: Value, history: Value, best: Value) -> list[Value]:
        step = trip + 1
        candidates = pd.unsqueeze(best, [2]) + transition_params
        extended = pd.max(candidates, [1]) + pd.gather(potentials, step, 1)
        sources = pd.argmax(candidates, 1, dtype=DType.int64)
        return [add_row(history, step, sources), pd.where(step < column, extended, best)]

    best = entry(potentials, 1, 0)
    if include_bos_eos_tag:
        best = best + pd.gather(transition_params, as_size(tags - 1), 0)
    history, best = repeat(
        longest - 1, advance, [filled([time, batch, tags], 0, DType.int64), best]
    )
    if include_bos_eos_tag:
        best = best + pd.where(column > 0, pd.gather(transition_params, as_size(tags - 2), 0), 0)

    def step_back(trip: Value, path: Value, tag: Value) -> list[Value]:
        step = longest - 1 - trip
        running = step < lengths
        source = _picked(pd.gather(history, step, 0), tag)
        return [add_row(path, step, pd.where(running, tag, 0)), pd.where(running, source, tag)]

    last = pd.argmax(best, 1, dtype=DType.int64)
    path, _ = repeat(longest, step_back, [filled([time, batch], 0, DType.int64), last])
    return pd.max(best, [1]), sliced(pd.transpose(path, perm=[1, 0]), 1, 0, longest)


@composite(
    results="sequencenum out",
    dtypes={"hyps refs": INDEX, "hypslength refslength": INDEX},
    traits=[MisprintedDtype()],
    samples=[
        sample(
            index(2, 4, below=3), index(2, 3, below=3), given([4, 2]), given([3, 1]), normalized=n
        )
        for n in (False, True)
    ],
)
def edit_distance(
    hyps: Value,
    refs: Value,
    hypslength: Value | None,
    refslength: Value | None,
    *,
    normalized: bool = False,
) -> tuple[Value, Value]:
    """The batch size, and the Levenshtein distance of each row of `hyps` from that of `refs`."""
    if hypslength is None or refslength is None:
        raise IRError("it needs both lengths, since a tensor here has no LoD")
    require(hyps.ndim == refs.ndim == 2, "hyps and refs must have rank 2")
    unify(hyps.shape[:1], refs.shape[:1], "the batch sizes")
    batch, width = size(refs, 0), size(refs, 1) + 1
    hypslength = require_within(pd.reshape(hypslength, [batch, 1]), size(hyps, 1) + 1)
    refslength = require_within(pd.reshape(refslength, [batch, 1]), width)
    padded = pd.pad(refs, 0, paddings=[0, 0, 1, 0])
    far = 2**30  # more than any distance

    def insert(distance: Value | int, row: Value) -> list[Value]:
        return [pd.minimum(row, earlier(row, 1, distance, far) + distance)]

    def next_row(step: Value, row: Value) -> list[Value]:
        """row[j] is the distance of the hypothesis so far from the first j of the reference."""
        differs = pd.not_equal(padded, pd.unsqueeze(pd.gather(hyps, step, 1), [1]))
        replaced = earlier(row, 1, 1, far) + cast(differs, DType.int64)
        (updated,) = doubling(width, insert, pd.minimum(row + 1, replaced))
        return [pd.where(step < hypslength, updated, row)]

    (row,) = repeat(size(hyps, 1), next_row, [pd.expand(counting(width), [batch, width])])
    distance = cast(pd.take_along_axis(row, refslength, axis=1), DType.float32)
    if normalized:
        distance = distance / cast(refslength, DType.float32)
    return pd.reshape(as_size(batch), [1]), distance


@composite(
    results="out ids topk_scores topk_ids",
    dtypes={"x": FLOAT, "ps": FLOAT, "threshold": FLOAT, "topp_seed": INDEX},
    random=True,
    traits=[MisprintedDtype()],
    lacks={"derivative": "it draws a sample"},
    samples=[
        sample(given([[0.25, 0.625, 0.125]]), given([0.75]), given([0.125]), given([3]), k=2),
    ],
)
def top_p_sampling(
    x: Value,
    ps: Value,
    threshold: Value | None,
    topp_seed: Value | None,
    *,
    seed: Int64 = -1,
    k: int = 0,
    mode: Literal["truncate", "truncated", "non-truncated"] = "truncate",
) -> tuple[Value, Value, Value, Value]:
    """Draw from each row of probabilities, among the likeliest that add up to `ps`."""
    require_rank(x, 2)
    batch = size(x, 0)

    def column(value: Value, dtype: DType = DType.float64) -> Value:
        return cast(pd.reshape(value, [batch, 1]), dtype)

    def leading(holds: Value) -> Value:
        return pd.sum(cast(holds, DType.int64), [1], keepdim=True)

    ordered, order = pd.argsort.all(x, axis=1, descending=True, stable=True)
    wide = cast(ordered, DType.float64)
    mass = pd.cumsum(wide, 1)
    limit = pd.minimum(column(ps), pd.max(mass, [1], keepdim=True))
    if mode == "non-truncated":  # the candidate that crosses the limit keeps all its probability
        limit = pd.take_along_axis(mass, leading(mass < limit), axis=1)
    if topp_seed is not None:
        drawn = hashed_uniform(column(topp_seed, DType.int64), 0)
    elif seed >= 0:
        drawn = hashed_uniform(as_size(seed), counting(batch, trailing=1))
    else:
        drawn = pd.uniform([batch, 1], 0.0, 1.0, dtype=DType.float64)
    place = leading(mass < drawn * limit)
    if threshold is not None:
        place = pd.minimum(place, pd.maximum(leading(wide >= column(threshold)) - 1, 0))
    score, token = (pd.take_along_axis(values, place, axis=1) for values in (ordered, order))
    return score, token, sliced(ordered, 1, 0, k), sliced(order, 1, 0, k)
