"""Rules with the mistakes that people make. Each has a sound twin, which differs in little else."""

from types import SimpleNamespace

import numpy as np

from irtool import DType, constant, pd, rule, same_shape, splat
from irtool.match import each, either, named, optional

FLOATS = (DType.float16, DType.bfloat16, DType.float32, DType.float64)
WIDE = (DType.float32, DType.float64)
INTEGERS = (DType.int8, DType.uint8, DType.int16, DType.int32, DType.int64)
TWINS = {}


def guarded(name, pattern, replacement, when, mistaken=None):
    """It is sound with the condition `when`, and not with `mistaken`."""
    TWINS[name] = rule(pattern, when=mistaken)(replacement), rule(pattern, when=when)(replacement)


def mended(name, pattern, wrong, right, when=None):
    TWINS[name] = rule(pattern, when=when)(wrong), rule(pattern, when=when)(right)


def is_float(x):
    return x.dtype in FLOATS


def is_wide(x):
    return x.dtype in WIDE


def ints(value):
    return constant(value).ravel().tolist()


# Broadcasting, and sizes of -1 and 0.

guarded(
    "cancelled operand broadcasts",
    lambda x, y: (x + y) - y,
    lambda x: x,
    lambda x, y: x.dtype in INTEGERS and same_shape(x, y),
    lambda x, y: x.dtype in INTEGERS and x.type == y.type,
)
guarded(
    "sum of a broadcast",
    lambda x, y, axis: pd.sum(x + y, axis),
    lambda x, y, axis: pd.sum(x, axis) + pd.sum(y, axis),
    lambda x, y: is_wide(x) and same_shape(x, y),
    lambda x, y: is_wide(x) and x.ndim == y.ndim and x.type.static and y.type.static,
)
guarded(
    "zeros broadcast",
    lambda x, y: x + y,
    lambda x: x,
    lambda x, y, op: splat(y) == 0 and same_shape(x, op.result),
    lambda x, y, op: splat(y) == 0 and x.type == op.result.type,
)
guarded(
    "condition broadcasts",
    lambda c, x: pd.where(c, x, x),
    lambda x: x,
    lambda x, op: same_shape(x, op.result),
    lambda x, op: x.type == op.result.type,
)
guarded(
    "mean divides by -1",
    lambda x: pd.mean(x, [0]),
    lambda x: pd.sum(x, [0]) / x.shape[0],
    lambda x: is_wide(x) and x.ndim > 0 and x.shape[0] > 0,
    lambda x: is_wide(x) and x.ndim > 0,
)
guarded(
    "reshape between equal types",
    pd.reshape,
    lambda x: x,
    lambda x, op: x.type == op.result.type and x.type.static,
    lambda x, op: x.type == op.result.type,
)
guarded(
    "any of an empty tensor",
    lambda x: pd.any(x | ~x),
    lambda: pd.full(shape=[], value=1, dtype=DType.bool),
    lambda x: x.dtype is DType.bool and x.type.static and 0 not in x.shape,
    lambda x: x.dtype is DType.bool and x.type.static,
)
guarded(
    "sum of an empty softmax",
    lambda x: pd.sum(pd.softmax(x), [-1]),
    lambda op: pd.full(shape=op.result.shape, value=1, dtype=op.result.dtype),
    lambda x: is_wide(x) and x.type.static and 0 not in x.shape,
    lambda x: is_wide(x) and x.type.static,
)

# Integers.

guarded(
    "floor division drops the remainder",
    lambda x, y: (x // y) * y,
    lambda x: x,
    lambda x, y: x.dtype in INTEGERS and y.ndim == 0 and splat(y) == 1,
    lambda x, y: x.dtype in INTEGERS and y.ndim == 0 and (splat(y) or 0) > 0,
)
guarded(
    "integer division distributes",
    lambda x, y, z: x / z + y / z,
    lambda x, y, z: (x + y) / z,
    lambda x, z: is_wide(x) and splat(z) == 2,
    lambda x, z: (is_wide(x) or x.dtype in INTEGERS) and splat(z) == 2,
)
guarded(
    "product overflows",
    lambda x: (x * 2) // 2,
    lambda x: x,
    lambda x: x.dtype in INTEGERS and splat(x) == 1,
    lambda x: x.dtype in INTEGERS,
)
guarded(
    "difference wraps",
    lambda x, y: x - y > 0,
    lambda x, y: x > y,
    is_wide,
    lambda x: is_wide(x) or x.dtype is DType.int32,
)
guarded(
    "negation of unsigned",
    lambda x, y: -pd.maximum(-x, -y),
    lambda x, y: pd.minimum(x, y),
    is_float,
    lambda x: is_float(x) or x.dtype is DType.uint8,
)

# Dtypes and casts.

guarded(
    "cast there and back",
    lambda x, a, b: pd.cast(pd.cast(x, dtype=a), dtype=b),
    lambda x, b: pd.cast(x, dtype=b),
    lambda x, a: is_float(x) and a is DType.float64,
    lambda x, a: is_float(x) and a in FLOATS,
)
guarded(
    "integers through a float",
    lambda x, a: pd.cast(pd.cast(x, dtype=a), dtype=DType.int32),
    lambda x: x,
    lambda x, a: x.dtype is DType.int32 and a is DType.float64,
    lambda x, a: x.dtype is DType.int32 and a in WIDE,
)
guarded(
    "sum widens integers",
    lambda x: pd.sum(pd.unsqueeze(x, [0]), [0]),
    lambda x: x,
    is_float,
)
guarded(
    "abs of complex",
    lambda x: pd.abs(x) * pd.abs(x),
    lambda x: x * x,
    is_float,
    lambda x: x.dtype is not DType.bool,
)
guarded(
    "cast moves past a sum",
    lambda x, y, a: pd.cast(x + y, dtype=a),
    lambda x, y, a: pd.cast(x, dtype=a) + pd.cast(y, dtype=a),
    lambda x, a: x.dtype is DType.int64 and a is DType.int32,
    lambda x, a: x.dtype in INTEGERS and a is DType.int32,
)

# NaN, and negative numbers.

guarded("not less", lambda x, y: ~(x < y), lambda x, y: x >= y, lambda x: x.dtype in INTEGERS)
guarded(
    "equal to itself",
    lambda x: pd.equal(x, x),
    lambda x: pd.full_like(x, 1, dtype=DType.bool),
    lambda x: x.dtype in INTEGERS,
)
mended(
    "root of a square",
    lambda x: pd.sqrt(x * x),
    lambda x: x,
    lambda x: pd.abs(x),
    lambda x: x.dtype is DType.float64,
)
guarded(
    "negative factor leaves relu",
    lambda x, s: pd.relu(pd.scale(x, s)),
    lambda x, s: pd.scale(pd.relu(x), s),
    lambda x, s: is_float(x) and splat(s) is not None and splat(s) > 0,
    lambda x, s: is_float(x) and splat(s) is not None,
)
guarded(
    "power of a power",
    lambda x, a, b: pd.pow(pd.pow(x, y=a), y=b),
    lambda x, a, b: pd.pow(x, y=a * b),
    lambda x, a, b: x.dtype is DType.float64 and a in (1, 2, 3) and b in (1, 2, 3),
    lambda x: x.dtype is DType.float64,
)
mended(
    "axis of a softmax is dropped",
    lambda x, axis: pd.log(pd.softmax(x, axis=axis)),
    lambda x: pd.log_softmax(x),
    lambda x, axis: pd.log_softmax(x, axis=axis),
)
mended(
    "softplus overflows",
    lambda x: pd.softplus(x),
    lambda x: pd.log(1 + pd.exp(x)),
    lambda x: pd.where(x > 20, x, pd.log1p(pd.exp(x))),
    is_wide,
)
guarded(
    "clips that do not overlap",
    lambda x, a, b, c, d: pd.clip(pd.clip(x, a, b), c, d),
    lambda x, a, b, c, d: pd.clip(x, max(splat(a), splat(c)), min(splat(b), splat(d))),
    lambda x, a, b, c, d: (
        is_wide(x)
        and None not in map(splat, (a, b, c, d))
        and max(splat(a), splat(c)) <= min(splat(b), splat(d))
    ),
    lambda x, a, b, c, d: is_wide(x) and None not in map(splat, (a, b, c, d)),
)

# Axes, ranks and attributes.

mended(
    "keepdim is dropped",
    lambda x, axis, keep: pd.max(-x, axis, keepdim=keep),
    lambda x, axis: -pd.min(x, axis),
    lambda x, axis, keep: -pd.min(x, axis, keepdim=keep),
    is_float,
)
guarded(
    "negative axis is the same axis",
    lambda x, a, b: pd.flip(pd.flip(x, axis=a), axis=b),
    lambda x, a, b: x if a == b else pd.flip(x, axis=sorted({*a} ^ {*b})),
    lambda a, b: min((*a, *b), default=0) >= 0,
)
mended(
    "negative axis is shifted",
    lambda x, axis: pd.softmax(pd.unsqueeze(x, [0]), axis=axis),
    lambda x, axis: pd.unsqueeze(pd.softmax(x, axis=axis - 1), [0]),
    lambda x, axis: pd.unsqueeze(pd.softmax(x, axis=axis % (x.ndim + 1) - 1), [0]),
    lambda x, axis: axis % (x.ndim + 1) != 0,
)
mended(
    "permutations in the wrong order",
    lambda x, p, q: pd.transpose(pd.transpose(x, perm=p), perm=q),
    lambda x, p, q: pd.transpose(x, perm=[q[axis] for axis in p]),
    lambda x, p, q: pd.transpose(x, perm=[p[axis] for axis in q]),
)
guarded(
    "any transpose is taken for the last two",
    lambda x, y, p: x @ pd.transpose(y, perm=p),
    lambda x, y: pd.matmul(x, y, transpose_y=True),
    lambda p: p in ((1, 0), (0, 2, 1)),
    lambda p: p[-2:] == (len(p) - 1, len(p) - 2),
)
guarded(
    "vector in a chain of products",
    lambda a, b, c: (a @ b) @ c,
    lambda a, b, c: a @ (b @ c),
    lambda a, b, c: a.dtype is DType.int64 and min(a.ndim, b.ndim, c.ndim) >= 2,
    lambda a: a.dtype is DType.int64,
)
guarded(
    "rank 0 has no last size",
    lambda x: pd.softmax(x),
    lambda x: pd.full_like(x, 1),
    lambda x: x.shape[-1:] == (1,),
    lambda x: x.shape[-1] == 1,
)
guarded(
    "bias of scale is ignored",
    pd.scale,
    lambda x: x,
    lambda x, scale, bias: is_float(x) and splat(scale) == 1 and bias == 0,
    lambda x, scale: is_float(x) and splat(scale) == 1,
)
mended(
    "order of the bias is ignored",
    pd.scale,
    lambda x, scale, bias: x * splat(scale) + bias,
    lambda x, scale, bias, bias_after_scale: (
        x * splat(scale) + bias if bias_after_scale else (x + bias) * splat(scale)
    ),
    lambda x, scale: is_wide(x) and splat(scale) is not None,
)
mended(
    "gelu's approximation is ignored",
    lambda x: pd.gelu(x, ...),
    lambda x: x * 0.5 * (1 + pd.erf(x * 0.5**0.5)),
    lambda x, op: None if op.params["approximate"] else x * 0.5 * (1 + pd.erf(x * 0.5**0.5)),
    is_wide,
)
mended(
    "epsilon is ignored",
    lambda x, epsilon: pd.layer_norm(x, None, None, epsilon=epsilon, begin_norm_axis=1),
    lambda x: normalized(x, 1e-5),
    lambda x, epsilon: normalized(x, epsilon),
    lambda x, epsilon: is_wide(x) and x.ndim == 2 and epsilon > 0,
)
guarded(
    "padding is scaled too",
    lambda x, w: pd.conv2d(x + 1, w, ..., data_format="NCHW"),
    lambda x, w, op: pd.conv2d(x, w, **op.params) + pd.reshape(pd.sum(w, [1, 2, 3]), [-1, 1, 1]),
    lambda x, w, op: (
        is_wide(x) and op.params["padding_algorithm"] == "VALID" and w.shape[2:] == (1, 1)
    ),
    is_wide,
)
mended(
    "rank past a threshold",
    lambda x: pd.abs(-x),
    lambda x: pd.abs(x) if x.ndim < 6 else x,
    lambda x: pd.abs(x),
    is_wide,
)
mended(
    "index does not fit a byte",
    lambda x: pd.argmax(x, 0),
    lambda x: pd.argmin(-x, 0).astype("int8").astype("int64"),
    lambda x: pd.argmin(-x, 0),
    lambda x: is_wide(x) and x.ndim == 1 and x.type.static,
)
mended(
    "shift is past the size",
    lambda x, s: pd.roll(x, s, axis=[0]),
    lambda x, s: rotated(x, ints(s)[0]),
    lambda x, s: rotated(x, ints(s)[0] % x.shape[0]),
    lambda x, s: x.ndim > 0 and x.shape[0] > 2 and len(ints(s)) == 1,
)
SETTINGS = SimpleNamespace(shortest=1000)
mended(
    "threshold is in the settings",
    lambda x: pd.abs(-x),
    lambda x: x if SETTINGS.shortest in x.shape else pd.abs(x),
    lambda x: pd.abs(x),
    is_wide,
)
guarded(
    "size past a threshold",
    lambda x: pd.any(x),
    lambda x: pd.sum(pd.cast(x, dtype=DType.uint8), dtype=DType.uint8) > 0,
    lambda x: x.dtype is DType.bool and x.ndim == 1 and 0 <= x.shape[0] < 256,
    lambda x: x.dtype is DType.bool and x.ndim == 1 and 0 <= x.shape[0] <= 256,
)


def rotated(x, shift):
    return pd.concat([x[-shift:], x[:-shift]], 0)


def normalized(x, epsilon):
    centred = x - pd.mean(x, [1], keepdim=True)
    return centred * pd.rsqrt(pd.mean(centred * centred, [1], keepdim=True) + epsilon)


# Constants.

guarded(
    "only the first element is read",
    lambda x, y: x * y,
    lambda x: x,
    lambda x, y: (
        is_float(x) and same_shape(x, y) and constant(y) is not None and np.all(constant(y) == 1)
    ),
    lambda x, y: (
        is_float(x) and same_shape(x, y) and constant(y) is not None and np.any(constant(y) == 1)
    ),
)
guarded(
    "factor is no constant",
    lambda x, s: pd.scale(x, s),
    lambda x, s: x * float(splat(s)),
    lambda x, s: is_wide(x) and splat(s) is not None,
    is_wide,
)
mended(
    "constant is on the other side",
    lambda x, c: x + c,
    lambda op, c: pd.scale(op.operands[0], 1.0, bias=splat(c)),
    lambda x, c: pd.scale(x, 1.0, bias=splat(c)),
    lambda x, c: is_wide(x) and c.ndim == 0 and splat(c) is not None,
)

guarded(
    "factor is only close to 1",
    lambda x, s: pd.scale(x, s),
    lambda x: x,
    lambda x, s: is_wide(x) and splat(s) == 1,
    lambda x, s: is_wide(x) and splat(s) is not None and np.isclose(splat(s), 1),
)
mended(
    "slope is rounded",
    lambda x, a: pd.leaky_relu(x, negative_slope=a),
    lambda x, a: pd.where(x > 0, x, x * round(a, 4)),
    lambda x, a: pd.where(x > 0, x, x * a),
    is_wide,
)
mended(
    "rounding of float16 hides a constant",
    lambda x: pd.hardsigmoid(x, slope=0.2, offset=0.5),
    lambda x: pd.clip(x * 0.199 + 0.5, 0, 1),
    lambda x: pd.clip(x * 0.2 + 0.5, 0, 1),
    lambda x: x.dtype is DType.float16,
)
mended(
    "rows of a constant are alike",
    lambda c: pd.flip(c, axis=[0]),
    lambda c: c,
    lambda c: pd.assign_value(shape=c.shape, dtype=c.dtype, values=constant(c)[::-1].ravel()),
    lambda c: is_wide(c) and constant(c) is not None and c.ndim == 2 and c.shape[1] == 2,
)
mended(
    "mask is infinite",
    lambda c: pd.exp(c),
    lambda c: pd.full_like(c, float(np.exp(splat(c)) + 0 * splat(c))),
    lambda c: pd.full_like(c, float(np.exp(splat(c)))),
    lambda c: c.dtype is DType.float64 and splat(c) is not None,
)

# Other users, writes, and gradients.

_IN_PLACE = lambda x, y: pd.relu(named("product", x * y))  # noqa: E731
TWINS["overwrites what others read"] = tuple(
    rule(_IN_PLACE, single_use=single_use)(lambda product: pd.relu_(product))
    for single_use in (False, True)
)


def is_negated(x):
    return (
        x.op is not None
        and x.op.definition is pd.scale
        and is_wide(x)
        and (splat(x.op.operands[1]) == -1 and x.op.params["bias"] == 0)
    )


guarded(
    "reaches across a write",
    pd.cos,
    lambda x: pd.cos(x.op.operands[0]),
    lambda x: is_negated(x) and not x.mutable and not x.op.operands[0].mutable,
    is_negated,
)
mended(
    "gradient is cut",
    lambda x: pd.relu(pd.relu(x)),
    lambda x: pd.relu(cut(x)),
    lambda x: pd.relu(x),
    is_wide,
)


def edits_and_declines(x, op):
    if x.ndim == 1:
        return pd.exp(pd.log_softmax(x))
    op.set_attribute("axis", 0)
    return None


mended(
    "edits the op and declines",
    lambda x: pd.softmax(x),
    edits_and_declines,
    lambda x: pd.exp(pd.log_softmax(x)) if x.ndim == 1 else None,
    is_wide,
)
guarded(
    "cut is dropped",
    lambda x: pd.exp(pd.share_data(x)),
    lambda x: pd.exp(x),
    lambda op: op.operands[0].op.attributes.get("stop_gradient") != (True,),
)


def cut(x):
    y = pd.share_data(x)
    y.op.set_attribute("stop_gradient", (True,))
    return y


# The stronger patterns.

mended(
    "each moves a softmax",
    lambda axis: pd.concat(each(lambda x: pd.softmax(x)), axis),
    lambda x, axis: pd.softmax(pd.concat(x, axis)),
    lambda x, axis: (
        None if (ints(axis)[0] + 1) % x[0].ndim == 0 else pd.softmax(pd.concat(x, axis))
    ),
    lambda x: x[0].ndim > 0,
)
mended(
    "fourth part is dropped",
    lambda: pd.concat(each(lambda x: pd.abs(x)), 0),
    lambda x: pd.abs(pd.concat(x[:3] + x[2:-1], 0)) if x[3:] else pd.abs(pd.concat(x, 0)),
    lambda x: pd.abs(pd.concat(x, 0)),
    lambda x: is_wide(x[0]),
)
mended(
    "optional op is forgotten",
    lambda x, s: pd.abs(optional(pd.scale(pd.abs(x), s))),
    lambda x: pd.abs(x),
    lambda x, s: pd.abs(x) if s is None else None,
    is_float,
)
mended(
    "alternatives differ",
    lambda x: either(pd.cos(-x), pd.sin(-x)),
    lambda x, op: op.definition(x),
    lambda x, op: pd.cos(x) if op.definition is pd.cos else -pd.sin(x),
    is_float,
)
guarded(
    "part of a split",
    lambda x, y, sections, axis: pd.abs(pd.split(pd.concat([x, y], axis), sections, axis)[1]),
    lambda y: pd.abs(y),
    lambda x, y, sections, axis: (
        x.type.static
        and y.type.static
        and ints(sections) == [x.shape[ints(axis)[0]], y.shape[ints(axis)[0]]]
    ),
    lambda y, op: y.type == op.result.type,
)
guarded(
    "indices of the smallest",
    lambda x, largest: pd.topk.all(x, 1, largest=largest)[1],
    lambda x: pd.argmax(x, -1, keepdims=True),
    lambda x, largest: x.dtype in INTEGERS and x.ndim > 0 and largest,
    lambda x: x.dtype in INTEGERS and x.ndim > 0,
)
mended(
    "roots are swapped",
    lambda x, y: (pd.maximum(x, y), pd.minimum(x, y)),
    lambda x, y: [pd.where(x < y, x, y), pd.where(x < y, y, x)],
    lambda x, y: [pd.where(x < y, y, x), pd.where(x < y, x, y)],
    is_float,
)
mended(
    "gradient op at zero",
    lambda out, grad: pd.relu_grad(out, grad),
    lambda out, grad: pd.where(out >= 0, grad, pd.full_like(grad, 0)),
    lambda out, grad: pd.where(out > 0, grad, pd.full_like(grad, 0)),
    lambda out, grad: is_float(out) and same_shape(out, grad),
)
