"""Taking the tensors out of a call's arguments and results, and putting others in."""

from collections.abc import Callable, Sequence
from typing import Any

import paddle

from irtool.ir.ops.registry import lookup
from irtool.tools.eager.recording.graph import Invocation, Slot

TENSOR = paddle.base.core.eager.Tensor


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of nested lists, tuples, dicts and slices."""
    kind = type(tree)
    if kind in (list, tuple):
        return kind([mapped(function, item) for item in tree])
    if kind is dict:
        return {key: mapped(function, item) for key, item in tree.items()}
    if kind is slice:
        return slice(*mapped(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def filled(step: Invocation, operands: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def fill(leaf: Any) -> Any:
        return operands[leaf.index] if type(leaf) is Slot else leaf

    return mapped(fill, step.args), mapped(fill, step.kwargs)


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def has_data(leaf: Any) -> bool:
    return isinstance(leaf, TENSOR) and (leaf._is_initialized() or _is_empty(leaf))


def _is_empty(tensor: Any) -> bool:
    return bool(tensor.is_dense() and 0 in tensor.shape and tensor.dtype.name != "UNDEFINED")


def with_numbers_for_sizes(tree: Any, number: Callable[[Any], int], is_index: bool) -> Any:
    """Eager mode reads a tensor as an integer in a slice, and in a list that has other integers."""
    kind = type(tree)
    if kind is slice:
        return mapped(lambda leaf: number(leaf) if isinstance(leaf, TENSOR) else leaf, tree)
    if kind not in (list, tuple):
        return tree
    if not is_index and any(type(item) is int for item in tree):
        return kind([number(item) if isinstance(item, TENSOR) else item for item in tree])
    return kind([with_numbers_for_sizes(item, number, is_index) for item in tree])


def with_numbers_for_attributes(
    name: str, args: tuple[Any, ...], item: Callable[[Any], Any]
) -> tuple[Any, ...]:
    """Eager mode reads a tensor as a number where the op has an attribute, as `pow` does.

    `full` is left alone, since it has a second form that takes tensors.
    """
    definition = lookup(name)
    if not definition.known or name == "pd_op.full":
        return args
    count = len(definition.operand_index)
    return *args[:count], *(item(arg) if _is_number(arg) else arg for arg in args[count:])


def _is_number(leaf: Any) -> bool:
    """A vector of one integer may be a list of sizes."""
    return has_data(leaf) and leaf.size == 1 and (not leaf.ndim or leaf.is_floating_point())
