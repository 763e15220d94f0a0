"""Einstein sums, as diagonals, sums and matrix products."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import other_axes, permuted
from irtool.dialects.pd_op.support.formulas import Size, cast, count, sizes
from irtool.dialects.pd_op.support.recomputing import formula_gradients
from irtool.ir import NUMERIC, Value, Values, composite, gradient, real, require, sample, unify
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.core.signature import Form, Role
from irtool.ir.core.traits import SavesByReference
from irtool.ir.core.types import COMPLEX

Label = str | int
"""A letter; or for an axis under an ellipsis, its place counted from the end of that."""


class _Term(NamedTuple):
    value: Value
    labels: list[Label]

    def arranged(self, labels: Iterable[Label]) -> Value:
        return permuted(self.value, [self.labels.index(label) for label in labels])

    def sizes_of(self, label: Label) -> list[int]:
        return [n for n, other in zip(self.value.shape, self.labels) if other == label]


def _labels(text: str, hidden: int) -> list[Label]:
    before, dots, after = text.partition("...")
    require(
        re.fullmatch("[a-zA-Z]*", before + after),
        f"'{text}' is not a list of letters with at most one '...'",
    )
    return [*before, *range(-hidden if dots else 0, 0), *after]


def _parse(equation: str, x: Sequence[Value]) -> tuple[list[_Term], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(
        len(texts) == len(x),
        f"the equation '{equation}' has {len(texts)} operands, but there are {len(x)}",
    )
    terms = [
        _Term(value, _labels(text, value.ndim - len(text) + 3)) for value, text in zip(x, texts)
    ]
    for text, (value, labels) in zip(texts, terms):
        require(len(labels) == value.ndim, f"'{text}' does not suit rank {value.ndim}")
    given = {label for term in terms for label in term.labels}
    if not arrow:
        single = [letter for letter in left if letter.isalpha() and left.count(letter) == 1]
        right = "..." + "".join(sorted(single))
    output = _labels(right, sum(isinstance(label, int) for label in given))
    require(
        len(given & set(output)) == len(output),
        f"the labels of the result '{right}' must be distinct and given",
    )
    for label in given:
        found = {n for term in terms for n in term.sizes_of(label)} - {1, -1}
        shown = label if isinstance(label, str) else "..."
        require(len(found) < 2, f"'{shown}' has the sizes {sorted(found)}")
    return terms, output


def _narrowed(term: _Term, needed: Sequence[Label]) -> _Term:
    """Take the diagonal for each label that repeats, and sum over those that nothing else needs."""
    value, labels = term
    while twice := [label for label in labels if labels.count(label) > 1]:
        first, second, *_ = (axis for axis, label in enumerate(labels) if label == twice[0])
        unify([value.shape[first]], [value.shape[second]], f"the sizes of '{twice[0]}'")
        value = pd.diagonal(value, axis1=first, axis2=second)
        labels = [*(labels[axis] for axis in other_axes(len(labels), [first, second])), twice[0]]
    if axes := [axis for axis, label in enumerate(labels) if label not in needed]:
        value = cast(pd.sum(value, axes), value.dtype)
    return _Term(value, [label for label in labels if label in needed])


def _stretched(x: Value, other: Value, inner: int) -> Value:
    """Broadcast the last axes of `x` with those of `other`, which `matmul` would not do."""
    shape = sizes(x)
    axes = [
        axis for axis in range(-inner, 0) if x.shape[axis] in (1, -1) and other.shape[axis] != 1
    ]
    for axis in axes:
        own, wish = shape[axis], sizes(other)[axis]
        shape[axis] = pd.where(pd.equal(own, 1), wish, own) if isinstance(own, Value) else wish
    return pd.expand(x, shape) if axes else x


def _as_matrices(x: Value, batch: int, inner: int) -> Value:
    if x.ndim - batch == 2 and inner == 1:
        return x
    split = x.ndim - inner
    return pd.reshape(
        x, [*sizes(x)[:batch], count(x, range(batch, split)), count(x, range(split, x.ndim))]
    )


def _contracted(a: _Term, b: _Term, needed: Sequence[Label]) -> _Term:
    a, b = _narrowed(a, [*needed, *b.labels]), _narrowed(b, [*needed, *a.labels])
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    x, y = a.arranged(batch + rows + inner), b.arranged(batch + columns + inner)
    left, right = (
        _as_matrices(_stretched(u, v, len(inner)), len(batch), len(inner))
        for u, v in ((x, y), (y, x))
    )
    result = pd.matmul(left, right, transpose_y=True)
    if not len(rows) == len(columns) == 1:
        start = len(batch)
        shape: list[Size] = [
            *sizes(result)[:start],
            *sizes(x)[start:][: len(rows)],
            *sizes(y)[start:][: len(columns)],
        ]
        result = pd.reshape(result, shape)
    return _Term(result, batch + rows + columns)


def _einsum(x: Sequence[Value], equation: str) -> Value:
    (total, *rest), output = _parse(equation, x)
    for done, term in enumerate(rest, 1):
        later = [label for other in rest[done:] for label in other.labels]
        total = _contracted(total, term, [*output, *later])
    result = _narrowed(total, output).arranged(output)
    return pd.assign(result) if result is x[0] else result


@composite(
    results="out inner_cache x_shape",
    internal="inner_cache x_shape",
    traits=[SavesByReference("x_shape", "x")],
    dtypes={"x": NUMERIC | COMPLEX},
    samples=[
        sample([real(2, 3, 2), real(2, 1, 2)], equation="bij,bkj->bki"),
        sample([real(2, 1, 2, 1), real(2, 3, 2)], equation="...ij,...jk"),
        sample([real(2, 3, 2)], equation="iji->i"),
        sample([real(2), real(3, 2), real(2)], equation="a,bc,c->ba"),
        sample([real(2, 3), real(3, 2)], equation="ab,ba->"),
        sample([real(2)], equation="a->a"),
    ],
)
def einsum(x: Values, *, equation: str) -> tuple[Value, list[Value], list[Value]]:
    """The sum of products that an equation such as "ij,jk->ik" describes.

    The operands are kept for the gradient.
    """
    return (
        _einsum(x, equation),
        [pd.full(shape=[0], value=0) for _ in x],
        [pd.assign(value) for value in x],
    )


@gradient(einsum, "x")
@adjoint
def _einsum_gradient(
    x_shape: Values,
    inner_cache: Annotated[list[Value], Form.VEC, Role.UNUSED],
    out_grad: Value,
    *,
    equation: str,
) -> list[Value]:
    return formula_gradients(lambda x: _einsum(x, equation), x_shape, out_grad)
