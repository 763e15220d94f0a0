"""Losses for very many classes: a tree of binary decisions, and a softmax with margins."""

from collections.abc import Sequence
from typing import Annotated

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import never_negative
from irtool.dialects.pd_op.support.arranging import as_column, as_row, raveled
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import cast, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.partial import among
from irtool.dialects.pd_op.support.recomputing import Slots, formula_vjp
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Float32,
    IRError,
    Unused,
    Value,
    composite,
    derived_gradient,
    given,
    gradient,
    index,
    real,
    require,
    sample,
)
from irtool.ir.core.attributes import KINDS
from irtool.ir.core.traits import MisprintedDtype

_LOGIT_LIMIT = 40.0  # where Paddle clips the logit of a node


def _path(
    label: Value, path: Value | None, code: Value | None, num_classes: int
) -> tuple[Value, Value, Value]:
    """[sample, step]: the nodes above each label, its turn at each, and whether the step exists."""
    if path is None:
        require(num_classes > 1, f"num_classes is {num_classes}, but must be 2 or more")
        leaf = as_column(raveled(cast(label, DType.int64))) + num_classes  # numbered as in a heap
        below = leaf // pd.elementwise_pow(2, counting((num_classes - 1).bit_length()))
        return below // 2 - 1, below % 2, below > 1
    if code is None:
        raise IRError("a custom tree needs both 'path' and 'code'")
    ended = pd.cumsum(cast(path < 0, DType.int64), 1)
    return cast(path, DType.int64), pd.not_equal(code, 0), pd.equal(ended, 0)


def _node_logits(x: Value, w: Value, bias: Value | None, nodes: Value, exists: Value) -> Value:
    require_rank(x, 2)
    nodes = pd.where(exists, nodes, 0)
    logits = pd.sum(pd.embedding(nodes, w) * as_row(x), [2])
    if bias is not None:
        logits = logits + pd.gather_nd(raveled(bias), as_column(nodes))
    return pd.where(exists, logits, 0)


def _tree_loss(logits: Value, turns: Value) -> tuple[Value, Value]:
    softplus = -pd.logsigmoid(-logits)
    return pd.sum(softplus - logits * cast(turns, logits.dtype), [1], keepdim=True), softplus


@composite(
    results="out pre_out w_out",
    internal="pre_out w_out",
    dtypes={"x w bias": FLOAT, "label": INDEX, "path code": INDEX},
    traits=[MisprintedDtype()],  # Paddle does not infer the last two
    samples=[
        sample(real(3, 2), given([[0], [3], [4]]), real(4, 2), real(4, 1), num_classes=5),
        sample(
            *(real(2, 2), given([[0], [1]]), real(3, 2), None),
            *(given([[0, 2, -1], [0, 1, 2]]), given([[1, 0, -1], [0, 1, 1]])),
            num_classes=3,
        ),
    ],
)
def hsigmoid_loss(
    x: Value,
    label: Value,
    w: Value,
    bias: Value | None = None,
    path: Value | None = None,
    code: Value | None = None,
    *,
    num_classes: int,
    is_sparse: bool = False,
) -> tuple[Value, Value, Value]:
    """The sum of the logistic losses on the way to each label's leaf, in a complete or given tree.

    As in Paddle, a path adds log 2 for each step by which it falls short of the longest.
    """
    nodes, turns, exists = _path(label, path, code, num_classes)
    logits = _node_logits(x, w, bias, nodes, exists)
    return *_tree_loss(pd.clip(logits, -_LOGIT_LIMIT, _LOGIT_LIMIT), turns), pd.assign(w)


# Paddle's kernel passes the gradient through a logit that was clipped.
@gradient(hsigmoid_loss, "x w bias", is_rule=False)
def _hsigmoid_gradient(
    x: Value,
    w: Value,
    label: Value,
    path: Value | None,
    code: Value | None,
    bias: Value | None,
    pre_out: Unused,
    out_grad: Value,
    *,
    num_classes: int,
    wanted: Sequence[bool],
) -> Slots:
    nodes, turns, exists = _path(label, path, code, num_classes)
    logits = _node_logits(x, w, bias, nodes, exists)
    slopes = pd.sigmoid(pd.clip(logits, -_LOGIT_LIMIT, _LOGIT_LIMIT)) - cast(turns, x.dtype)
    return formula_vjp(
        lambda x, w, bias: [_node_logits(x, w, bias, nodes, exists)],
        [x, w, bias],
        [slopes * out_grad],
        wanted,
    )


@composite(
    results="softmax loss",
    dtypes={"logits": FLOAT, "label": INDEX},
    widen=True,
    samples=[
        sample(real(2, 3, low=-0.8, high=0.8), index(2, below=3), margin3=0.25, scale=2.0),
        sample(real(2, 3), index(2, 1, below=3), margin2=0.0, margin3=0.25, scale=2.0),
    ],
)
def margin_cross_entropy(
    logits: Value,
    label: Value,
    *,
    return_softmax: bool = False,
    ring_id: int = 0,
    rank: int = 0,
    nranks: Annotated[int, among(KINDS[int], 1)] = 1,
    margin1: Float32 = 1.0,
    margin2: Float32 = 0.5,
    margin3: Float32 = 0.0,
    scale: Float32 = 64.0,
) -> tuple[Value, Value]:
    """The cross entropy of scaled cosines, where the label's cos(t) is cos(m1 t + m2) - m3."""
    require_rank(logits, 2, "the logits")
    classes = size(logits, 1)
    column = never_negative(as_column(raveled(label)), classes)
    target = pd.take_along_axis(logits, column, axis=1)
    if (margin1, margin2) != (1, 0):
        target = pd.cos(pd.acos(target) * margin1 + margin2)
    moved = pd.where(pd.equal(counting(classes), column), target - margin3, logits)
    log_shares = pd.log_softmax(moved * scale, axis=1)
    return pd.exp(log_shares), -pd.take_along_axis(log_shares, column, axis=1)


derived_gradient(margin_cross_entropy, "logits label softmax loss_grad -> logits")
