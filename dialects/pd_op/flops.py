"""The arithmetic of one primitive, from its operands' and results' shapes.

A multiply-add counts as two operations, and any elementwise function as one for each element.
"""

from collections.abc import Callable
from math import prod

from irtool.ir import Dims, Operation, Value
from irtool.ir.core.signature import Role
from irtool.ir.core.traits import Elementwise, GradientOf, MovesElements
from irtool.ir.core.types import COMPLEX, FLOAT, tensors
from irtool.ir.ops.constants import known_ints
from irtool.ir.ops.registry import qualified

Shapes = dict[str, Dims]
"""By the names of operands and results."""
Rule = Callable[[Operation, Shapes], int | None]
_RULES: dict[str, Rule] = {}  # by name, so that only the program's own ops are imported


def _counts(names: str) -> Callable[[Rule], Rule]:
    def attach(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(map(qualified, names.split()), rule))
        return rule

    return attach


@_counts("matmul")
def _matmul(op: Operation, shapes: Shapes) -> int:
    x = shapes["x"]
    return 2 * prod(shapes["out"]) * x[-2 if op.params["transpose_x"] and len(x) > 1 else -1]


@_counts("conv2d conv3d depthwise_conv2d")
def _convolution(op: Operation, shapes: Shapes) -> int:
    return 2 * prod(shapes["out"]) * prod(shapes["filter"][1:])


@_counts("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def _transposed_convolution(op: Operation, shapes: Shapes) -> int:
    return 2 * prod(shapes["x"]) * prod(shapes["filter"][1:])


@_counts("sum prod max min argmax argmin cumsum cumprod cummax cummin logcumsumexp segment_pool")
def _reduction(op: Operation, shapes: Shapes) -> int:
    return prod(shapes["x"])


@_counts("reduce_as")
def _reduce_as(op: Operation, shapes: Shapes) -> int:
    return 0 if shapes["x"] == shapes["out"] else prod(shapes["x"])


@_counts("pool2d pool3d max_pool2d_with_index max_pool3d_with_index")
def _pooling(op: Operation, shapes: Shapes) -> int | None:
    if op.params["adaptive"] or op.params["global_pooling"]:
        return prod(shapes["x"])
    index = op.definition.operand_index.get("kernel_size")
    operand = None if index is None else op.operands[index]
    widths = op.params["kernel_size"] if operand is None else known_ints(operand)
    known = [width for width in widths if width is not None]
    return prod(shapes["out"]) * prod(known) if len(known) == len(widths) else None


@_counts("index_add scatter_nd_add")
def _one_for_each_update(op: Operation, shapes: Shapes) -> int:
    return prod(shapes["updates" if "updates" in shapes else "add_value"])


@_counts("put_along_axis")
def _put_along_axis(op: Operation, shapes: Shapes) -> int:
    return 0 if op.params["reduce"] == "assign" else prod(shapes["indices"])


@_counts("scatter")
def _scatter(op: Operation, shapes: Shapes) -> int:
    return 0 if op.params["overwrite"] else prod(shapes["updates"])


@_counts("index_put")
def _index_put(op: Operation, shapes: Shapes) -> int | None:
    return None if op.params["accumulate"] else 0


@_counts("cholesky")
def _cholesky(op: Operation, shapes: Shapes) -> int:
    """Factorizations count by their leading terms."""
    return prod(shapes["x"]) * shapes["x"][-1] // 3


@_counts("triangular_solve")
def _triangular_solve(op: Operation, shapes: Shapes) -> int:
    return prod(shapes["out"]) * shapes["x"][-1]


@_counts("solve")
def _solve(op: Operation, shapes: Shapes) -> int:
    rows = shapes["x"][-1]
    return 2 * prod(shapes["x"]) * rows // 3 + 2 * prod(shapes["out"]) * rows


@_counts("scale where")
def _one_for_each_element(op: Operation, shapes: Shapes) -> int:
    return prod(shapes["out"])


@_counts(
    "full full_like full_with_tensor fill empty eye assign_value assign_value_ cast pad pad3d tril"
    " triu one_hot embedding arange linspace diag_embed unpool set_value_with_tensor"
)
def _no_arithmetic(op: Operation, shapes: Shapes) -> int:
    return 0


def primitive_flops(op: Operation, shapes: Shapes) -> int | None:
    """None if there is no rule for the op."""
    definition = op.definition.out_of_place
    if rule := _RULES.get(definition.name):
        return rule(op, shapes)
    if definition.has(MovesElements):
        return 0
    if definition.has(Elementwise):
        return prod(shapes[(definition.results or ("out",))[0]])
    forward = definition.trait(GradientOf)
    if forward and (rule := _RULES.get(forward.op.name)) and "out_grad" in shapes:
        once = rule(op, shapes | {"out": shapes["out_grad"]})
        return None if once is None else once * sum(op.wanted)  # as much for each gradient
    return None


def data_operands(op: Operation) -> list[Value]:
    roles = (op.definition.operand(index).role for index in range(len(op.operands)))
    return [v for v, role in zip(op.operands, roles) if v is not None and role is Role.DATA]


def touches_floats(op: Operation) -> bool:
    types = [value.type for value in (*data_operands(op), *op.results)]
    return any(part.dtype in FLOAT | COMPLEX for type in types for part in tensors(type))
