"""The gradients that Paddle 3.3.1 is known to get wrong, and the way round each.

A fault is named when a difference is seen at an op that it fits. None of them decides a verdict.
"""

from collections.abc import Callable
from typing import Literal

import attrs

from irtool.ir import Operation
from irtool.ir.autodiff.conjugation import is_complex
from irtool.ir.core.diagnostics import Diagnostic
from irtool.ir.core.program import stop_flag
from irtool.ir.core.regions import links
from irtool.ir.core.traits import Loop

Kind = Literal["wiring", "kernel", "absent"]
"""The backward program is wrong; its kernel is; or Paddle has no gradient, and cuts it silently."""


@attrs.frozen
class KnownFault:
    ops: str  # the short names of the forward ops
    kind: Kind
    fault: str
    way_round: str
    when: Callable[[Operation], bool] = lambda _: True
    always: bool = False  # whatever the inputs are

    def fits(self, op: Operation) -> bool:
        name = op.name.removeprefix("pd_op.").removesuffix("_")
        return name in self.ops.split() and self.when(op)

    def note(self) -> Diagnostic:
        message = f"this is a known fault of Paddle: {self.fault}"
        return Diagnostic("note", message, None, self.way_round)


def _frozen(*names: str) -> Callable[[Operation], bool]:
    def is_frozen(op: Operation) -> bool:
        operands = (op.operands[op.definition.operand_index[name]] for name in names)
        return any(value is not None and bool(stop_flag(value)) for value in operands)

    return is_frozen


def _lacks(name: str) -> Callable[[Operation], bool]:
    return lambda op: op.operands[op.definition.operand_index[name]] is None


def _has(name: str) -> Callable[[Operation], bool]:
    return lambda op: op.operands[op.definition.operand_index[name]] is not None


def _set(*names: str) -> Callable[[Operation], bool]:
    return lambda op: all(op.params.get(name) for name in names)


def _is_complex(op: Operation) -> bool:
    return any(map(is_complex, op.operands))


def _starts_from_constant(loop: Operation) -> bool:
    pairs = (link.sources for link in links(loop))
    return any(stop_flag(initial) and stop_flag(yielded) is False for initial, yielded in pairs)


def _passes_carried_on(loop: Operation) -> bool:
    arguments = loop.regions[0].arguments
    return any(link.sources[1] in arguments for link in links(loop))


def _nests(op: Operation) -> bool:
    nest = [inner for inner in op.walk() if inner.regions]
    return len(nest) > 1 and any(inner.definition.has(Loop) for inner in nest)


_OWN = "let irtool build the backward pass, with `irtool opt --pass=vjp`"
_DECOMPOSE = "write it with simpler ops, as `irtool opt --pass=decompose` does"

OVERWRITTEN = KnownFault(
    "",
    "wiring",
    "the static graph does not notice a write to a tensor that the backward pass reads",
    "use the op that is not in place, or write to a clone; --pass=check-inplace lists such writes",
)

FAULTS = [
    KnownFault(
        "while",
        "wiring",
        "no gradient passes through a carried value that starts with stop_gradient, as zeros do",
        "set stop_gradient = False on the initial value",
        _starts_from_constant,
    ),
    KnownFault(
        "while",
        "wiring",
        "the gradient is wrong when a loop passes one carried value on as another",
        f"unroll the loop, or {_OWN}",
        _passes_carried_on,
    ),
    KnownFault(
        "while if",
        "wiring",
        "the gradient is wrong, or fails, if a loop is nested with a loop or a branch",
        f"unroll the inner one, or {_OWN}",
        _nests,
    ),
    KnownFault(
        "set_value",
        "kernel",
        "assigning a number to a slice lets the whole gradient pass",
        "assign a tensor, as in x[i] = paddle.full([], c), or use paddle.where",
        always=True,
    ),
    KnownFault(
        "set_value_with_tensor",
        "kernel",
        "the gradient of an assignment whose index holds None is wrong",
        "leave None out of the index, and reshape the value",
        _set("none_axes"),
        always=True,
    ),
    KnownFault(
        "layer_norm batch_norm",
        "kernel",
        "with a frozen scale or bias, the gradient of x is wrong or missing",
        "leave stop_gradient off on both, and keep them out of the optimizer's parameters",
        _frozen("scale", "bias"),
        always=True,
    ),
    KnownFault(
        "batch_norm",
        "kernel",
        "the gradient is wrong with both is_test and trainable_statistics",
        "set use_global_stats to say which statistics you mean",
        _set("is_test", "trainable_statistics"),
        always=True,
    ),
    KnownFault(
        "group_norm",
        "kernel",
        "the gradient is wrong without a scale",
        "give it a scale of ones",
        _lacks("scale"),
        always=True,
    ),
    KnownFault(
        "prod",
        "kernel",
        "the gradient divides by x, and so is wrong at a zero",
        "take the last element of cumprod, or keep x away from 0",
    ),
    KnownFault(
        "sigmoid_cross_entropy_with_logits",
        "kernel",
        "the gradient is wrong at a logit of 0",
        "write the loss as softplus(x) - x * label",
    ),
    KnownFault("silu", "kernel", "the gradient of a huge number is NaN", "write x * sigmoid(x)"),
    KnownFault(
        "mish",
        "kernel",
        "the gradient is wrong beyond the threshold",
        "write x * tanh(softplus(x))",
    ),
    KnownFault(
        "cross_entropy_with_softmax",
        "kernel",
        "the gradient takes soft labels to sum to 1",
        "normalize the labels, or write -sum(label * log_softmax(x))",
        _set("soft_label"),
    ),
    KnownFault(
        "cross_entropy_with_softmax log_softmax",
        "kernel",
        "a logit more than 64 below the largest is cut off there",
        "write x - logsumexp(x)",
    ),
    KnownFault(
        "gather",
        "kernel",
        "the gradient is wrong for an index of rank 0",
        "give the index the shape [1], and squeeze the result",
        lambda op: op.operands[1] is not None and op.operands[1].tensor.dims == (),
    ),
    KnownFault(
        "put_along_axis",
        "kernel",
        "the gradient is wrong for negative indices, and at a tie without include_self",
        "add the size of the axis to negative indices, and set include_self",
    ),
    KnownFault(
        "scatter index_put",
        "kernel",
        "each of several writes to one element gets its gradient, though only the last counts",
        "make the indices distinct, or accumulate",
    ),
    KnownFault(
        "matmul",
        "kernel",
        "the gradient fails for some batches that broadcast",
        "expand both operands to the whole batch",
        lambda op: any(v is not None and len(v.tensor.dims or ()) > 2 for v in op.operands),
    ),
    KnownFault(
        "pad_grad pad3d_grad",
        "kernel",
        "the second derivative pads with the value, and not with 0",
        "pad with 0, and add the value",
    ),
    KnownFault(
        "p_norm",
        "kernel",
        "the gradient is NaN at a zero for an order below 1, and too large at a tie for inf",
        "add a small number to abs(x), or write amax(abs(x))",
    ),
    KnownFault(
        "as_strided index_elementwise_get",
        "kernel",
        "an element that is read twice gets the gradient of one read",
        "use gather, whose gradient adds up",
    ),
    KnownFault(
        "kthvalue cummax cummin",
        "kernel",
        "the gradient is wrong for a tensor of rank 0",
        "reshape it to [1]",
        lambda op: op.operands[0] is not None and op.operands[0].tensor.dims == (),
    ),
    KnownFault(
        "gumbel_softmax",
        "kernel",
        "the gradient leaves out the temperature",
        "add the noise and divide by the temperature yourself, and call softmax",
        always=True,
    ),
    KnownFault(
        "segment_pool send_u_recv send_ue_recv",
        "kernel",
        "each of several equal extremes gets the whole gradient",
        "break the ties with a little noise",
    ),
    KnownFault(
        "det",
        "kernel",
        "the gradient is wrong for a singular matrix",
        "add a small multiple of the identity",
    ),
    KnownFault(
        "cholesky_solve lu_solve triangular_solve",
        "kernel",
        "the gradient is wrong for the factor, and for a transposed or unitriangular system",
        "build the matrix, and call solve",
    ),
    KnownFault(
        "eigh eigvalsh",
        "kernel",
        "the gradient is wrong for a batch of matrices",
        "decompose one matrix at a time",
    ),
    KnownFault(
        "elementwise_pow prod softsign index_select matrix_power slogdet",
        "kernel",
        "the gradient is wrong for complex numbers",
        "compute with the real and the imaginary part",
        _is_complex,
    ),
    KnownFault(
        "gammaincc",
        "kernel",
        "the gradient is wrong for operands that broadcast",
        "expand them to one shape",
    ),
    KnownFault(
        "rnn",
        "kernel",
        "the gradient of a bidirectional LSTM is wrong with sequence_length",
        "run the cells with paddle.nn.BiRNN",
        lambda op: _set("is_bidirec")(op) and _has("sequence_length")(op),
        always=True,
    ),
    KnownFault("spectral_norm", "kernel", "the gradient is wrong", _DECOMPOSE, always=True),
    KnownFault(
        "roi_align",
        "kernel",
        "the gradient is wrong with aligned=True",
        "shift the boxes by half a pixel, and set aligned=False",
        _set("aligned"),
        always=True,
    ),
    KnownFault(
        "warpctc warprnnt",
        "wiring",
        "norm_by_times and fastemit_lambda scale the gradient, and not the loss",
        "leave them off, and scale the loss",
        lambda op: _set("norm_by_times")(op) or _set("fastemit_lambda")(op),
    ),
    KnownFault(
        "cholesky eigh eigvalsh",
        "wiring",
        "the op reads one triangle, and its gradient is spread over both",
        "pass (x + x.T) / 2, for which the two agree",
    ),
    KnownFault(
        "yolo_loss unpool",
        "kernel",
        "the gradient is wrong where two boxes or indices meet in one cell",
        "remove the duplicates",
    ),
    KnownFault(
        "lp_pool2d",
        "kernel",
        "the gradient of a window of zeros is NaN",
        "add a small number to x",
    ),
    KnownFault(
        "fill_diagonal_tensor",
        "wiring",
        "the diagonal gets no gradient",
        "select it with paddle.where and a mask",
    ),
    KnownFault(
        "diag_embed",
        "absent",
        "it has no gradient, and Paddle cuts it without a word",
        "write x.unsqueeze(-1) * paddle.eye(n)",
    ),
    KnownFault(
        "variance unique lstsq eigvals nextafter",
        "absent",
        "it has no gradient, and Paddle cuts it without a word",
        f"detach its operand if you mean that, or {_OWN}",
    ),
]


def wiring_faults(forward: Operation) -> list[Diagnostic]:
    """Notes on the known faults of the backward ops that Paddle builds for an op."""
    return [fault.note() for fault in FAULTS if fault.kind != "kernel" and fault.fits(forward)]


def kernel_faults(forward: Operation) -> list[Diagnostic]:
    """Notes on the known faults of Paddle's kernels for an op and its gradient."""
    return [fault.note() for fault in FAULTS if fault.kind == "kernel" and fault.fits(forward)]


def unseen_faults(forward: Operation) -> list[Diagnostic]:
    """Notes on the kernels that Paddle would get wrong, for a check that does not run them."""
    found = (fault for fault in FAULTS if fault.always and fault.fits(forward))
    start, hint = f"Paddle's kernel for {forward.name} is suspect", "check it with --backend=paddle"
    return [
        Diagnostic("note", f"{start}: {fault.fault}", forward.location, hint) for fault in found
    ]


def lacks_gradient_in_paddle(op: Operation) -> bool:
    return any(fault.kind == "absent" and fault.fits(op) for fault in FAULTS)
