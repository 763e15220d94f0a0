# Written by `make index`.
# mypy: allow-incomplete-defs, allow-untyped-defs
from collections.abc import Callable
from math import inf as inf
from typing import Generic, ParamSpec

from irtool.ir.core.graph import Value as _V
from irtool.ir.core.opdef import OpDef

_P = ParamSpec("_P")

class _Op(OpDef, Generic[_P]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _V: ...
    def all(self, *args: _P.args, **kwargs: _P.kwargs) -> tuple[_V, ...]: ...

MYPY = False
if MYPY:  # it would find no common type for two ops, as in a list of them
    def _op(function: object) -> OpDef: ...
else:
    def _op(function: Callable[_P, _V]) -> _Op[_P]: ...

def __getattr__(name: str) -> OpDef: ...

@_op
def abs(x) -> _V: 'The absolute value, which is real.'
@_op
def abs_(x) -> _V: '`pd_op.abs`, in place.'
@_op
def abs_double_grad(x, grad_x_grad=None) -> _V: 'The gradient of `pd_op.abs_grad`.'
@_op
def abs_grad(x, out_grad) -> _V: 'The gradient of `pd_op.abs`.'
@_op
def abs_triple_grad(x, grad_out_grad_grad=None) -> _V: 'The gradient of `pd_op.abs_double_grad`.'
@_op
def accuracy(x, indices, label) -> _V: 'The share of the rows of `indices` that hold their label, their number, and that of all.'
@_op
def acos(x) -> _V: ...
@_op
def acos_(x) -> _V: '`pd_op.acos`, in place.'
@_op
def acos_double_grad(x, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.acos_grad`.'
@_op
def acos_grad(x, out_grad) -> _V: 'The gradient of `pd_op.acos`.'
@_op
def acosh(x) -> _V: ...
@_op
def acosh_(x) -> _V: '`pd_op.acosh`, in place.'
@_op
def acosh_grad(x, out_grad) -> _V: 'The gradient of `pd_op.acosh`.'
@_op
def adadelta_(param, grad, avg_squared_grad, avg_squared_update, learning_rate, master_param=None, rho=0.95, epsilon=1e-06, multi_precision=False) -> _V: 'A step of Adadelta.'
@_op
def adagrad_(param, grad, moment, learning_rate, master_param=None, epsilon=1e-06, multi_precision=False) -> _V: 'A step of Adagrad.'
@_op
def adam_(param, grad, learning_rate, moment1, moment2, moment2_max=None, beta1_pow=..., beta2_pow=..., master_param=None, skip_update=None, beta1=0.9, beta2=0.999, epsilon=1e-08, lazy_mode=False, min_row_size_to_use_multithread=1000, multi_precision=False, use_global_beta_pow=False, amsgrad=False) -> _V: 'A step of Adam.'
@_op
def adamax_(param, grad, learning_rate, moment, inf_norm, beta1_pow, master_param=None, beta1=0.9, beta2=0.999, epsilon=1e-08, multi_precision=False) -> _V: 'A step of Adamax.'
@_op
def adamw_(param, grad, learning_rate, moment1, moment2, moment2_max=None, beta1_pow=..., beta2_pow=..., master_param=None, skip_update=None, beta1=0.9, beta2=0.999, epsilon=1e-08, lr_ratio=1.0, coeff=0.01, with_decay=False, lazy_mode=False, min_row_size_to_use_multithread=1000, multi_precision=False, use_global_beta_pow=False, amsgrad=False) -> _V: 'A step of Adam, with decoupled weight decay. `lazy_mode` concerns sparse gradients only.'
@_op
def add(x, y) -> _V: ...
@_op
def add_(x, y) -> _V: '`pd_op.add`, in place.'
@_op
def add_double_grad(y, grad_out, grad_x_grad=None, grad_y_grad=None, axis=-1) -> _V: 'The gradient of `pd_op.add_grad`.'
@_op
def add_grad(x, y, out_grad, axis=-1) -> _V: 'The gradient of `pd_op.add`.'
@_op
def add_group_norm_silu(x, residual=None, scale=None, bias=None, epsilon=1e-05, groups=..., data_format='NCHW', activation='') -> _V: 'The activation of the group norm of x + residual.'
@_op
def add_n(inputs) -> _V: 'The sum of tensors of one shape. One of rank 0 fits any that has a single element.'
@_op
def add_n_array(inputs) -> _V: 'The sum of tensor arrays, entry by entry.'
@_op
def add_triple_grad(grad_x_grad=None, grad_y_grad=None, grad_out_grad_grad=None, axis=-1) -> _V: 'The gradient of `pd_op.add_double_grad`.'
@_op
def addmm(input, x, y, beta=1.0, alpha=1.0) -> _V: 'beta * input + alpha * (x @ y). As in BLAS, `input` is not read if beta is 0.'
@_op
def addmm_(input, x, y, beta=1.0, alpha=1.0) -> _V: '`pd_op.addmm`, in place.'
@_op
def addmm_grad(input, x, y, out_grad, beta=1.0, alpha=1.0) -> _V: 'The gradient of `pd_op.addmm`.'
@_op
def affine_channel(x, scale, bias, data_layout='AnyLayout') -> _V: 'Scale and shift each channel. The channels come last unless the layout is NCHW.'
@_op
def affine_channel_(x, scale, bias, data_layout='AnyLayout') -> _V: '`pd_op.affine_channel`, in place.'
@_op
def affine_channel_grad(x, scale, bias, out_grad, data_layout='AnyLayout') -> _V: 'The gradient of `pd_op.affine_channel`.'
@_op
def affine_grid(input, output_shape, align_corners=True) -> _V: 'The grid for `grid_sample` that applies a batch of affine maps, [2, 3] or [3, 4] each.'
@_op
def affine_grid_grad(input, output_grad, output_shape, align_corners=True) -> _V: 'The gradient of `pd_op.affine_grid`.'
@_op
def all(x, axis=(), keepdim=False) -> _V: 'Is every element true, along some axes or along all?'
@_op
def all_gather(x, ring_id=0, nranks=...) -> _V: 'The tensors of all ranks, joined along the first axis.'
@_op
def all_reduce(x, ring_id=0, reduce_type=0) -> _V: "The sum, max, min, prod, avg, any or all (`reduce_type` 0 to 6) of the ranks' tensors."
@_op
def all_reduce_(x, ring_id=0, reduce_type=0) -> _V: '`pd_op.all_reduce`, in place.'
@_op
def all_to_all(x, ring_id=0) -> _V: 'Part j, along the first axis, of the rank at position i becomes part i of that at j.'
@_op
def allclose(x, y, rtol=1e-05, atol=1e-08, equal_nan=False) -> _V: 'Does `isclose` hold throughout?'
@_op
def amax(x, axis=(), keepdim=False) -> _V: '`max`, with the axes as an attribute.'
@_op
def amax_grad(x, out, out_grad, axis=(), keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.amax`.'
@_op
def amin(x, axis=(), keepdim=False) -> _V: '`min`, with the axes as an attribute.'
@_op
def amin_grad(x, out, out_grad, axis=(), keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.amin`.'
@_op
def angle(x) -> _V: 'The angle from the positive real axis, between -pi and pi.'
@_op
def angle_grad(x, out_grad) -> _V: 'The gradient of `pd_op.angle`.'
@_op
def any(x, axis=(), keepdim=False) -> _V: 'Is any element true, along some axes or along all?'
@_op
def arange(start, end, step, dtype='float64', place=...) -> _V: 'start, start + step, ... short of `end`.'
@_op
def argmax(x, axis, keepdims=False, flatten=False, dtype='int64') -> _V: 'The index of the first largest element along an axis, or in the flattened x.'
@_op
def argmin(x, axis, keepdims=False, flatten=False, dtype='int64') -> _V: 'The index of the first smallest element along an axis, or in the flattened x.'
@_op
def argsort(x, axis=-1, descending=False, stable=False) -> _V: 'x sorted along an axis, and the index that each element had. It is always stable.'
@_op
def argsort_grad(indices, x, out_grad, axis=-1, descending=False, stable=False) -> _V: 'The gradient of `pd_op.argsort`.'
@_op
def array_length(x) -> _V: 'The length of a tensor array.'
@_op
def array_pop(array, index) -> _V: 'Take the tensor at an index, which may count from the end, out of the array.'
@_op
def array_read(array, i) -> _V: 'The tensor at index i.'
@_op
def array_to_tensor(x, axis=0, use_stack=False) -> _V: 'The tensors of an array, stacked or concatenated, and the size of each along the axis.'
@_op
def array_write(array, x, i) -> _V: 'The array with x at index i. Paddle has this in place only.'
@_op
def array_write_(array, x, i) -> _V: '`pd_op.array_write`, in place.'
@_op
def as_complex(x) -> _V: 'The complex numbers whose two parts lie along the last axis.'
@_op
def as_complex_grad(out_grad) -> _V: 'The gradient of `pd_op.as_complex`.'
@_op
def as_real(x) -> _V: 'The real and the imaginary part, along a new last axis.'
@_op
def as_real_grad(out_grad) -> _V: 'The gradient of `pd_op.as_real`.'
@_op
def as_strided(input, dims=(), stride=(), offset=0) -> _V: 'A window on the flattened input. Strides count elements, and the offset counts bytes.'
@_op
def as_strided_grad(input, out_grad, dims=(), stride=(), offset=0) -> _V: 'The gradient of `pd_op.as_strided`.'
@_op
def asgd_(param, grad, learning_rate, d, y, n, master_param=None, multi_precision=False) -> _V: 'A step along the mean of the last n gradients. d is their sum, and y the one to replace.'
@_op
def asin(x) -> _V: ...
@_op
def asin_(x) -> _V: '`pd_op.asin`, in place.'
@_op
def asin_grad(x, out_grad) -> _V: 'The gradient of `pd_op.asin`.'
@_op
def asinh(x) -> _V: ...
@_op
def asinh_(x) -> _V: '`pd_op.asinh`, in place.'
@_op
def asinh_grad(x, out_grad) -> _V: 'The gradient of `pd_op.asinh`.'
@_op
def assign(x) -> _V: 'A copy.'
@_op
def assign_(x) -> _V: '`pd_op.assign`, in place.'
@_op
def assign_array(x) -> _V: 'A copy of a tensor array.'
@_op
def assign_out_(x, output) -> _V: 'Overwrite `output` with a copy of `x`, whatever its shape.'
@_op
def assign_value(shape, dtype, values, place=...) -> _V: 'A tensor with the listed elements.'
@_op
def assign_value_(output, shape, dtype, values, place=...) -> _V: 'Overwrite a tensor with the listed elements.'
@_op
def atan(x) -> _V: ...
@_op
def atan2(x, y) -> _V: 'The angle of the point (y, x). Integers give float64.'
@_op
def atan2_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.atan2`.'
@_op
def atan_(x) -> _V: '`pd_op.atan`, in place.'
@_op
def atan_grad(x, out_grad) -> _V: 'The gradient of `pd_op.atan`.'
@_op
def atanh(x) -> _V: ...
@_op
def atanh_(x) -> _V: '`pd_op.atanh`, in place.'
@_op
def atanh_grad(x, out_grad) -> _V: 'The gradient of `pd_op.atanh`.'
@_op
def average_accumulates_(param, in_sum_1, in_sum_2, in_sum_3, in_num_accumulates, in_old_num_accumulates, in_num_updates, average_window=0.0, max_average_window=9223372036854775807, min_average_window=10000) -> _V: 'Add the parameter to the sums of the open window. A full window becomes `sum_3`.'
@_op
def baddbmm(input, x, y, beta=1.0, alpha=1.0) -> _V: 'beta * input + alpha * bmm(x, y). As in BLAS, `input` is not read if beta is 0.'
@_op
def baddbmm_(input, x, y, beta=1.0, alpha=1.0) -> _V: '`pd_op.baddbmm`, in place.'
@_op
def baddbmm_grad(input, x, y, out_grad, beta=1.0, alpha=1.0) -> _V: 'The gradient of `pd_op.baddbmm`.'
@_op
def barrier(x, ring_id=0) -> _V: 'Its operand, once all ranks are here.'
@_op
def batch_norm(x, mean, variance, scale=None, bias=None, is_test=False, momentum=0.9, epsilon=1e-05, data_format='NCHW', use_global_stats=False, trainable_statistics=False) -> _V: "Normalize each channel by the batch's statistics or the running ones."
@_op
def batch_norm_(x, mean, variance, scale=None, bias=None, is_test=False, momentum=0.9, epsilon=1e-05, data_format='NCHW', use_global_stats=False, trainable_statistics=False) -> _V: '`pd_op.batch_norm`, in place.'
@_op
def batch_norm_double_grad(x, scale=None, mean_out=None, variance_out=None, saved_mean=..., saved_variance=..., grad_out=..., grad_x_grad=None, grad_scale_grad=None, grad_bias_grad=None, is_test=False, momentum=0.9, epsilon=1e-05, data_format='NCHW', use_global_stats=False, trainable_statistics=False) -> _V: 'The gradient of `pd_op.batch_norm_grad`.'
@_op
def batch_norm_grad(x, scale=None, bias=None, mean_out=None, variance_out=None, saved_mean=..., saved_variance=..., reserve_space=None, out_grad=..., is_test=False, momentum=0.9, epsilon=1e-05, data_format='NCHW', use_global_stats=False, trainable_statistics=False) -> _V: 'The gradient of `pd_op.batch_norm`.'
@_op
def batched_gemm(lhs, rhs, batch_sizes, trans_lhs=False, trans_rhs=False) -> _V: 'Each run of the rows of lhs times its own matrix of rhs.'
@_op
def bce_loss(input, label) -> _V: 'The cross-entropy of a probability and a label. Each logarithm is cut at -100.'
@_op
def bce_loss_(input, label) -> _V: '`pd_op.bce_loss`, in place.'
@_op
def bce_loss_grad(input, label, out_grad) -> _V: 'The gradient of `pd_op.bce_loss`.'
@_op
def bernoulli(x) -> _V: '1 with the probability x, and else 0.'
@_op
def bicubic_interp(x, out_size=None, size_tensor=None, scale_tensor=None, data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='bicubic', align_corners=True, align_mode=1) -> _V: 'Resize the spatial axes by bicubic interpolation.'
@_op
def bicubic_interp_grad(x, out_size=None, size_tensor=None, scale_tensor=None, output_grad=..., data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='bicubic', align_corners=True, align_mode=1) -> _V: 'The gradient of `pd_op.bicubic_interp`.'
@_op
def bilinear(x, y, weight, bias=None) -> _V: 'out[b, k] = x[b] @ weight[k] @ y[b] + bias[0, k].'
@_op
def bilinear_grad(x, y, weight, out_grad) -> _V: 'The gradient of `pd_op.bilinear`.'
@_op
def bilinear_interp(x, out_size=None, size_tensor=None, scale_tensor=None, data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='bilinear', align_corners=True, align_mode=1) -> _V: 'Resize the spatial axes by bilinear interpolation.'
@_op
def bilinear_interp_grad(x, out_size=None, size_tensor=None, scale_tensor=None, output_grad=..., data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='bilinear', align_corners=True, align_mode=1) -> _V: 'The gradient of `pd_op.bilinear_interp`.'
@_op
def bincount(x, weights=None, minlength=0) -> _V: 'How often each of 0, 1, ... occurs in x, or the sum of the weights of its occurrences.'
@_op
def binomial(count, prob) -> _V: 'The number of successes in `count` trials, as int64.'
@_op
def bitwise_and(x, y) -> _V: ...
@_op
def bitwise_and_(x, y) -> _V: '`pd_op.bitwise_and`, in place.'
@_op
def bitwise_left_shift(x, y, is_arithmetic=True) -> _V: 'x << y. A count that is negative, or too large, shifts every bit out.'
@_op
def bitwise_left_shift_(x, y, is_arithmetic=True) -> _V: '`pd_op.bitwise_left_shift`, in place.'
@_op
def bitwise_not(x) -> _V: ...
@_op
def bitwise_not_(x) -> _V: '`pd_op.bitwise_not`, in place.'
@_op
def bitwise_or(x, y) -> _V: ...
@_op
def bitwise_or_(x, y) -> _V: '`pd_op.bitwise_or`, in place.'
@_op
def bitwise_right_shift(x, y, is_arithmetic=True) -> _V: 'x >> y. An arithmetic shift fills with the sign bit, and a logical one with zeros.'
@_op
def bitwise_right_shift_(x, y, is_arithmetic=True) -> _V: '`pd_op.bitwise_right_shift`, in place.'
@_op
def bitwise_xor(x, y) -> _V: ...
@_op
def bitwise_xor_(x, y) -> _V: '`pd_op.bitwise_xor`, in place.'
@_op
def bmm(x, y) -> _V: 'The products of two batches of matrices.'
@_op
def bmm_double_grad(x, y, grad_out, grad_x_grad=None, grad_y_grad=None) -> _V: 'The gradient of `pd_op.bmm_grad`.'
@_op
def bmm_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.bmm`.'
@_op
def box_coder(prior_box, prior_box_var=None, target_box=..., code_type='encode_center_size', box_normalized=True, axis=0, variance=()) -> _V: 'Boxes as offsets and log scales of prior boxes, or the reverse.'
@_op
def broadcast(x, ring_id=0, root=0) -> _V: 'The tensor of the rank at position `root`.'
@_op
def broadcast_(x, ring_id=0, root=0) -> _V: '`pd_op.broadcast`, in place.'
@_op
def broadcast_tensors(input) -> _V: 'Each tensor, in the shape to which they all broadcast.'
@_op
def broadcast_tensors_grad(input, out_grad) -> _V: 'The gradient of `pd_op.broadcast_tensors`.'
@_op
def c_allreduce_sum(x, ring_id=0, use_calc_stream=True, use_model_parallel=False) -> _V: 'An older name of `mp_allreduce_sum` or, without `use_model_parallel`, of `all_reduce`.'
@_op
def c_allreduce_sum_(x, ring_id=0, use_calc_stream=True, use_model_parallel=False) -> _V: '`pd_op.c_allreduce_sum`, in place.'
@_op
def c_concat(x, rank, nranks, ring_id=0, use_calc_stream=True, use_model_parallel=True) -> _V: 'The tensors of all ranks, joined along the last axis.'
@_op
def c_concat_grad(out_grad, rank, nranks, ring_id=0, use_model_parallel=True) -> _V: 'The gradient of `pd_op.c_concat`.'
@_op
def c_embedding(weight, x, start_index=0, vocab_size=-1) -> _V: '`weight` is the rows of a table from `start_index` on. Other rows count as zeros.'
@_op
def c_embedding_grad(weight, x, out_grad, start_index=0) -> _V: 'The gradient of `pd_op.c_embedding`.'
@_op
def c_identity(x, ring_id=0, use_calc_stream=True, use_model_parallel=True) -> _V: 'Its operand, whose gradient is summed over the ranks.'
@_op
def c_identity_(x, ring_id=0, use_calc_stream=True, use_model_parallel=True) -> _V: '`pd_op.c_identity`, in place.'
@_op
def c_softmax_with_cross_entropy(logits, label, ignore_index=-100, ring_id=0, rank=..., nranks=...) -> _V: '`cross_entropy_with_softmax`, where each rank has an equal part of the classes.'
@_op
def c_softmax_with_cross_entropy_grad(softmax, label, loss_grad, ignore_index=-100, ring_id=0, rank=..., nranks=...) -> _V: 'The gradient of `pd_op.c_softmax_with_cross_entropy`.'
@_op
def c_split(x, rank, nranks, ring_id=0, use_model_parallel=True) -> _V: 'Part number `rank` of the last axis.'
@_op
def cal_aux_loss(gate_prob, dispatch_mask, tokens_mask=None, dispatch_tokens_mask=None, num_experts=..., use_group=False, moe_k=1, clip_min=1e-06) -> _V: '`num_experts` times the sum, over experts, of the share of tokens times the mean gate.'
@_op
def cal_aux_loss_grad(gate_prob, seqlen_float, ce, l_aux_loss_grad, num_experts, use_group=False, moe_k=1) -> _V: 'The gradient of `pd_op.cal_aux_loss`.'
@_op
def cast(x, dtype) -> _V: 'x in another dtype. Floats become integers by rounding towards zero. float8 saturates.'
@_op
def cast_(x, dtype) -> _V: '`pd_op.cast`, in place.'
@_op
def ceil(x) -> _V: ...
@_op
def ceil_(x) -> _V: '`pd_op.ceil`, in place.'
@_op
def ceil_grad(out_grad) -> _V: 'The gradient of `pd_op.ceil`.'
@_op
def celu(x, alpha=1.0) -> _V: 'x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere.'
@_op
def celu_double_grad(x, grad_out, grad_x_grad=None, alpha=1.0) -> _V: 'The gradient of `pd_op.celu_grad`.'
@_op
def celu_grad(x, out_grad, alpha=1.0) -> _V: 'The gradient of `pd_op.celu`.'
@_op
def channel_shuffle(x, groups, data_format='NCHW') -> _V: 'Cut the channels into groups, and take one from each in turn.'
@_op
def channel_shuffle_grad(out_grad, groups, data_format='NCHW') -> _V: 'The gradient of `pd_op.channel_shuffle`.'
@_op
def check_finite_and_unscale_(x, scale) -> _V: 'Divide gradients by the scale, and tell whether any is not finite.'
@_op
def check_numerics(tensor, op_type='', var_name='', check_nan_inf_level=0, stack_height_limit=-1, output_dir='') -> _V: 'The numbers of NaNs, infinities and zeros; and the maximum, the minimum and the mean.'
@_op
def cholesky(x, upper=False) -> _V: 'L with L @ L^T = x, from the lower triangle of x; or L^T, from the upper one.'
@_op
def cholesky_grad(out, out_grad, upper=False) -> _V: 'The gradient of `pd_op.cholesky`.'
@_op
def cholesky_solve(x, y, upper=False) -> _V: 'The solution of A @ out = x, where y is the Cholesky factor of A.'
@_op
def cholesky_solve_grad(x, y, out=None, out_grad=..., upper=False) -> _V: 'The gradient of `pd_op.cholesky_solve`.'
@_op
def clip(x, min, max) -> _V: 'x, held between two bounds.'
@_op
def clip_(x, min, max) -> _V: '`pd_op.clip`, in place.'
@_op
def clip_by_norm(x, max_norm) -> _V: 'x, scaled down if its Euclidean norm exceeds `max_norm`.'
@_op
def clip_double_grad(x, grad_x_grad=None, min=..., max=...) -> _V: 'The gradient of `pd_op.clip_grad`.'
@_op
def clip_grad(x, out_grad, min, max) -> _V: 'The gradient of `pd_op.clip`.'
@_op
def coalesce_tensor(input, dtype, copy_data=False, set_constant=False, persist_output=False, constant=0.0, use_align=True, align_size=-1, size_of_dtype=-1, concated_shapes=(), concated_ranks=()) -> _V: 'Tensors like the inputs, and a buffer in which they lie end to end.'
@_op
def coalesce_tensor_(input, dtype, copy_data=False, set_constant=False, persist_output=False, constant=0.0, use_align=True, align_size=-1, size_of_dtype=-1, concated_shapes=(), concated_ranks=()) -> _V: '`pd_op.coalesce_tensor`, in place.'
@_op
def complex(real, imag) -> _V: 'real + i imag.'
@_op
def complex_grad(real, imag, out_grad) -> _V: 'The gradient of `pd_op.complex`.'
@_op
def concat(x, axis=0) -> _V: 'Join tensors along an axis that they have.'
@_op
def concat_double_grad(grad_x_grad=None, axis=...) -> _V: 'The gradient of `pd_op.concat_grad`.'
@_op
def concat_grad(x, out_grad, axis) -> _V: 'The gradient of `pd_op.concat`.'
@_op
def conj(x) -> _V: 'The complex conjugate. A real number is its own.'
@_op
def conj_grad(out_grad) -> _V: 'The gradient of `pd_op.conj`.'
@_op
def conv2d(input, filter, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', dilations=(1, 1), groups=1, data_format='NCHW') -> _V: 'Slide filters over an image. Each sees the channels of one group.'
@_op
def conv2d_grad(input, filter, out_grad, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', dilations=(1, 1), groups=1, data_format='NCHW') -> _V: 'The gradient of `pd_op.conv2d`.'
@_op
def conv2d_grad_grad(input, filter, grad_out, grad_input_grad=None, grad_filter_grad=None, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', dilations=(1, 1), groups=1, data_format='NCHW') -> _V: 'The gradient of `pd_op.conv2d_grad`.'
@_op
def conv2d_transpose(x, filter, output_size=(), strides=(1, 1), paddings=(0, 0), output_padding=(), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1), data_format='NCHW') -> _V: 'The adjoint of `conv2d` in its input.'
@_op
def conv2d_transpose_double_grad(x, filter, grad_out, grad_x_grad=None, grad_filter_grad=None, output_size=..., strides=(1, 1), paddings=(0, 0), output_padding=(), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1), data_format='NCHW') -> _V: 'The gradient of `pd_op.conv2d_transpose_grad`.'
@_op
def conv2d_transpose_grad(x, filter, out_grad, output_size, strides=(1, 1), paddings=(0, 0), output_padding=(), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1), data_format='NCHW') -> _V: 'The gradient of `pd_op.conv2d_transpose`.'
@_op
def conv3d(input, filter, strides=(1, 1, 1), paddings=(0, 0, 0), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1, 1), data_format='NCDHW') -> _V: 'Slide filters over a volume. Each sees the channels of one group.'
@_op
def conv3d_double_grad(input, filter, grad_out, grad_input_grad=None, grad_filter_grad=None, strides=(1, 1, 1), paddings=(0, 0, 0), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1, 1), data_format='NCDHW') -> _V: 'The gradient of `pd_op.conv3d_grad`.'
@_op
def conv3d_grad(input, filter, out_grad, strides=(1, 1, 1), paddings=(0, 0, 0), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1, 1), data_format='NCDHW') -> _V: 'The gradient of `pd_op.conv3d`.'
@_op
def conv3d_transpose(x, filter, strides=(1, 1, 1), paddings=(0, 0, 0), output_padding=(), output_size=(), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1, 1), data_format='NCHW') -> _V: 'The adjoint of `conv3d` in its input.'
@_op
def conv3d_transpose_grad(x, filter, out_grad, strides=(1, 1, 1), paddings=(0, 0, 0), output_padding=(), output_size=(), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1, 1), data_format='NCHW') -> _V: 'The gradient of `pd_op.conv3d_transpose`.'
@_op
def copysign(x, y) -> _V: '|x|, with the sign of y. That of -0 is negative.'
@_op
def copysign_(x, y) -> _V: '`pd_op.copysign`, in place.'
@_op
def copysign_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.copysign`.'
@_op
def cos(x) -> _V: ...
@_op
def cos_(x) -> _V: '`pd_op.cos`, in place.'
@_op
def cos_double_grad(x, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.cos_grad`.'
@_op
def cos_grad(x, out_grad) -> _V: 'The gradient of `pd_op.cos`.'
@_op
def cos_triple_grad(x, grad_out, grad_x_grad=None, x_grad_grad=None, grad_out_grad_grad=None) -> _V: 'The gradient of `pd_op.cos_double_grad`.'
@_op
def cosh(x) -> _V: ...
@_op
def cosh_(x) -> _V: '`pd_op.cosh`, in place.'
@_op
def cosh_grad(x, out_grad) -> _V: 'The gradient of `pd_op.cosh`.'
@_op
def create_array(dtype) -> _V: 'An empty tensor array.'
@_op
def create_array_like(input, val=0.0) -> _V: 'An array of tensors in the shapes of those of another, with one value throughout.'
@_op
def crop(x, shape, offsets) -> _V: 'The box of some shape that starts at `offsets`. A size of -1 reaches to the end.'
@_op
def crop_grad(x, out_grad, offsets) -> _V: 'The gradient of `pd_op.crop`.'
@_op
def cross(x, y, axis=9) -> _V: 'The cross product along an axis of size 3: by default, the first such.'
@_op
def cross_entropy_with_softmax(input, label, soft_label=False, use_softmax=True, numeric_stable_mode=True, ignore_index=-100, axis=-1) -> _V: 'The probabilities, and -log of that of the label.'
@_op
def cross_entropy_with_softmax_(input, label, soft_label=False, use_softmax=True, numeric_stable_mode=True, ignore_index=-100, axis=-1) -> _V: '`pd_op.cross_entropy_with_softmax`, in place.'
@_op
def cross_entropy_with_softmax_grad(label, softmax, loss_grad, soft_label=False, use_softmax=True, numeric_stable_mode=True, ignore_index=-100, axis=-1) -> _V: 'The gradient of `pd_op.cross_entropy_with_softmax`.'
@_op
def cross_grad(x, y, out_grad, axis=9) -> _V: 'The gradient of `pd_op.cross`.'
@_op
def cummax(x, axis=-1, dtype='int64') -> _V: 'The largest element so far along an axis, and its last index. NaN beats all.'
@_op
def cummax_grad(x, indices, out_grad, axis=-1, dtype='int64') -> _V: 'The gradient of `pd_op.cummax`.'
@_op
def cummin(x, axis=-1, dtype='int64') -> _V: 'The smallest element so far along an axis, and its last index. NaN beats all.'
@_op
def cummin_grad(x, indices, out_grad, axis=-1, dtype='int64') -> _V: 'The gradient of `pd_op.cummin`.'
@_op
def cumprod(x, dim, exclusive=False, reverse=False) -> _V: 'The running product along an axis. With `exclusive`, an element leaves itself out.'
@_op
def cumprod_(x, dim, exclusive=False, reverse=False) -> _V: '`pd_op.cumprod`, in place.'
@_op
def cumprod_grad(x, out, out_grad, dim, exclusive=False, reverse=False) -> _V: 'The gradient of `pd_op.cumprod`.'
@_op
def cumsum(x, axis=-1, flatten=False, exclusive=False, reverse=False) -> _V: 'The running sum along an axis, or of the flattened x.'
@_op
def cumsum_(x, axis=-1, flatten=False, exclusive=False, reverse=False) -> _V: '`pd_op.cumsum`, in place.'
@_op
def cumsum_grad(x, out_grad, axis, flatten=False, exclusive=False, reverse=False) -> _V: 'The gradient of `pd_op.cumsum`.'
@_op
def data(name, shape=None, dtype=..., place=...) -> _V: 'An input.'
@_op
def deformable_conv(x, offset, filter, mask=None, strides=(1, 1), paddings=(0, 0), dilations=(1, 1), deformable_groups=1, groups=1, im2col_step=1) -> _V: 'A convolution whose taps are each moved by an offset (y, x), and scaled by a mask.'
@_op
def deformable_conv_grad(x, offset, filter, mask=None, out_grad=..., strides=(1, 1), paddings=(0, 0), dilations=(1, 1), deformable_groups=1, groups=1, im2col_step=1) -> _V: 'The gradient of `pd_op.deformable_conv`.'
@_op
def depend(x, dep) -> _V: "A copy of x. Paddle's executor makes it only when `dep` has been computed."
@_op
def depthwise_conv2d(input, filter, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', dilations=(1, 1), groups=1, data_format='NCHW') -> _V: 'Slide filters over an image. Each sees the channels of one group.'
@_op
def depthwise_conv2d_bias(input, filter, bias=None, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1), data_format='NCHW') -> _V: '`depthwise_conv2d`, plus a bias for each channel.'
@_op
def depthwise_conv2d_bias_grad(input, filter, bias=None, out_grad=..., strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1), data_format='NCHW') -> _V: 'The gradient of `pd_op.depthwise_conv2d_bias`.'
@_op
def depthwise_conv2d_double_grad(input, filter, grad_out, grad_input_grad=None, grad_filter_grad=None, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', dilations=(1, 1), groups=1, data_format='NCHW') -> _V: 'The gradient of `pd_op.depthwise_conv2d_grad`.'
@_op
def depthwise_conv2d_grad(input, filter, out_grad, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', dilations=(1, 1), groups=1, data_format='NCHW') -> _V: 'The gradient of `pd_op.depthwise_conv2d`.'
@_op
def depthwise_conv2d_transpose(x, filter, output_size=(), strides=(1, 1), paddings=(0, 0), output_padding=(), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1), data_format='NCHW') -> _V: 'The adjoint of `conv2d` in its input.'
@_op
def depthwise_conv2d_transpose_grad(x, filter, out_grad, output_size, strides=(1, 1), paddings=(0, 0), output_padding=(), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1), data_format='NCHW') -> _V: 'The gradient of `pd_op.depthwise_conv2d_transpose`.'
@_op
def depthwise_conv3d_bias(input, filter, bias=None, strides=(1, 1, 1), paddings=(0, 0, 0), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1, 1), data_format='NCDHW') -> _V: '`conv3d` with a group for each channel, plus a bias for each.'
@_op
def depthwise_conv3d_bias_grad(input, filter, bias=None, out_grad=..., strides=(1, 1, 1), paddings=(0, 0, 0), padding_algorithm='EXPLICIT', groups=1, dilations=(1, 1, 1), data_format='NCDHW') -> _V: 'The gradient of `pd_op.depthwise_conv3d_bias`.'
@_op
def dequantize_linear(x, scale=None, zero_point=..., in_accum=None, in_state=None, quant_axis=0, bit_length=8, qmin=-128, qmax=127, round_type=0, is_test=True, only_observer=False) -> _V: 'The number that each level stands for, where the level `qmax` is `scale`.'
@_op
def dequantize_linear_(x, scale=None, zero_point=..., in_accum=None, in_state=None, quant_axis=0, bit_length=8, qmin=-128, qmax=127, round_type=0, is_test=True, only_observer=False) -> _V: '`pd_op.dequantize_linear`, in place.'
@_op
def det(x) -> _V: 'The determinant of each matrix.'
@_op
def det_grad(x, out, out_grad) -> _V: 'The gradient of `pd_op.det`.'
@_op
def diag(x, offset=0, padding_value=0.0) -> _V: 'A diagonal of a matrix; or a square matrix with a list on that diagonal, and one value elsewhere.'
@_op
def diag_embed(input, offset=0, dim1=-2, dim2=-1) -> _V: 'Square matrices along two new axes, with the last axis of the input on a diagonal.'
@_op
def diag_grad(x, out_grad, offset=0) -> _V: 'The gradient of `pd_op.diag`.'
@_op
def diagonal(x, offset=0, axis1=0, axis2=1) -> _V: 'The elements at i and i + offset along two axes, which give way to one last axis.'
@_op
def diagonal_grad(x, out_grad, offset=0, axis1=0, axis2=1) -> _V: 'The gradient of `pd_op.diagonal`.'
@_op
def digamma(x) -> _V: 'The derivative of `gammaln`.'
@_op
def digamma_(x) -> _V: '`pd_op.digamma`, in place.'
@_op
def digamma_grad(x, out_grad) -> _V: 'The gradient of `pd_op.digamma`.'
@_op
def dirichlet(alpha) -> _V: 'Points drawn from the Dirichlet distribution, whose concentrations are the last axis.'
@_op
def dist(x, y, p=2.0) -> _V: 'The p-norm of x - y.'
@_op
def dist_grad(x, y, out=None, out_grad=..., p=2.0) -> _V: 'The gradient of `pd_op.dist`.'
@_op
def distribute_fpn_proposals(fpn_rois, rois_num=None, min_level=..., max_level=..., refer_level=..., refer_scale=..., pixel_offset=...) -> _V: "The boxes of each pyramid level, their number in each image, and each box's new place."
@_op
def divide(x, y) -> _V: 'x / y. Integers round towards zero.'
@_op
def divide_(x, y) -> _V: '`pd_op.divide`, in place.'
@_op
def divide_double_grad(y, out, grad_out, grad_x=None, grad_x_grad=None, grad_y_grad=None, axis=-1) -> _V: 'The gradient of `pd_op.divide_grad`.'
@_op
def divide_grad(x, y, out, out_grad, axis=-1) -> _V: 'The gradient of `pd_op.divide`.'
@_op
def dot(x, y) -> _V: 'The inner product of two vectors, or of the rows of two matrices.'
@_op
def dot_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.dot`.'
@_op
def dropout(x, seed_tensor=None, p=0.5, is_test=False, mode='downgrade_in_infer', seed=0, fix_seed=False) -> _V: 'Zero each element with probability p. Scaling keeps the mean, in training or in testing.'
@_op
def dropout_(x, seed_tensor=None, p=0.5, is_test=False, mode='downgrade_in_infer', seed=0, fix_seed=False) -> _V: '`pd_op.dropout`, in place.'
@_op
def dropout_grad(mask, out_grad, p, is_test=False, mode='downgrade_in_infer') -> _V: 'The gradient of `pd_op.dropout`.'
@_op
def edit_distance(hyps, refs, hypslength=None, refslength=None, normalized=False) -> _V: 'The batch size, and the Levenshtein distance of each row of `hyps` from that of `refs`.'
@_op
def eig(x) -> _V: 'The eigenvalues of each matrix, and its right eigenvectors as columns of length 1.'
@_op
def eig_grad(out_w, out_v, out_w_grad=None, out_v_grad=None) -> _V: 'The gradient of `pd_op.eig`.'
@_op
def eigh(x, UPLO='L') -> _V: 'The rising eigenvalues of a Hermitian matrix given by one triangle, and its eigenvectors.'
@_op
def eigh_grad(out_w, out_v, out_w_grad, out_v_grad) -> _V: 'The gradient of `pd_op.eigh`.'
@_op
def eigvals(x) -> _V: 'The eigenvalues of each matrix.'
@_op
def eigvalsh(x, uplo='L', is_test=False) -> _V: '`eigh`, with the eigenvectors kept only for the gradient.'
@_op
def eigvalsh_grad(eigenvectors, eigenvalues_grad, uplo='L', is_test=False) -> _V: 'The gradient of `pd_op.eigvalsh`.'
@_op
def einsum(x, equation) -> _V: 'The sum of products that an equation such as "ij,jk->ik" describes.'
@_op
def einsum_grad(x_shape, inner_cache, out_grad, equation) -> _V: 'The gradient of `pd_op.einsum`.'
@_op
def elementwise_pow(x, y) -> _V: 'x to the power y. For integers, a negative power rounds towards zero, and that of 0 is 0.'
@_op
def elementwise_pow_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.elementwise_pow`.'
@_op
def elu(x, alpha=1.0) -> _V: 'x where it is positive, and alpha * (exp(x) - 1) elsewhere.'
@_op
def elu_(x, alpha=1.0) -> _V: '`pd_op.elu`, in place.'
@_op
def elu_double_grad(x, grad_out, grad_x_grad=None, alpha=1.0) -> _V: 'The gradient of `pd_op.elu_grad`.'
@_op
def elu_grad(x, out, out_grad, alpha=1.0) -> _V: 'The gradient of `pd_op.elu`.'
@_op
def embedding(x, weight, padding_idx=-1, sparse=False) -> _V: 'The rows of `weight` that x names, and zeros for `padding_idx`.'
@_op
def embedding_grad(x, weight, out_grad, padding_idx=-1) -> _V: 'The gradient of `pd_op.embedding`.'
@_op
def embedding_grad_add_to(token_indices, main_grad_, out_grad) -> _V: "The gradient of an embedding's table, added to an earlier one in the dtype of that."
@_op
def embedding_grad_add_to_(token_indices, main_grad_, out_grad) -> _V: '`pd_op.embedding_grad_add_to`, in place.'
@_op
def embedding_with_scaled_gradient(x, weight, padding_idx=-1) -> _V: '`embedding`, with the gradient of each row divided by the number of its uses.'
@_op
def embedding_with_scaled_gradient_grad(x, weight, out_grad, padding_idx=-1) -> _V: 'The gradient of `pd_op.embedding_with_scaled_gradient`.'
@_op
def empty(shape, dtype='float32', place=...) -> _V: 'A tensor to be written later. Paddle leaves its elements undefined; here they are zeros.'
@_op
def empty_like(x, dtype='Undefined', place=...) -> _V: '`empty`, in the shape of x.'
@_op
def equal(x, y) -> _V: ...
@_op
def equal_(x, y) -> _V: '`pd_op.equal`, in place.'
@_op
def equal_all(x, y) -> _V: 'Do x and y have the same shape and the same elements?'
@_op
def erf(x) -> _V: 'The error function.'
@_op
def erf_(x) -> _V: '`pd_op.erf`, in place.'
@_op
def erf_grad(x, out_grad) -> _V: 'The gradient of `pd_op.erf`.'
@_op
def erfinv(x) -> _V: 'The inverse of `erf`.'
@_op
def erfinv_(x) -> _V: '`pd_op.erfinv`, in place.'
@_op
def erfinv_grad(out, out_grad) -> _V: 'The gradient of `pd_op.erfinv`.'
@_op
def exp(x) -> _V: ...
@_op
def exp_(x) -> _V: '`pd_op.exp`, in place.'
@_op
def exp_double_grad(out, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.exp_grad`.'
@_op
def exp_grad(out, out_grad) -> _V: 'The gradient of `pd_op.exp`.'
@_op
def expand(x, shape=()) -> _V: 'Broadcast x to a shape, in which -1 keeps a size.'
@_op
def expand_as(x, y=None, target_shape=()) -> _V: 'Broadcast x to the shape of y; without y, to `target_shape`.'
@_op
def expand_as_grad(x, out_grad, target_shape=()) -> _V: 'The gradient of `pd_op.expand_as`.'
@_op
def expand_double_grad(grad_x_grad=None, shape=...) -> _V: 'The gradient of `pd_op.expand_grad`.'
@_op
def expand_grad(x, out_grad, shape) -> _V: 'The gradient of `pd_op.expand`.'
@_op
def expm1(x) -> _V: ...
@_op
def expm1_(x) -> _V: '`pd_op.expm1`, in place.'
@_op
def expm1_grad(out, out_grad) -> _V: 'The gradient of `pd_op.expm1`.'
@_op
def exponential_(x, lam) -> _V: 'Overwrite x with numbers drawn from the exponential distribution of rate `lam`.'
@_op
def exponential__grad(out_grad) -> _V: 'The gradient of `pd_op.exponential_`.'
@_op
def eye(num_rows, num_columns, dtype='float32', place=...) -> _V: 'The identity matrix. With -1 columns it is square.'
@_op
def fake_channel_wise_quantize_abs_max(x, bit_length=8, round_type=1, quant_axis=0, is_test=False) -> _V: '`fake_quantize_abs_max` of each slice along an axis.'
@_op
def fake_channel_wise_quantize_dequantize_abs_max(x, bit_length=8, round_type=1, quant_axis=0) -> _V: '`fake_quantize_dequantize_abs_max` of each slice along an axis.'
@_op
def fake_channel_wise_quantize_dequantize_abs_max_grad(out_grad, bit_length=8, round_type=1, quant_axis=0) -> _V: 'The gradient of `pd_op.fake_channel_wise_quantize_dequantize_abs_max`.'
@_op
def fake_dequantize_max_abs(x, scale, max_range) -> _V: 'The number that each level stands for, where the level `max_range` is `scale`.'
@_op
def fake_quantize_abs_max(x, bit_length=8, round_type=1) -> _V: 'The level of each element on a grid that reaches the largest magnitude, and that.'
@_op
def fake_quantize_dequantize_abs_max(x, bit_length=8, round_type=1) -> _V: 'x on a grid that reaches its largest magnitude, and that magnitude.'
@_op
def fake_quantize_dequantize_abs_max_grad(out_grad, bit_length=8, round_type=1) -> _V: 'The gradient of `pd_op.fake_quantize_dequantize_abs_max`.'
@_op
def fake_quantize_dequantize_moving_average_abs_max(x, in_scale, in_accum=None, in_state=None, moving_rate=0.9, bit_length=8, is_test=False, round_type=1) -> _V: 'x on a grid that reaches a moving average of the largest magnitude; in testing, in_scale.'
@_op
def fake_quantize_dequantize_moving_average_abs_max_(x, in_scale, in_accum=None, in_state=None, moving_rate=0.9, bit_length=8, is_test=False, round_type=1) -> _V: '`pd_op.fake_quantize_dequantize_moving_average_abs_max`, in place.'
@_op
def fake_quantize_dequantize_moving_average_abs_max_grad(out_grad, moving_rate=0.9, bit_length=8, is_test=False, round_type=1) -> _V: 'The gradient of `pd_op.fake_quantize_dequantize_moving_average_abs_max`.'
@_op
def fast_ln(x, scale, bias, epsilon=1e-05) -> _V: '`layer_norm` over the last axis, in the dtype of the scale.'
@_op
def fast_ln_grad(x, scale, mean, invvar, y_grad, epsilon=1e-05) -> _V: 'The gradient of `pd_op.fast_ln`.'
@_op
def fast_rms_norm(x, scale, epsilon=1e-05) -> _V: '`rms_norm` over the last axis, in the dtype of the scale.'
@_op
def fast_rms_norm_grad(x, scale, invvar=None, y_grad=..., epsilon=1e-05) -> _V: 'The gradient of `pd_op.fast_rms_norm`.'
@_op
def fc(input, w, bias=None, in_num_col_dims=1, activation_type='', padding_weights=False) -> _V: 'input @ w + bias, with rows along the first axes. A padded w has 4 more rows and columns.'
@_op
def feed(name, col=None) -> _V: "An input of a program that was translated from Paddle's older format."
@_op
def fetch(x, name, col=0) -> _V: 'An output: the data that its operand holds at this point.'
@_op
def fft_c2c(x, axes, normalization, forward) -> _V: 'The Fourier transform of complex numbers along some axes, or its inverse.'
@_op
def fft_c2c_grad(out_grad, axes, normalization, forward) -> _V: 'The gradient of `pd_op.fft_c2c`.'
@_op
def fft_c2r(x, axes, normalization, forward, last_dim_size=0) -> _V: 'The real transform of a Hermitian spectrum, from the first half of the last of the axes.'
@_op
def fft_c2r_grad(out_grad, axes, normalization, forward, last_dim_size=0) -> _V: 'The gradient of `pd_op.fft_c2r`.'
@_op
def fft_r2c(x, axes, normalization, forward, onesided) -> _V: 'The transform of real numbers. With `onesided`, n // 2 + 1 points of the last of the axes.'
@_op
def fft_r2c_grad(x, out_grad, axes, normalization, forward, onesided) -> _V: 'The gradient of `pd_op.fft_r2c`.'
@_op
def fill(x, value=0) -> _V: '`x` with every element replaced.'
@_op
def fill_(x, value=0) -> _V: '`pd_op.fill`, in place.'
@_op
def fill_diagonal(x, value=0.0, offset=0, wrap=False) -> _V: 'x, with one value on the main diagonal, shifted by `offset` along the last axis.'
@_op
def fill_diagonal_(x, value=0.0, offset=0, wrap=False) -> _V: '`pd_op.fill_diagonal`, in place.'
@_op
def fill_diagonal_grad(out_grad, value=0.0, offset=0, wrap=False) -> _V: 'The gradient of `pd_op.fill_diagonal`.'
@_op
def fill_diagonal_tensor(x, y, offset=0, dim1=0, dim2=1) -> _V: 'x, with y in the place of what `diagonal` would read. For a matrix, y may be one row.'
@_op
def fill_diagonal_tensor_(x, y, offset=0, dim1=0, dim2=1) -> _V: '`pd_op.fill_diagonal_tensor`, in place.'
@_op
def fill_diagonal_tensor_grad(out_grad, offset=0, dim1=0, dim2=1) -> _V: 'The gradient of `pd_op.fill_diagonal_tensor`.'
@_op
def flash_attn(q, k, v, fixed_seed_offset=None, attn_mask=None, dropout=0.0, causal=False, return_softmax=False, is_test=False, rng_name='') -> _V: 'Attention over [batch, position, head, feature]. The mask is added to the scores.'
@_op
def flash_attn_grad(q, k, v, out, softmax_lse, seed_offset, attn_mask=None, out_grad=..., dropout=0.0, causal=False) -> _V: 'The gradient of `pd_op.flash_attn`.'
@_op
def flash_attn_qkvpacked(qkv, fixed_seed_offset=None, attn_mask=None, dropout=0.0, causal=False, return_softmax=False, is_test=False, rng_name='') -> _V: '`flash_attn`, where axis 2 stacks groups of query heads, then the keys and the values.'
@_op
def flash_attn_qkvpacked_grad(qkv, out, softmax_lse, seed_offset, attn_mask=None, out_grad=..., dropout=0.0, causal=False) -> _V: 'The gradient of `pd_op.flash_attn_qkvpacked`.'
@_op
def flash_attn_unpadded(q, k, v, cu_seqlens_q, cu_seqlens_k, fixed_seed_offset=None, attn_mask=None, max_seqlen_q=..., max_seqlen_k=..., scale=..., dropout=0.0, causal=False, return_softmax=False, is_test=False, rng_name='') -> _V: 'Attention within sequences that lie end to end in [position, head, feature].'
@_op
def flash_attn_unpadded_grad(q, k, v, cu_seqlens_q, cu_seqlens_k, out, softmax_lse, seed_offset, attn_mask=None, out_grad=..., max_seqlen_q=..., max_seqlen_k=..., scale=..., dropout=0.0, causal=False) -> _V: 'The gradient of `pd_op.flash_attn_unpadded`.'
@_op
def flash_attn_v3(q, k, v, q_v_=None, q_descale_=None, k_descale_=None, v_descale_=None, softmax_scale=..., is_causal=False, window_size_left=-1, window_size_right=-1, softcap=0.0, num_splits=1, manual_set_pack_gqa=False, pack_gqa__=False, sm_margin=0) -> _V: 'Attention over [batch, position, head, feature], and the logsumexp of each row of scores.'
@_op
def flash_attn_v3_grad(q, k, v, out=None, softmax_lse=None, out_grad=..., softmax_scale=..., is_causal=False, window_size_left=-1, window_size_right=-1, softcap=0.0, sm_margin=0) -> _V: 'The gradient of `pd_op.flash_attn_v3`.'
@_op
def flash_attn_v3_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_q=None, seqused_k=None, qv=None, q_descale=None, k_descale=None, v_descale=None, max_seqlen_q=..., max_seqlen_k=..., softmax_scale=..., causal=False, window_size_left=-1, window_size_right=-1, softcap=0.0, num_splits=1, manual_set_pack_gqa=False, pack_gqa=False, sm_margin=0) -> _V: '`flash_attn_v3` within sequences that lie end to end, and of which a part may be in use.'
@_op
def flash_attn_v3_varlen_grad(q, k, v, out=None, softmax_lse=None, cu_seqlens_q=..., cu_seqlens_k=..., seqused_q=None, seqused_k=None, out_grad=..., max_seqlen_q=..., max_seqlen_k=..., softmax_scale=..., causal=False, window_size_left=-1, window_size_right=-1, softcap=0.0, sm_margin=0) -> _V: 'The gradient of `pd_op.flash_attn_v3_varlen`.'
@_op
def flash_attn_varlen_qkvpacked(qkv, cu_seqlens_q, cu_seqlens_k, fixed_seed_offset=None, attn_mask=None, max_seqlen_q=..., max_seqlen_k=..., scale=..., dropout=0.0, causal=False, return_softmax=False, is_test=False, rng_name='', varlen_padded=True) -> _V: '`flash_attn_unpadded` of operands that axis 1 stacks, whose sequences may be padded alike.'
@_op
def flash_attn_varlen_qkvpacked_grad(qkv, cu_seqlens_q, cu_seqlens_k, out, softmax_lse, seed_offset, attn_mask=None, out_grad=..., max_seqlen_q=..., max_seqlen_k=..., scale=..., dropout=0.0, causal=False, varlen_padded=True) -> _V: 'The gradient of `pd_op.flash_attn_varlen_qkvpacked`.'
@_op
def flashmask_attention(q, k, v, startend_row_indices, fixed_seed_offset=None, dropout=0.0, causal=False, return_softmax=False, is_test=False, rng_name='') -> _V: '`flash_attn`, where each key lists the ranges of queries that it is hidden from.'
@_op
def flashmask_attention_grad(q, k, v, startend_row_indices, out, softmax_lse, seed_offset, out_grad, dropout=0.0, causal=False) -> _V: 'The gradient of `pd_op.flashmask_attention`.'
@_op
def flashmask_attention_v2(q, k, v, startend_row_indices, block_mask=None, softmax_scale=..., is_causal=False) -> _V: '`flashmask_attention`, where a 0 in `block_mask` also hides 128 keys from 128 queries.'
@_op
def flashmask_attention_v2_grad(q, k, v, out=None, softmax_lse=None, startend_row_indices=..., block_mask=None, out_grad=..., softmax_scale=..., is_causal=False) -> _V: 'The gradient of `pd_op.flashmask_attention_v2`.'
@_op
def flatten(x, start_axis=1, stop_axis=1) -> _V: 'Merge a run of axes.'
@_op
def flatten_(x, start_axis=1, stop_axis=1) -> _V: '`pd_op.flatten`, in place.'
@_op
def flatten_grad(x, out_grad) -> _V: 'The gradient of `pd_op.flatten`.'
@_op
def flip(x, axis) -> _V: 'Reverse the order along some axes.'
@_op
def floor(x) -> _V: ...
@_op
def floor_(x) -> _V: '`pd_op.floor`, in place.'
@_op
def floor_divide(x, y) -> _V: 'x / y, rounded down.'
@_op
def floor_divide_(x, y) -> _V: '`pd_op.floor_divide`, in place.'
@_op
def floor_grad(out_grad) -> _V: 'The gradient of `pd_op.floor`.'
@_op
def fmax(x, y) -> _V: ...
@_op
def fmax_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.fmax`.'
@_op
def fmin(x, y) -> _V: ...
@_op
def fmin_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.fmin`.'
@_op
def fold(x, output_sizes, kernel_sizes, strides, paddings, dilations) -> _V: 'The image that is the sum of some windows: the adjoint of `unfold`.'
@_op
def fold_grad(x, out_grad, output_sizes, kernel_sizes, strides, paddings, dilations) -> _V: 'The gradient of `pd_op.fold`.'
@_op
def fractional_max_pool2d(x, output_size, kernel_size=(0, 0), random_u=0.0, return_mask=True) -> _V: 'Maxima of uneven windows of an image, and their positions. A `random_u` of 0 is drawn.'
@_op
def fractional_max_pool2d_grad(x, mask, out_grad, output_size, kernel_size=(0, 0), random_u=0.0, return_mask=True) -> _V: 'The gradient of `pd_op.fractional_max_pool2d`.'
@_op
def fractional_max_pool3d(x, output_size, kernel_size=(0, 0, 0), random_u=0.0, return_mask=True) -> _V: 'Maxima of uneven windows of a volume, and their positions. A `random_u` of 0 is drawn.'
@_op
def fractional_max_pool3d_grad(x, mask, out_grad, output_size, kernel_size=(0, 0, 0), random_u=0.0, return_mask=True) -> _V: 'The gradient of `pd_op.fractional_max_pool3d`.'
@_op
def frame(x, frame_length, hop_length, axis=-1) -> _V: 'The frames of a signal: [..., frame_length, frames], or [frames, frame_length, ...].'
@_op
def frame_grad(x, out_grad, frame_length, hop_length, axis=-1) -> _V: 'The gradient of `pd_op.frame`.'
@_op
def frobenius_norm(x, axis, keep_dim=False, reduce_all=False) -> _V: 'The root of the sum of squares along some axes. Its slope at 0 is 0.'
@_op
def frobenius_norm_grad(x, out=None, out_grad=..., axis=..., keep_dim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.frobenius_norm`.'
@_op
def full(shape, value, dtype='float32', place=...) -> _V: 'A tensor with one value throughout.'
@_op
def full_(output, shape, value, dtype='float32', place=...) -> _V: 'Overwrite a tensor with `full`.'
@_op
def full_batch_size_like(input, shape, dtype, value, input_dim_idx, output_dim_idx, place=...) -> _V: '`full`, with one size taken from another tensor.'
@_op
def full_int_array(value, dtype='int64', place=...) -> _V: 'A list of integers.'
@_op
def full_like(x, value, dtype='Undefined', place=...) -> _V: 'A tensor of the shape of `x`, with one value throughout.'
@_op
def full_with_tensor(value, shape, dtype='float32') -> _V: '`full`, with the value and the shape as operands.'
@_op
def fused_bias_act(x, bias=None, dequant_scales=None, shift=None, smooth=None, act_method='gelu', compute_dtype='default', quant_scale=-1.0, quant_round_type=1, quant_max_bound=127.0, quant_min_bound=-127.0) -> _V: 'The activation of x + bias. A gated one is that of the first half, times the second half.'
@_op
def fused_bias_dropout_residual_layer_norm(x, residual, bias=None, ln_scale=None, ln_bias=None, dropout_rate=0.5, is_test=False, dropout_fix_seed=True, dropout_seed=1, dropout_implementation='downgrade_in_infer', ln_epsilon=1e-05) -> _V: 'The layer norm of dropout(x + bias) + residual, over the last axis.'
@_op
def fused_bias_dropout_residual_layer_norm_grad(x, residual, bias=None, ln_scale=None, ln_bias=None, ln_mean=..., ln_variance=..., bias_dropout_residual_out=..., dropout_mask_out=..., y_grad=..., dropout_rate=0.5, is_test=False, dropout_fix_seed=True, dropout_seed=1, dropout_implementation='downgrade_in_infer', ln_epsilon=1e-05) -> _V: 'The gradient of `pd_op.fused_bias_dropout_residual_layer_norm`.'
@_op
def fused_bias_residual_layernorm(x, bias=None, residual=None, norm_weight=None, norm_bias=None, epsilon=1e-05, residual_alpha=1.0, begin_norm_axis=1, quant_scale=-1.0, quant_round_type=0, quant_max_bound=0.0, quant_min_bound=0.0) -> _V: 'The layer norm of x + alpha * residual + bias; or just that sum, with no norm parameters.'
@_op
def fused_conv2d_add_act(input, filter, bias=None, residual_data=None, strides=(1, 1), paddings=(0, 0), padding_algorithm='EXPLICIT', dilations=(1, 1), groups=1, data_format='NCHW', activation='relu', split_channels=(), exhaustive_search=False, workspace_size_MB=512, fuse_alpha=0.0) -> _V: 'The activation of a convolution plus a bias and a residual; and that split by channels.'
@_op
def fused_dot_product_attention(q, k, v, bias=None, cu_seqlen_q=None, cu_seqlen_kv=None, scaling_factor=..., dropout_probability=0.0, is_training=False, mask_type_str='none', bias_type_str='none') -> _V: "Attention over [batch, position, head, feature]. `softmax_out` is each row's logsumexp."
@_op
def fused_dot_product_attention_grad(q, k, v, bias=None, cu_seqlen_q=None, cu_seqlen_kv=None, out=..., softmax_out=..., rng_state=..., out_grad=..., scaling_factor=..., dropout_probability=0.0, mask_type_str='none', bias_type_str='none') -> _V: 'The gradient of `pd_op.fused_dot_product_attention`.'
@_op
def fused_dropout_add(x, y, seed_tensor=None, p=0.5, is_test=False, mode='downgrade_in_infer', seed=0, fix_seed=False) -> _V: 'dropout(x) + y.'
@_op
def fused_dropout_add_grad(seed_offset, out_grad, p=0.5, is_test=False, mode='downgrade_in_infer', fix_seed=False) -> _V: 'The gradient of `pd_op.fused_dropout_add`.'
@_op
def fused_elementwise_add(x, y, axis=-1, fuse_activation='', fuse_alpha=0.0, fuse_beta=0.0, fused_output_scale=1.0, fused_unsqueeze2_axes=(), scale_x=1.0, scale_y=1.0, scale_out=1.0) -> _V: "x + y, then oneDNN's activation, a scale and new axes."
@_op
def fused_elementwise_div(x, y, axis=-1, fuse_activation='', fuse_alpha=0.0, fuse_beta=0.0, fused_output_scale=1.0, fused_unsqueeze2_axes=(), scale_x=1.0, scale_y=1.0, scale_out=1.0) -> _V: "x / y, then oneDNN's activation, a scale and new axes."
@_op
def fused_elementwise_mul(x, y, axis=-1, fuse_activation='', fuse_alpha=0.0, fuse_beta=0.0, fused_output_scale=1.0, fused_unsqueeze2_axes=(), scale_x=1.0, scale_y=1.0, scale_out=1.0) -> _V: "x * y, then oneDNN's activation, a scale and new axes."
@_op
def fused_elementwise_sub(x, y, axis=-1, fuse_activation='', fuse_alpha=0.0, fuse_beta=0.0, fused_output_scale=1.0, fused_unsqueeze2_axes=(), scale_x=1.0, scale_y=1.0, scale_out=1.0) -> _V: "x - y, then oneDNN's activation, a scale and new axes."
@_op
def fused_embedding_eltwise_layernorm(ids, embs, bias, scale, epsilon=1e-05) -> _V: 'The layer norm of the sum of several embeddings. The ids are [batch, length], or [.., 1].'
@_op
def fused_fc_elementwise_layernorm(x, w, y, bias0=None, scale=None, bias1=None, x_num_col_dims=1, activation_type='', epsilon=1e-05, begin_norm_axis=1) -> _V: 'The layer norm of fc(x, w, bias0) + y.'
@_op
def fused_gemm_epilogue(x, y, bias, trans_x=False, trans_y=False, activation='none') -> _V: 'The activation of x @ y + bias. The GELU of cuBLASLt is the approximation by tanh.'
@_op
def fused_gemm_epilogue_grad(x, y, reserve_space=None, out_grad=..., trans_x=False, trans_y=False, activation_grad='none') -> _V: 'The gradient of `pd_op.fused_gemm_epilogue`.'
@_op
def fused_linear_param_grad_add(x, dout, dweight=None, dbias=None, multi_precision=True, has_bias=True) -> _V: "The gradients of a linear layer's parameters, added to earlier ones. It overwrites `dweight`."
@_op
def fused_partial_rope(x, cos, sin) -> _V: 'Turn neighbouring pairs of the last features of [batch, position, head, feature].'
@_op
def fused_partial_rope_grad(cos, sin, out_grad) -> _V: 'The gradient of `pd_op.fused_partial_rope`.'
@_op
def fused_rms_norm_ext(x, scale, epsilon=1e-05) -> _V: '`fast_rms_norm`, with the statistics of all rows along one axis.'
@_op
def fused_rms_norm_ext_grad(x, scale, invvar=None, y_grad=..., epsilon=1e-05) -> _V: 'The gradient of `pd_op.fused_rms_norm_ext`.'
@_op
def fused_rms_norm_quant(x, bias=None, residual=None, norm_weight=..., norm_bias=None, epsilon=1e-05, begin_norm_axis=1, quant_scale=-1.0, quant_round_type=0, quant_max_bound=0.0, quant_min_bound=0.0) -> _V: 'The RMS norm of x + residual + bias, plus `norm_bias`.'
@_op
def fused_rms_norm_quant_grad(x, bias=None, residual=None, norm_weight=..., norm_bias=None, inv_var=None, out_grad=..., epsilon=1e-05, begin_norm_axis=1, quant_scale=-1.0) -> _V: 'The gradient of `pd_op.fused_rms_norm_quant`.'
@_op
def fused_rotary_position_embedding(q, k=None, v=None, sin=None, cos=None, position_ids=None, use_neox_rotary_style=True, time_major=False, rotary_emb_base=10000.0) -> _V: "Turn pairs of features by their position's angles. The neox style pairs neighbours."
@_op
def fused_rotary_position_embedding_grad(sin=None, cos=None, position_ids=None, out_q_grad=..., out_k_grad=None, out_v_grad=None, use_neox_rotary_style=True, time_major=False, rotary_emb_base=10000.0) -> _V: 'The gradient of `pd_op.fused_rotary_position_embedding`.'
@_op
def fused_softmax_mask(x, mask) -> _V: 'softmax(x + mask) along the last axis.'
@_op
def fused_softmax_mask_grad(out, out_grad) -> _V: 'The gradient of `pd_op.fused_softmax_mask`.'
@_op
def fused_softmax_mask_upper_triangle(x) -> _V: 'The softmax of each row of matrices, over the elements up to the diagonal.'
@_op
def fused_softmax_mask_upper_triangle_grad(out, out_grad) -> _V: 'The gradient of `pd_op.fused_softmax_mask_upper_triangle`.'
@_op
def fusion_transpose_flatten_concat(x, trans_axis, flatten_axis, concat_axis=1) -> _V: 'Transpose each tensor, make it a matrix with rows up to `flatten_axis`, and join them.'
@_op
def gammaincc(x, y) -> _V: 'The regularized upper incomplete gamma function: the mass above y, for the shape x.'
@_op
def gammaincc_(x, y) -> _V: '`pd_op.gammaincc`, in place.'
@_op
def gammaincc_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.gammaincc`.'
@_op
def gammaln(x) -> _V: 'The logarithm of the absolute value of the gamma function.'
@_op
def gammaln_(x) -> _V: '`pd_op.gammaln`, in place.'
@_op
def gammaln_grad(x, out_grad) -> _V: 'The gradient of `pd_op.gammaln`.'
@_op
def gather(x, index, axis=0) -> _V: 'The slices of x at some indices along an axis. An index of rank 0 drops the axis.'
@_op
def gather_double_grad(index, grad_x_grad=None, axis=...) -> _V: 'The gradient of `pd_op.gather_grad`.'
@_op
def gather_grad(x, index, out_grad, axis) -> _V: 'The gradient of `pd_op.gather`.'
@_op
def gather_nd(x, index) -> _V: 'The slices of x whose first coordinates are the rows of `index`.'
@_op
def gather_nd_double_grad(grad_out, index, grad_x_grad=None) -> _V: 'The gradient of `pd_op.gather_nd_grad`.'
@_op
def gather_nd_grad(x, index, out_grad) -> _V: 'The gradient of `pd_op.gather_nd`.'
@_op
def gather_tree(ids, parents) -> _V: 'The whole sequence of each beam, traced back from its end. Both are [time, batch, beams].'
@_op
def gaussian(shape, mean=0.0, std=1.0, seed=0, dtype='float32', place=...) -> _V: 'Numbers drawn from a normal distribution.'
@_op
def gaussian_inplace(x, mean=0.0, std=1.0, seed=0) -> _V: '`gaussian`, in the type of x. The two parts of a complex number share the variance.'
@_op
def gaussian_inplace_(x, mean=0.0, std=1.0, seed=0) -> _V: '`pd_op.gaussian_inplace`, in place.'
@_op
def gaussian_inplace_grad(out_grad, mean=0.0, std=1.0, seed=0) -> _V: 'The gradient of `pd_op.gaussian_inplace`.'
@_op
def gelu(x, approximate=False) -> _V: 'x times the normal distribution function at x, or its approximation by tanh.'
@_op
def gelu_grad(x, out_grad, approximate=False) -> _V: 'The gradient of `pd_op.gelu`.'
@_op
def gemm_epilogue(input, w, bias=None, in_num_col_dims=1, activation_type='', padding_weights=False) -> _V: '`fc` for a GPU, whose bias may also be as large as the result.'
@_op
def generate_proposals(scores, bbox_deltas, im_shape, anchors, variances, pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset=True) -> _V: 'The best anchors of each image, moved by their deltas, clipped and suppressed.'
@_op
def greater_equal(x, y) -> _V: ...
@_op
def greater_equal_(x, y) -> _V: '`pd_op.greater_equal`, in place.'
@_op
def greater_than(x, y) -> _V: ...
@_op
def greater_than_(x, y) -> _V: '`pd_op.greater_than`, in place.'
@_op
def grid_sample(x, grid, mode='bilinear', padding_mode='zeros', align_corners=True) -> _V: 'x at the points in the last axis of `grid`.'
@_op
def grid_sample_grad(x, grid, out_grad, mode='bilinear', padding_mode='zeros', align_corners=True) -> _V: 'The gradient of `pd_op.grid_sample`.'
@_op
def group_norm(x, scale=None, bias=None, epsilon=1e-05, groups=..., data_format='NCHW') -> _V: 'Normalize each group of channels of each sample.'
@_op
def group_norm_grad(x, scale=None, bias=None, out=None, mean=None, variance=None, out_grad=..., epsilon=1e-05, groups=..., data_format='NCHW') -> _V: 'The gradient of `pd_op.group_norm`.'
@_op
def gumbel_softmax(x, temperature=1.0, hard=False, axis=-1) -> _V: 'The softmax of x plus Gumbel noise, over the temperature. With `hard`, its one-hot maximum.'
@_op
def gumbel_softmax_grad(out, out_grad, axis=-1) -> _V: 'The gradient of `pd_op.gumbel_softmax`.'
@_op
def hardshrink(x, threshold=0.5) -> _V: "x, or 0 where |x| is below the threshold. At the threshold Paddle's kernel gives x."
@_op
def hardshrink_grad(x, out_grad, threshold=0.5) -> _V: 'The gradient of `pd_op.hardshrink`.'
@_op
def hardsigmoid(x, slope=0.2, offset=0.5) -> _V: 'slope * x + offset, held between 0 and 1.'
@_op
def hardsigmoid_grad(out, out_grad, slope=0.2, offset=0.5) -> _V: 'The gradient of `pd_op.hardsigmoid`.'
@_op
def hardswish(x) -> _V: 'x * relu6(x + 3) / 6.'
@_op
def hardswish_grad(x, out_grad) -> _V: 'The gradient of `pd_op.hardswish`.'
@_op
def hardtanh(x, t_min=0.0, t_max=24.0) -> _V: 'x, held between two bounds.'
@_op
def hardtanh_(x, t_min=0.0, t_max=24.0) -> _V: '`pd_op.hardtanh`, in place.'
@_op
def hardtanh_grad(x, out_grad, t_min=0.0, t_max=24.0) -> _V: 'The gradient of `pd_op.hardtanh`.'
@_op
def heaviside(x, y) -> _V: '0 where x is negative, 1 where it is positive, and y where it is 0.'
@_op
def heaviside_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.heaviside`.'
@_op
def histogram(input, weight=None, bins=100, min=0.0, max=0.0, density=False) -> _V: 'Counts in equal bins from min to max. If those are equal, the bins span the input.'
@_op
def hsigmoid_loss(x, label, w, bias=None, path=None, code=None, num_classes=..., is_sparse=False) -> _V: "The sum of the logistic losses on the way to each label's leaf, in a complete or given tree."
@_op
def hsigmoid_loss_grad(x, w, label, path=None, code=None, bias=None, pre_out=..., out_grad=..., num_classes=..., is_sparse=False) -> _V: 'The gradient of `pd_op.hsigmoid_loss`.'
@_op
def huber_loss(input, label, delta) -> _V: 'Half the square of label - input, continued in a straight line beyond `delta`.'
@_op
def huber_loss_grad(residual, out_grad, delta) -> _V: 'The gradient of `pd_op.huber_loss`.'
@_op
def i0(x) -> _V: 'The modified Bessel function of the first kind, of order 0.'
@_op
def i0_(x) -> _V: '`pd_op.i0`, in place.'
@_op
def i0_grad(x, out_grad) -> _V: 'The gradient of `pd_op.i0`.'
@_op
def i0e(x) -> _V: 'exp(-|x|) i0(x), which does not overflow.'
@_op
def i0e_grad(x, out, out_grad) -> _V: 'The gradient of `pd_op.i0e`.'
@_op
def i1(x) -> _V: 'The modified Bessel function of the first kind, of order 1.'
@_op
def i1_grad(x, out, out_grad) -> _V: 'The gradient of `pd_op.i1`.'
@_op
def i1e(x) -> _V: 'exp(-|x|) i1(x), which does not overflow.'
@_op
def i1e_grad(x, out, out_grad) -> _V: 'The gradient of `pd_op.i1e`.'
@_op
def identity_loss(x, reduction=1) -> _V: 'The sum of x, its mean or x itself, for the reductions 0, 1 and 2.'
@_op
def identity_loss_(x, reduction=1) -> _V: '`pd_op.identity_loss`, in place.'
@_op
def identity_loss_grad(x, out_grad, reduction=1) -> _V: 'The gradient of `pd_op.identity_loss`.'
@_op
def imag(x) -> _V: 'The imaginary part.'
@_op
def imag_grad(out_grad) -> _V: 'The gradient of `pd_op.imag`.'
@_op
def increment(x, value=1.0) -> _V: 'x + value.'
@_op
def increment_(x, value=1.0) -> _V: '`pd_op.increment`, in place.'
@_op
def index_add(x, index, add_value, axis=0) -> _V: 'x, with slices added to it at some indices along an axis.'
@_op
def index_add_(x, index, add_value, axis=0) -> _V: '`pd_op.index_add`, in place.'
@_op
def index_add_double_grad(index, grad_out, grad_x_grad=None, grad_add_value_grad=None, axis=0) -> _V: 'The gradient of `pd_op.index_add_grad`.'
@_op
def index_add_grad(index, add_value, out_grad, axis=0) -> _V: 'The gradient of `pd_op.index_add`.'
@_op
def index_elementwise_get(x, index, input_dims, input_strides, index_dims, index_stride, slice_offset=0, accumulate=True, is_combined=False) -> _V: 'x[index], by strides. The gradients of duplicates add up, whatever `accumulate` says.'
@_op
def index_elementwise_get_grad(x, index, out_grad, input_dims, input_strides, index_dims, index_stride, slice_offset=0, accumulate=True, is_combined=False) -> _V: 'The gradient of `pd_op.index_elementwise_get`.'
@_op
def index_elementwise_put(x, index, value=0, input_dims=..., input_strides=..., index_dims=..., index_strides=..., slice_offset=...) -> _V: 'x, after x[index] = a number, by strides.'
@_op
def index_elementwise_put_(x, index, value=0, input_dims=..., input_strides=..., index_dims=..., index_strides=..., slice_offset=...) -> _V: '`pd_op.index_elementwise_put`, in place.'
@_op
def index_elementwise_put_double_grad(index, grad_x_grad=None, input_dims=..., input_strides=..., index_dims=..., index_strides=..., slice_offset=...) -> _V: 'The gradient of `pd_op.index_elementwise_put_grad`.'
@_op
def index_elementwise_put_grad(x, index, out_grad, input_dims, input_strides, index_dims, index_strides, slice_offset) -> _V: 'The gradient of `pd_op.index_elementwise_put`.'
@_op
def index_elementwise_put_with_tensor(x, index, value, input_dims, input_strides, index_dims, index_strides, slice_offset) -> _V: 'x, after x[index] = value, by strides. Of duplicate assignments the last wins.'
@_op
def index_elementwise_put_with_tensor_(x, index, value, input_dims, input_strides, index_dims, index_strides, slice_offset) -> _V: '`pd_op.index_elementwise_put_with_tensor`, in place.'
@_op
def index_elementwise_put_with_tensor_double_grad(grad_out, value, index, grad_x_grad=None, grad_value_grad=None, input_dims=..., input_strides=..., index_dims=..., index_strides=..., slice_offset=...) -> _V: 'The gradient of `pd_op.index_elementwise_put_with_tensor_grad`.'
@_op
def index_elementwise_put_with_tensor_grad(x, index, value, out_grad, input_dims, input_strides, index_dims, index_strides, slice_offset) -> _V: 'The gradient of `pd_op.index_elementwise_put_with_tensor`.'
@_op
def index_fill(x, index, value, axis) -> _V: 'x, with one value in the slices at some indices along an axis.'
@_op
def index_fill_(x, index, value, axis) -> _V: '`pd_op.index_fill`, in place.'
@_op
def index_put(x, indices, value, accumulate=False) -> _V: 'x, after x[indices] = value, or after adding the value there. An index may be a mask.'
@_op
def index_put_(x, indices, value, accumulate=False) -> _V: '`pd_op.index_put`, in place.'
@_op
def index_put_double_grad(x, indices, value, grad_x_grad=None, grad_value_grad=None, accumulate=False) -> _V: 'The gradient of `pd_op.index_put_grad`.'
@_op
def index_put_grad(x, indices, value, out_grad, accumulate=False) -> _V: 'The gradient of `pd_op.index_put`.'
@_op
def index_sample(x, index) -> _V: 'out[i, j] = x[i, index[i, j]].'
@_op
def index_sample_grad(x, index, out_grad) -> _V: 'The gradient of `pd_op.index_sample`.'
@_op
def index_select(x, index, axis=0) -> _V: '`gather`, with the axis as an attribute.'
@_op
def index_select_double_grad(index, grad_x_grad=None, axis=0) -> _V: 'The gradient of `pd_op.index_select_grad`.'
@_op
def index_select_grad(x, index, out_grad, axis=0) -> _V: 'The gradient of `pd_op.index_select`.'
@_op
def instance_norm(x, scale=None, bias=None, epsilon=1e-05) -> _V: 'Normalize each channel of each sample. `saved_variance` is 1 / the deviation.'
@_op
def instance_norm_double_grad(x, scale=None, saved_mean=None, saved_variance=None, grad_out=..., grad_x_grad=None, grad_scale_grad=None, grad_bias_grad=None, epsilon=1e-05) -> _V: 'The gradient of `pd_op.instance_norm_grad`.'
@_op
def instance_norm_grad(x, scale=None, bias=None, saved_mean=None, saved_variance=None, out_grad=..., epsilon=1e-05) -> _V: 'The gradient of `pd_op.instance_norm`.'
@_op
def int_bincount(x, low, high, dtype) -> _V: 'How often each integer from `low` up to `high` occurs in x. Others are ignored.'
@_op
def interp_antialias(x, out_size=None, size_tensor=None, scale_tensor=None, data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='bilinear', align_corners=True, align_mode=1) -> _V: 'Resize an image. Where it shrinks, each element averages all those that it stands for.'
@_op
def interp_antialias_grad(x, out_size=None, size_tensor=None, scale_tensor=None, output_grad=..., data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='bilinear', align_corners=True, align_mode=1) -> _V: 'The gradient of `pd_op.interp_antialias`.'
@_op
def inverse(x) -> _V: 'The inverse of each matrix.'
@_op
def inverse_grad(out, out_grad) -> _V: 'The gradient of `pd_op.inverse`.'
@_op
def is_empty(x) -> _V: 'Does x have no elements?'
@_op
def isclose(x, y, rtol=1e-05, atol=1e-08, equal_nan=False) -> _V: 'Is |x - y| at most atol + rtol * |y|?'
@_op
def isfinite(x) -> _V: ...
@_op
def isinf(x) -> _V: ...
@_op
def isnan(x) -> _V: ...
@_op
def kldiv_loss(x, label, reduction='mean', log_target=False) -> _V: 'label * (log(label) - x), and 0 where the label is not positive.'
@_op
def kldiv_loss_grad(x, label, out_grad, reduction='mean', log_target=False) -> _V: 'The gradient of `pd_op.kldiv_loss`.'
@_op
def kron(x, y) -> _V: 'The Kronecker product: a copy of y for each element of x, times that element.'
@_op
def kron_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.kron`.'
@_op
def kthvalue(x, k=1, axis=-1, keepdim=False) -> _V: 'The k-th smallest element along an axis, counted from 1, and its index.'
@_op
def kthvalue_grad(x, indices, out_grad, k=1, axis=-1, keepdim=False) -> _V: 'The gradient of `pd_op.kthvalue`.'
@_op
def l1_norm(x) -> _V: 'The sum of all absolute values.'
@_op
def l1_norm_(x) -> _V: '`pd_op.l1_norm`, in place.'
@_op
def l1_norm_grad(x, out_grad) -> _V: 'The gradient of `pd_op.l1_norm`.'
@_op
def label_smooth(label, prior_dist=None, epsilon=0.0) -> _V: 'A mixture of the label and a prior over the last axis, which is uniform by default.'
@_op
def label_smooth_grad(out_grad, epsilon=0.0) -> _V: 'The gradient of `pd_op.label_smooth`.'
@_op
def lamb_(param, grad, learning_rate, moment1, moment2, beta1_pow, beta2_pow, master_param=None, skip_update=None, weight_decay=..., beta1=0.9, beta2=0.999, epsilon=1e-06, always_adapt=False, multi_precision=False) -> _V: "A step of LAMB. With weight decay or `always_adapt`, its length follows the parameter's."
@_op
def lars_momentum_(param, grad, velocity, learning_rate, master_param=None, mu=..., lars_coeff=0.001, lars_weight_decay=(0.0005,), epsilon=0.0, multi_precision=False, rescale_grad=1.0) -> _V: 'A step of LARS for each parameter. Without weight decay it is one of plain momentum.'
@_op
def layer_norm(x, scale=None, bias=None, epsilon=1e-05, begin_norm_axis=1) -> _V: 'Normalize over the axes from `begin_norm_axis` on.'
@_op
def layer_norm_grad(x, scale=None, bias=None, mean=None, variance=None, out_grad=..., epsilon=1e-05, begin_norm_axis=1) -> _V: 'The gradient of `pd_op.layer_norm`.'
@_op
def leaky_relu(x, negative_slope=0.02) -> _V: 'x, times a slope where it is negative.'
@_op
def leaky_relu_(x, negative_slope=0.02) -> _V: '`pd_op.leaky_relu`, in place.'
@_op
def leaky_relu_double_grad(x, grad_x_grad=None, negative_slope=0.02) -> _V: 'The gradient of `pd_op.leaky_relu_grad`.'
@_op
def leaky_relu_grad(x, out_grad, negative_slope=0.02) -> _V: 'The gradient of `pd_op.leaky_relu`.'
@_op
def legacy_matmul(x, y, transpose_x=False, transpose_y=False, alpha=1) -> _V: 'alpha * x @ y.'
@_op
def lerp(x, y, weight) -> _V: 'x + weight * (y - x), measured from the nearer end so that both ends are exact.'
@_op
def lerp_(x, y, weight) -> _V: '`pd_op.lerp`, in place.'
@_op
def lerp_grad(x, y, weight, out=None, out_grad=...) -> _V: 'The gradient of `pd_op.lerp`.'
@_op
def less_equal(x, y) -> _V: ...
@_op
def less_equal_(x, y) -> _V: '`pd_op.less_equal`, in place.'
@_op
def less_than(x, y) -> _V: ...
@_op
def less_than_(x, y) -> _V: '`pd_op.less_than`, in place.'
@_op
def lgamma(x) -> _V: 'Another name for `gammaln`.'
@_op
def lgamma_(x) -> _V: '`pd_op.lgamma`, in place.'
@_op
def lgamma_grad(x, out_grad) -> _V: 'The gradient of `pd_op.lgamma`.'
@_op
def linear(x, weight, bias=None) -> _V: 'x @ weight + bias. Paddle has it in eager mode only.'
@_op
def linear_interp(x, out_size=None, size_tensor=None, scale_tensor=None, data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='linear', align_corners=True, align_mode=1) -> _V: 'Resize the spatial axes by linear interpolation.'
@_op
def linear_interp_grad(x, out_size=None, size_tensor=None, scale_tensor=None, output_grad=..., data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='linear', align_corners=True, align_mode=1) -> _V: 'The gradient of `pd_op.linear_interp`.'
@_op
def linear_v2(input, weight, bias, transpose_weight=False) -> _V: 'input @ weight + bias.'
@_op
def linear_v2_grad(input, weight, bias, out_grad, transpose_weight=False) -> _V: 'The gradient of `pd_op.linear_v2`.'
@_op
def linspace(start, stop, number, dtype, place=...) -> _V: 'Evenly spaced numbers from `start` to `stop`. Integers round towards zero.'
@_op
def log(x) -> _V: ...
@_op
def log10(x) -> _V: ...
@_op
def log10_(x) -> _V: '`pd_op.log10`, in place.'
@_op
def log10_grad(x, out_grad) -> _V: 'The gradient of `pd_op.log10`.'
@_op
def log1p(x) -> _V: ...
@_op
def log1p_(x) -> _V: '`pd_op.log1p`, in place.'
@_op
def log1p_grad(x, out_grad) -> _V: 'The gradient of `pd_op.log1p`.'
@_op
def log2(x) -> _V: ...
@_op
def log2_(x) -> _V: '`pd_op.log2`, in place.'
@_op
def log2_grad(x, out_grad) -> _V: 'The gradient of `pd_op.log2`.'
@_op
def log_(x) -> _V: '`pd_op.log`, in place.'
@_op
def log_double_grad(x, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.log_grad`.'
@_op
def log_grad(x, out_grad) -> _V: 'The gradient of `pd_op.log`.'
@_op
def log_loss(input, label, epsilon) -> _V: 'Binary cross entropy of probabilities, with epsilon added inside each logarithm.'
@_op
def log_loss_grad(input, label, out_grad, epsilon) -> _V: 'The gradient of `pd_op.log_loss`.'
@_op
def log_softmax(x, axis=-1) -> _V: "log(softmax(x)), without Paddle's cut at -64."
@_op
def log_softmax_grad(out, out_grad, axis=-1) -> _V: 'The gradient of `pd_op.log_softmax`.'
@_op
def logcumsumexp(x, axis=-1, flatten=False, exclusive=False, reverse=False) -> _V: 'log(cumsum(exp(x))), without overflow. With `exclusive`, an element leaves itself out.'
@_op
def logcumsumexp_grad(x, out=None, out_grad=..., axis=-1, flatten=False, exclusive=False, reverse=False) -> _V: 'The gradient of `pd_op.logcumsumexp`.'
@_op
def logical_and(x, y) -> _V: ...
@_op
def logical_and_(x, y) -> _V: '`pd_op.logical_and`, in place.'
@_op
def logical_not(x) -> _V: ...
@_op
def logical_not_(x) -> _V: '`pd_op.logical_not`, in place.'
@_op
def logical_or(x, y) -> _V: ...
@_op
def logical_or_(x, y) -> _V: '`pd_op.logical_or`, in place.'
@_op
def logical_xor(x, y) -> _V: ...
@_op
def logical_xor_(x, y) -> _V: '`pd_op.logical_xor`, in place.'
@_op
def logit(x, eps=1e-06) -> _V: 'The inverse of `sigmoid`. Unless eps is 0, x is first held between eps and 1 - eps.'
@_op
def logit_(x, eps=1e-06) -> _V: '`pd_op.logit`, in place.'
@_op
def logit_grad(x, out_grad, eps=1e-06) -> _V: 'The gradient of `pd_op.logit`.'
@_op
def logsigmoid(x) -> _V: 'log(sigmoid(x)).'
@_op
def logsigmoid_grad(x, out_grad) -> _V: 'The gradient of `pd_op.logsigmoid`.'
@_op
def logspace(start, stop, num, base, dtype, place=...) -> _V: '`base` to evenly spaced powers from `start` to `stop`. All three are first cast to dtype.'
@_op
def logsumexp(x, axis=(), keepdim=False, reduce_all=False) -> _V: 'log(sum(exp(x))) along some axes, without overflow.'
@_op
def logsumexp_grad(x, out, out_grad, axis=(), keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.logsumexp`.'
@_op
def lp_pool2d(x, kernel_size, strides=(1, 1), paddings=(0, 0), ceil_mode=False, exclusive=True, data_format='NCHW', pooling_type='', global_pooling=False, adaptive=False, padding_algorithm='EXPLICIT', norm_type=0.0) -> _V: 'The p-th root of the sum of the p-th powers in each window. No absolute value is taken.'
@_op
def lp_pool2d_grad(x, out=None, out_grad=..., kernel_size=..., strides=(1, 1), paddings=(0, 0), ceil_mode=False, exclusive=True, data_format='NCHW', pooling_type='', global_pooling=False, adaptive=False, padding_algorithm='EXPLICIT', norm_type=0.0) -> _V: 'The gradient of `pd_op.lp_pool2d`.'
@_op
def lrn(x, n=5, k=2.0, alpha=0.0001, beta=0.75, data_format='AnyLayout') -> _V: 'x / mid_out ** beta, where mid_out is k + alpha * the sum of squares of n nearby channels.'
@_op
def lrn_grad(x, out=None, mid_out=None, out_grad=..., n=5, k=2.0, alpha=0.0001, beta=0.75, data_format='AnyLayout') -> _V: 'The gradient of `pd_op.lrn`.'
@_op
def lstsq(x, y, rcond=0.0, driver='gels') -> _V: 'The shortest solution that brings x @ solution nearest to y.'
@_op
def lu(x, pivot=True) -> _V: 'L and U in one matrix, the row swapped with each row, and the first zero pivot (0 if none).'
@_op
def lu_(x, pivot=True) -> _V: '`pd_op.lu`, in place.'
@_op
def lu_grad(x, out, pivots, out_grad, pivot=True) -> _V: 'The gradient of `pd_op.lu`.'
@_op
def lu_solve(b, lu, pivots, trans) -> _V: 'The solution of A @ out = b from the `lu` of A; or with A transposed, or also conjugated.'
@_op
def lu_solve_grad(b, lu, pivots, out=None, out_grad=..., trans=...) -> _V: 'The gradient of `pd_op.lu_solve`.'
@_op
def lu_unpack(x, y, unpack_ludata=True, unpack_pivots=True) -> _V: 'P, L and U, from the first two results of `lu`. Those that are not asked for are empty.'
@_op
def lu_unpack_grad(x, y, l, u, pmat, l_grad, u_grad, unpack_ludata=True, unpack_pivots=True) -> _V: 'The gradient of `pd_op.lu_unpack`.'
@_op
def margin_cross_entropy(logits, label, return_softmax=False, ring_id=0, rank=0, nranks=1, margin1=1.0, margin2=0.5, margin3=0.0, scale=64.0) -> _V: "The cross entropy of scaled cosines, where the label's cos(t) is cos(m1 t + m2) - m3."
@_op
def margin_cross_entropy_grad(logits, label, softmax=None, loss_grad=..., return_softmax=False, ring_id=0, rank=0, nranks=1, margin1=1.0, margin2=0.5, margin3=0.0, scale=64.0) -> _V: 'The gradient of `pd_op.margin_cross_entropy`.'
@_op
def masked_fill(x, mask, value) -> _V: 'x, with `value` where the mask holds.'
@_op
def masked_fill_(x, mask, value) -> _V: '`pd_op.masked_fill`, in place.'
@_op
def masked_fill_grad(x, mask, value, out_grad) -> _V: 'The gradient of `pd_op.masked_fill`.'
@_op
def masked_select(x, mask) -> _V: 'The elements of x where the mask holds, as a list. The two broadcast.'
@_op
def masked_select_double_grad(mask, grad_x_grad=None) -> _V: 'The gradient of `pd_op.masked_select_grad`.'
@_op
def masked_select_grad(x, mask, out_grad) -> _V: 'The gradient of `pd_op.masked_select`.'
@_op
def matmul(x, y, transpose_x=False, transpose_y=False) -> _V: 'The matrix product over the last two axes; the others broadcast.'
@_op
def matmul_double_grad(x, y, grad_out, grad_x_grad=None, grad_y_grad=None, transpose_x=False, transpose_y=False) -> _V: 'The gradient of `pd_op.matmul_grad`.'
@_op
def matmul_grad(x, y, out_grad, transpose_x=False, transpose_y=False) -> _V: 'The gradient of `pd_op.matmul`.'
@_op
def matmul_triple_grad(x, y, grad_out, grad_x_grad=None, grad_y_grad=None, x_grad_grad=None, y_grad_grad=None, grad_out_grad_grad=None, transpose_x=False, transpose_y=False) -> _V: 'The gradient of `pd_op.matmul_double_grad`.'
@_op
def matmul_with_flatten(x, y, x_num_col_dims=1, y_num_col_dims=1) -> _V: 'The product of two tensors that are read as matrices, whose rows are their first axes.'
@_op
def matmul_with_flatten_grad(x, y, out_grad, x_num_col_dims=1, y_num_col_dims=1) -> _V: 'The gradient of `pd_op.matmul_with_flatten`.'
@_op
def matrix_nms(bboxes, scores, score_threshold, nms_top_k, keep_top_k, post_threshold=0.0, use_gaussian=False, gaussian_sigma=2.0, background_label=0, normalized=True) -> _V: 'Rows (class, score, box), where each score decays by the overlap with better boxes.'
@_op
def matrix_power(x, n) -> _V: 'The product of n factors x, or of -n factors that are its inverse.'
@_op
def matrix_power_grad(x, out=None, out_grad=..., n=...) -> _V: 'The gradient of `pd_op.matrix_power`.'
@_op
def matrix_rank(x, tol, use_default_tol=True, hermitian=False) -> _V: 'The number of singular values above `tol`; by default, of those that rounding cannot make.'
@_op
def matrix_rank_atol_rtol(x, atol, rtol=None, hermitian=False) -> _V: 'The number of singular values above atol, and above rtol times the largest.'
@_op
def matrix_rank_tol(x, atol_tensor, use_default_tol=True, hermitian=False) -> _V: '`matrix_rank`, with tolerances that broadcast against the batch.'
@_op
def max(x, axis=(), keepdim=False) -> _V: 'The largest element along the listed axes, or else along all. Ties share the gradient.'
@_op
def max_grad(x, out, out_grad, axis, keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.max`.'
@_op
def max_pool2d_with_index(x, kernel_size, strides=(1, 1), paddings=(0, 0), global_pooling=False, adaptive=False, ceil_mode=False) -> _V: 'The maximum of each window of an image, and its position in the flattened channel.'
@_op
def max_pool2d_with_index_grad(x, mask, out_grad, kernel_size, strides=(1, 1), paddings=(0, 0), global_pooling=False, adaptive=False, ceil_mode=False) -> _V: 'The gradient of `pd_op.max_pool2d_with_index`.'
@_op
def max_pool3d_with_index(x, kernel_size, strides=(1, 1, 1), paddings=(0, 0, 0), global_pooling=False, adaptive=False, ceil_mode=False) -> _V: 'The maximum of each window of a volume, and its position in the flattened channel.'
@_op
def max_pool3d_with_index_grad(x, mask, out_grad, kernel_size, strides=(1, 1, 1), paddings=(0, 0, 0), global_pooling=False, adaptive=False, ceil_mode=False) -> _V: 'The gradient of `pd_op.max_pool3d_with_index`.'
@_op
def max_with_index(x, dim, keepdim=False, flatten=False) -> _V: 'The first largest element along an axis, and its index. It alone gets a gradient.'
@_op
def max_with_index_grad(x, values, indices, values_grad, dim, keepdim=False) -> _V: 'The gradient of `pd_op.max_with_index`.'
@_op
def maximum(x, y) -> _V: ...
@_op
def maximum_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.maximum`.'
@_op
def maxout(x, groups, axis=1) -> _V: 'The maximum of each run of `groups` channels. The first of equals gets the gradient.'
@_op
def maxout_grad(x, out=None, out_grad=..., groups=..., axis=1) -> _V: 'The gradient of `pd_op.maxout`.'
@_op
def mean(x, axis=(), keepdim=False) -> _V: 'The mean along some axes, or along all if none is listed.'
@_op
def mean_all(x) -> _V: 'The mean of all elements.'
@_op
def mean_all_grad(x, out_grad) -> _V: 'The gradient of `pd_op.mean_all`.'
@_op
def mean_double_grad(grad_x_grad=None, axis=..., keepdim=False) -> _V: 'The gradient of `pd_op.mean_grad`.'
@_op
def mean_grad(x, out_grad, axis, keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.mean`.'
@_op
def median(x, axis=(), keepdim=True, mode='avg') -> _V: 'The mean or the lower of the two middle elements along some axes, and their indices.'
@_op
def median_grad(x, out, medians, out_grad, axis=(), keepdim=True, mode='avg') -> _V: 'The gradient of `pd_op.median`.'
@_op
def memcpy(x, dst_place_type=None) -> _V: 'A copy between devices.'
@_op
def memcpy_d2h(x, dst_place_type=None) -> _V: 'A copy between devices.'
@_op
def memcpy_h2d(x, dst_place_type=None) -> _V: 'A copy between devices.'
@_op
def memory_efficient_attention(query, key, value, bias=None, cu_seqlens_q=None, cu_seqlens_k=None, causal_diagonal=None, seqlen_k=None, max_seqlen_q=..., max_seqlen_k=..., causal=False, dropout_p=0.0, scale=-1.0, is_test=False) -> _V: 'Attention over [batch, position, head, feature]. A negative scale is 1 / sqrt(features).'
@_op
def memory_efficient_attention_grad(query, key, value, bias=None, cu_seqlens_q=None, cu_seqlens_k=None, output=..., logsumexp=..., seed_and_offset=..., output_grad=..., max_seqlen_q=..., max_seqlen_k=..., causal=False, dropout_p=0.0, scale=-1.0) -> _V: 'The gradient of `pd_op.memory_efficient_attention`.'
@_op
def merged_adam_(param, grad, learning_rate, moment1, moment2, moment2_max=None, beta1_pow=..., beta2_pow=..., master_param=None, beta1=..., beta2=..., epsilon=..., multi_precision=False, use_global_beta_pow=False, amsgrad=False) -> _V: '`adam_` for each parameter.'
@_op
def merged_momentum_(param, grad, velocity, learning_rate, master_param=None, mu=..., use_nesterov=False, regularization_method=(), regularization_coeff=(), multi_precision=False, rescale_grad=1.0) -> _V: '`momentum_` for each parameter. One learning rate may serve all.'
@_op
def meshgrid(inputs) -> _V: "A grid with an axis for each list, and for each list the grid's coordinates along its axis."
@_op
def meshgrid_grad(inputs, out_grad) -> _V: 'The gradient of `pd_op.meshgrid`.'
@_op
def min(x, axis=(), keepdim=False) -> _V: 'The smallest element along the listed axes, or else along all. Ties share the gradient.'
@_op
def min_grad(x, out, out_grad, axis, keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.min`.'
@_op
def min_with_index(x, dim, keepdim=False, flatten=False) -> _V: 'The first smallest element along an axis, and its index. It alone gets a gradient.'
@_op
def min_with_index_grad(x, values, indices, values_grad, dim, keepdim=False) -> _V: 'The gradient of `pd_op.min_with_index`.'
@_op
def minimum(x, y) -> _V: ...
@_op
def minimum_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.minimum`.'
@_op
def mish(x, lambda_=20.0) -> _V: 'x * tanh(softplus(x)); `lambda` is the threshold of the softplus.'
@_op
def mish_grad(x, out_grad, lambda_=20.0) -> _V: 'The gradient of `pd_op.mish`.'
@_op
def mode(x, axis=-1, keepdim=False) -> _V: 'The smallest of the most frequent elements along an axis, and its last index.'
@_op
def mode_grad(x, indices, out_grad, axis=-1, keepdim=False) -> _V: 'The gradient of `pd_op.mode`.'
@_op
def moe_combine(x, combine_weights, scatter_index) -> _V: 'For each token, the weighted sum of the rows of x that it names.'
@_op
def moe_combine_grad(x, combine_weights, scatter_index, y_grad) -> _V: 'The gradient of x; and that of the weights, still to be summed over a last axis.'
@_op
def moe_gate_dispatch(x, gate_logits, corr_bias=None, k=..., capacity=..., use_pad=True) -> _V: 'Copy each row of x to the buffers of the k experts with the highest gate plus bias.'
@_op
def moe_gate_dispatch_grad(combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad, k, capacity, use_pad=True) -> _V: 'The gradient of `pd_op.moe_gate_dispatch`.'
@_op
def moe_permute(hidden_states, scale=None, expert_routemap_topk=..., expert_prob_topk=..., num_experts=..., tokens_per_expert=..., padding_alignment=..., do_gather=True, using_ue8m0_scale=False, return_expert_indices=False, override_buffer_size=-1) -> _V: 'The tokens of each expert in turn, with zeros up to a multiple of `padding_alignment` rows.'
@_op
def moe_unpermute(hidden_states_unzipped, zipped_expertwise_rowmap, expert_routemap_topk, token_prob_unzipped, total_zipped_tokens_num, num_experts, use_mix_precision=True, using_weighted_combine=False) -> _V: "For each token, the sum of the rows that `moe_permute` gave it; and its experts' weights."
@_op
def momentum_(param, grad, velocity, learning_rate, master_param=None, mu=..., use_nesterov=False, regularization_method='', regularization_coeff=0.0, multi_precision=False, rescale_grad=1.0) -> _V: 'A step of gradient descent with momentum.'
@_op
def moving_average_abs_max_scale(x, in_accum=None, in_state=None, moving_rate=0.9, is_test=False) -> _V: 'A copy of x, and a moving average of its largest magnitude. In testing that is left empty.'
@_op
def moving_average_abs_max_scale_(x, in_accum=None, in_state=None, moving_rate=0.9, is_test=False) -> _V: '`pd_op.moving_average_abs_max_scale`, in place.'
@_op
def mp_allreduce_sum(x, ring_id=0) -> _V: "The sum of the ranks' tensors. Its gradient is passed on as it is."
@_op
def mp_allreduce_sum_(x, ring_id=0) -> _V: '`pd_op.mp_allreduce_sum`, in place.'
@_op
def mp_allreduce_sum_grad(out_grad, ring_id=0) -> _V: 'The gradient of `pd_op.mp_allreduce_sum`.'
@_op
def multi_dot(x) -> _V: 'The product of a chain of matrices, of which the first and the last may be vectors.'
@_op
def multi_dot_grad(x, out_grad) -> _V: 'The gradient of `pd_op.multi_dot`.'
@_op
def multiclass_nms3(bboxes, scores, rois_num=None, score_threshold=..., nms_top_k=..., keep_top_k=..., nms_threshold=0.3, normalized=True, nms_eta=1.0, background_label=0) -> _V: 'Rows (class, score, box) that are left after suppression in each class of each image.'
@_op
def multihead_matmul(input, w, bias, bias_qk=None, transpose_q=False, transpose_k=True, transpose_v=False, alpha=1.0, head_number=1) -> _V: 'softmax(alpha * Q K^T + bias_qk) V, where input @ w + bias holds Q, K and V side by side.'
@_op
def multinomial(x, num_samples, replacement=False) -> _V: 'Indices into the last axis, drawn in proportion to the weights x.'
@_op
def multiplex(inputs, index) -> _V: 'Row i is that of inputs[index[i]].'
@_op
def multiplex_grad(inputs, index, out_grad) -> _V: 'The gradient of `pd_op.multiplex`.'
@_op
def multiply(x, y) -> _V: ...
@_op
def multiply_(x, y) -> _V: '`pd_op.multiply`, in place.'
@_op
def multiply_double_grad(x, y, grad_out, grad_x_grad=None, grad_y_grad=None, axis=-1) -> _V: 'The gradient of `pd_op.multiply_grad`.'
@_op
def multiply_grad(x, y, out_grad, axis=-1) -> _V: 'The gradient of `pd_op.multiply`.'
@_op
def multiply_triple_grad(x, y, grad_out, grad_x_grad=None, grad_y_grad=None, x_grad_grad=None, y_grad_grad=None, grad_out_grad_grad=None, axis=-1) -> _V: 'The gradient of `pd_op.multiply_double_grad`.'
@_op
def mv(x, vec) -> _V: 'The product of a matrix and a vector.'
@_op
def mv_grad(x, vec, out_grad) -> _V: 'The gradient of `pd_op.mv`.'
@_op
def nadam_(param, grad, learning_rate, momentum_decay_pow, beta2_pow, mu_product, moment1, moment2, master_param=None, beta1=0.9, beta2=0.999, epsilon=1e-08, momentum_decay=0.004, multi_precision=False) -> _V: 'A step of Adam with Nesterov momentum, whose factor mu grows with the steps.'
@_op
def nanmedian(x, axis=(), keepdim=True, mode='avg') -> _V: '`median` of the elements that are not NaN.'
@_op
def nanmedian_grad(x, out, medians, out_grad, axis=(), keepdim=True, mode='avg') -> _V: 'The gradient of `pd_op.nanmedian`.'
@_op
def nansum(x, axis=(), dtype='Undefined', keepdim=False) -> _V: '`sum`, with 0 in the place of NaN.'
@_op
def nansum_grad(x, out_grad, axis=(), keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.nansum`.'
@_op
def nearest_interp(x, out_size=None, size_tensor=None, scale_tensor=None, data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='nearest', align_corners=True, align_mode=1) -> _V: 'Resize the spatial axes by nearest interpolation.'
@_op
def nearest_interp_grad(x, out_size=None, size_tensor=None, scale_tensor=None, output_grad=..., data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='nearest', align_corners=True, align_mode=1) -> _V: 'The gradient of `pd_op.nearest_interp`.'
@_op
def nextafter(x, y) -> _V: 'The float next to x, in the direction of y.'
@_op
def nll_loss(input, label, weight=None, ignore_index=-100, reduction='mean') -> _V: 'Minus the input at the label along axis 1, times the weight of that class.'
@_op
def nll_loss_grad(input, label, weight=None, total_weight=None, out_grad=..., ignore_index=-100, reduction='mean') -> _V: 'The gradient of `pd_op.nll_loss`.'
@_op
def nms(x, threshold=1.0) -> _V: 'The indices of the boxes that no earlier kept box overlaps by more than the threshold.'
@_op
def nonzero(condition) -> _V: 'The coordinates of the elements that are not zero, one row for each.'
@_op
def nop(x) -> _V: "Its operand, which Paddle's executor keeps alive up to here."
@_op
def nop_(x) -> _V: '`pd_op.nop`, whose result is another name for its operand.'
@_op
def norm(x, axis, epsilon, is_test=False) -> _V: 'x / norm, where norm is sqrt(epsilon + the sum of squares along an axis).'
@_op
def norm_grad(x, norm=None, out_grad=..., axis=..., epsilon=..., is_test=False) -> _V: 'The gradient of `pd_op.norm`.'
@_op
def not_equal(x, y) -> _V: ...
@_op
def not_equal_(x, y) -> _V: '`pd_op.not_equal`, in place.'
@_op
def numel(x) -> _V: 'The number of elements.'
@_op
def one_hot(x, num_classes) -> _V: 'A float32 row with a single 1 for each element.'
@_op
def onednn_to_paddle_layout(x, dst_layout) -> _V: "A copy out of oneDNN's memory layout."
@_op
def overlap_add(x, hop_length, axis=-1) -> _V: 'The sum of frames, each put where `frame` would have taken it from.'
@_op
def overlap_add_grad(x, out_grad, hop_length, axis=-1) -> _V: 'The gradient of `pd_op.overlap_add`.'
@_op
def p_norm(x, porder=2.0, axis=-1, epsilon=1e-12, keepdim=False, asvector=False) -> _V: 'The vector norm along an axis, or of the flattened x.'
@_op
def p_norm_grad(x, out=None, out_grad=..., porder=2.0, axis=-1, epsilon=1e-12, keepdim=False, asvector=False) -> _V: 'The gradient of `pd_op.p_norm`.'
@_op
def pad(x, pad_value=0.0, paddings=...) -> _V: 'x with a border of one value. The widths come in pairs, from the first axis on.'
@_op
def pad3d(x, paddings, mode='constant', pad_value=0.0, data_format='NCDHW') -> _V: 'A batch of volumes with a border.'
@_op
def pad3d_double_grad(grad_x_grad=None, paddings=..., mode='constant', pad_value=0.0, data_format='NCDHW') -> _V: 'The gradient of `pd_op.pad3d_grad`.'
@_op
def pad3d_grad(x, out_grad, paddings, mode='constant', pad_value=0.0, data_format='NCDHW') -> _V: 'The gradient of `pd_op.pad3d`.'
@_op
def pad_double_grad(grad_x_grad=None, pad_value=..., paddings=...) -> _V: 'The gradient of `pd_op.pad_grad`.'
@_op
def pad_grad(x, out_grad, pad_value, paddings) -> _V: 'The gradient of `pd_op.pad`.'
@_op
def path_sum(weights, ends) -> _V: "The log weight of all paths that finish in `ends`, and each move's share. Not in Paddle."
@_op
def pixel_shuffle(x, upscale_factor=1, data_format='NCHW') -> _V: 'Spread groups of r * r channels over squares of pixels.'
@_op
def pixel_shuffle_grad(out_grad, upscale_factor=1, data_format='NCHW') -> _V: 'The gradient of `pd_op.pixel_shuffle`.'
@_op
def pixel_unshuffle(x, downscale_factor=1, data_format='NCHW') -> _V: 'The inverse of `pixel_shuffle`.'
@_op
def pixel_unshuffle_grad(out_grad, downscale_factor=1, data_format='NCHW') -> _V: 'The gradient of `pd_op.pixel_unshuffle`.'
@_op
def poisson(x) -> _V: 'Counts drawn from the Poisson distribution of mean x.'
@_op
def poisson_grad(out_grad) -> _V: 'The gradient of `pd_op.poisson`.'
@_op
def polygamma(x, n) -> _V: 'The derivative of order n of `digamma`.'
@_op
def polygamma_(x, n) -> _V: '`pd_op.polygamma`, in place.'
@_op
def polygamma_grad(x, out_grad, n) -> _V: 'The gradient of `pd_op.polygamma`.'
@_op
def pool2d(x, kernel_size, strides=(1, 1), paddings=(0, 0), ceil_mode=False, exclusive=True, data_format='NCHW', pooling_type='max', global_pooling=False, adaptive=False, padding_algorithm='EXPLICIT') -> _V: 'The maximum or average of each window of an image.'
@_op
def pool2d_double_grad(x, grad_x_grad=None, kernel_size=..., strides=(1, 1), paddings=(0, 0), ceil_mode=False, exclusive=True, data_format='NCHW', pooling_type='max', global_pooling=False, adaptive=False, padding_algorithm='EXPLICIT') -> _V: 'The gradient of `pd_op.pool2d_grad`.'
@_op
def pool2d_grad(x, out, out_grad, kernel_size, strides=(1, 1), paddings=(0, 0), ceil_mode=False, exclusive=True, data_format='NCHW', pooling_type='max', global_pooling=False, adaptive=False, padding_algorithm='EXPLICIT') -> _V: 'The gradient of `pd_op.pool2d`.'
@_op
def pool3d(x, kernel_size, strides=(1, 1, 1), paddings=(0, 0, 0), ceil_mode=False, exclusive=True, data_format='NCDHW', pooling_type='max', global_pooling=False, adaptive=False, padding_algorithm='EXPLICIT') -> _V: 'The maximum or average of each window of a volume.'
@_op
def pool3d_grad(x, out, out_grad, kernel_size, strides=(1, 1, 1), paddings=(0, 0, 0), ceil_mode=False, exclusive=True, data_format='NCDHW', pooling_type='max', global_pooling=False, adaptive=False, padding_algorithm='EXPLICIT') -> _V: 'The gradient of `pd_op.pool3d`.'
@_op
def pow(x, y=1.0) -> _V: 'x to a constant power, which is first converted to the dtype of x.'
@_op
def pow_(x, y=1.0) -> _V: '`pd_op.pow`, in place.'
@_op
def pow_double_grad(x, grad_out, grad_x_grad=None, y=1.0) -> _V: 'The gradient of `pd_op.pow_grad`.'
@_op
def pow_grad(x, out_grad, y=1.0) -> _V: 'The gradient of `pd_op.pow`.'
@_op
def pow_triple_grad(x, grad_out, grad_x_grad=None, x_grad_grad=None, grad_out_grad_grad=None, y=1.0) -> _V: 'The gradient of `pd_op.pow_double_grad`.'
@_op
def prelu(x, alpha, data_format='NCHW', mode='all') -> _V: 'x, times a learned slope where it is not positive.'
@_op
def prelu_grad(x, alpha, out_grad, data_format='NCHW', mode='all') -> _V: 'The gradient of `pd_op.prelu`.'
@_op
def print(x, first_n=-1, message='', summarize=20, print_tensor_name=True, print_tensor_type=True, print_tensor_shape=True, print_tensor_layout=True, print_tensor_lod=True, print_phase='BOTH', is_forward=True) -> _V: 'A copy. It is shown on standard error: each time, or `first_n` times if that is positive.'
@_op
def prior_box(input, image, min_sizes, max_sizes=(), aspect_ratios=(), variances=(), flip=True, clip=True, step_w=0.0, step_h=0.0, offset=0.5, min_max_aspect_ratios_order=False) -> _V: "SSD's boxes around each cell of a feature map, as parts of the image, and their variances."
@_op
def prod(x, axis=(), keepdim=False, reduce_all=False) -> _V: 'The product along some axes, or along all if none is listed.'
@_op
def prod_grad(x, out, out_grad, axis, keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.prod`.'
@_op
def psroi_pool(x, boxes, boxes_num=None, pooled_height=1, pooled_width=1, output_channels=1, spatial_scale=1.0) -> _V: 'The mean of each bin of each box, where every bin reads channels of its own.'
@_op
def psroi_pool_grad(x, boxes, boxes_num=None, out_grad=..., pooled_height=1, pooled_width=1, output_channels=1, spatial_scale=1.0) -> _V: 'The gradient of `pd_op.psroi_pool`.'
@_op
def put_along_axis(arr, indices, values, axis, reduce='assign', include_self=True) -> _V: 'arr, with values[i, j] merged into arr[i, indices[i, j]], for axis 1.'
@_op
def put_along_axis_(arr, indices, values, axis, reduce='assign', include_self=True) -> _V: '`pd_op.put_along_axis`, in place.'
@_op
def put_along_axis_double_grad(arr, indices, values, grad_values_grad=None, grad_arr_grad=None, axis=..., reduce='assign', include_self=True) -> _V: 'The gradient of `pd_op.put_along_axis_grad`.'
@_op
def put_along_axis_grad(arr, indices, values, out, out_grad, axis, reduce='assign', include_self=True) -> _V: 'The gradient of `pd_op.put_along_axis`.'
@_op
def pylayer(*inputs, backward_function_id=-1) -> _V: "Run the region. Its derivative is that of the region, and not the user's `backward`."
@_op
def qr(x, mode='reduced') -> _V: 'x = Q @ R, with orthonormal columns and an upper triangle. In the mode "r", Q is empty.'
@_op
def qr_grad(x, q, r, q_grad, r_grad, mode='reduced') -> _V: 'The gradient of `pd_op.qr`.'
@_op
def quantize_linear(x, scale=None, zero_point=..., in_accum=None, in_state=None, quant_axis=0, bit_length=8, qmin=-128, qmax=127, round_type=0, is_test=True, only_observer=False) -> _V: 'The level of each element, where `scale` is the level `qmax`. Training updates the scale.'
@_op
def quantize_linear_(x, scale=None, zero_point=..., in_accum=None, in_state=None, quant_axis=0, bit_length=8, qmin=-128, qmax=127, round_type=0, is_test=True, only_observer=False) -> _V: '`pd_op.quantize_linear`, in place.'
@_op
def radam_(param, grad, learning_rate, beta1_pow, beta2_pow, rho, moment1, moment2, master_param=None, beta1=0.9, beta2=0.999, epsilon=1e-08, multi_precision=False) -> _V: 'A step of rectified Adam. After t steps, `rho` holds t * beta2^t / (1 - beta2^t).'
@_op
def randint(shape, low, high, dtype='int64', place=...) -> _V: 'Integers drawn evenly from [low, high).'
@_op
def random(x, from_, to) -> _V: 'Integers drawn evenly from [from, to), in the type of x.'
@_op
def random_(x, from_, to) -> _V: '`pd_op.random`, in place.'
@_op
def random_grad(out_grad, from_, to) -> _V: 'The gradient of `pd_op.random`.'
@_op
def randperm(n, dtype, place=...) -> _V: '0 to n - 1 in a random order.'
@_op
def range_v2(start, end, step, dtype, place=...) -> _V: 'start, start + step, ... up to and including `end`.'
@_op
def real(x) -> _V: 'The real part.'
@_op
def real_grad(out_grad) -> _V: 'The gradient of `pd_op.real`.'
@_op
def reciprocal(x) -> _V: '1 / x.'
@_op
def reciprocal_(x) -> _V: '`pd_op.reciprocal`, in place.'
@_op
def reciprocal_grad(out, out_grad) -> _V: 'The gradient of `pd_op.reciprocal`.'
@_op
def recv_v2(out_shape, dtype, peer, ring_id=0, use_calc_stream=True, dynamic_shape=False) -> _V: 'The tensor that the rank at position `peer` sends.'
@_op
def reduce(x, ring_id=0, root_id=0, reduce_type=0) -> _V: 'As `all_reduce` at the position `root_id`. The other ranks keep their tensors.'
@_op
def reduce_(x, ring_id=0, root_id=0, reduce_type=0) -> _V: '`pd_op.reduce`, in place.'
@_op
def reduce_as(x, target) -> _V: 'Sum x down to the shape of `target`: the adjoint of broadcasting.'
@_op
def reduce_as_grad(x, target, out_grad) -> _V: 'The gradient of `pd_op.reduce_as`.'
@_op
def reduce_scatter(x, ring_id=0, nranks=...) -> _V: "This rank's part, along the first axis, of the sum of the ranks' tensors."
@_op
def relu(x) -> _V: 'max(x, 0).'
@_op
def relu6(x) -> _V: 'x, held between 0 and 6.'
@_op
def relu6_grad(out, out_grad) -> _V: 'The gradient of `pd_op.relu6`.'
@_op
def relu_(x) -> _V: '`pd_op.relu`, in place.'
@_op
def relu_double_grad(out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.relu_grad`.'
@_op
def relu_grad(out, out_grad) -> _V: 'The gradient of `pd_op.relu`.'
@_op
def remainder(x, y) -> _V: 'What `floor_divide` leaves; it has the sign of y. A complex quotient is rounded instead.'
@_op
def remainder_(x, y) -> _V: '`pd_op.remainder`, in place.'
@_op
def remainder_grad(x, y, out_grad) -> _V: 'The gradient of `pd_op.remainder`.'
@_op
def renorm(x, p, axis, max_norm) -> _V: 'x, with each slice along an axis scaled down if its p-norm exceeds `max_norm`.'
@_op
def renorm_(x, p, axis, max_norm) -> _V: '`pd_op.renorm`, in place.'
@_op
def renorm_grad(x, out_grad, p, axis, max_norm) -> _V: 'The gradient of `pd_op.renorm`.'
@_op
def repeat_interleave(x, repeats, axis, output_size=-1) -> _V: 'Each slice along an axis, several times in a row.'
@_op
def repeat_interleave_double_grad(grad_x_grad=None, repeats=..., axis=...) -> _V: 'The gradient of `pd_op.repeat_interleave_grad`.'
@_op
def repeat_interleave_grad(x, out_grad, repeats, axis, output_size=-1) -> _V: 'The gradient of `pd_op.repeat_interleave`.'
@_op
def repeat_interleave_with_tensor_index(x, repeats, axis, output_size=-1) -> _V: '`repeat_interleave`, with a count for each slice.'
@_op
def repeat_interleave_with_tensor_index_double_grad(repeats, grad_x_grad=None, axis=..., output_size=-1) -> _V: 'The gradient of `pd_op.repeat_interleave_with_tensor_index_grad`.'
@_op
def repeat_interleave_with_tensor_index_grad(x, repeats, out_grad, axis, output_size=-1) -> _V: 'The gradient of `pd_op.repeat_interleave_with_tensor_index`.'
@_op
def reshape(x, shape) -> _V: 'The same elements in another shape. One size may be -1, and 0 copies the size of x.'
@_op
def reshape_(x, shape) -> _V: '`pd_op.reshape`, in place.'
@_op
def reshape_double_grad(grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.reshape_grad`.'
@_op
def reshape_grad(x, out_grad) -> _V: 'The gradient of `pd_op.reshape`.'
@_op
def restrict_nonzero(condition, total_true_num) -> _V: '`nonzero`, where the number of rows is known ahead. Another number is an error.'
@_op
def reverse(x, axis) -> _V: '`flip`, with the axes as an operand.'
@_op
def rint(x) -> _V: 'The nearest integer; halves go to the even one.'
@_op
def rint_(x) -> _V: '`pd_op.rint`, in place.'
@_op
def rint_grad(out_grad) -> _V: 'The gradient of `pd_op.rint`.'
@_op
def rms_norm(x, scale=None, normalized_shape=(), epsilon=1e-05) -> _V: 'x times `scale`, over its root mean square along the last axes, of `normalized_shape`.'
@_op
def rms_norm_grad(x, scale=None, invvar=None, out_grad=..., normalized_shape=(), epsilon=1e-05) -> _V: 'The gradient of `pd_op.rms_norm`.'
@_op
def rmsprop_(param, mean_square, grad, moment, learning_rate, mean_grad=None, master_param=None, epsilon=1e-10, decay=0.9, momentum=0.0, centered=False, multi_precision=False) -> _V: 'A step of RMSProp. With `centered`, it divides by the deviation of the gradients.'
@_op
def rnn(x, pre_state, weight_list, sequence_length=None, dropout_state_in=..., dropout_prob=0.0, is_bidirec=False, input_size=10, hidden_size=100, num_layers=1, mode='RNN_TANH', seed=0, is_test=False) -> _V: 'Layers of LSTM, GRU or plain cells over x, which is [time, batch, input_size].'
@_op
def rnn_(x, pre_state, weight_list, sequence_length=None, dropout_state_in=..., dropout_prob=0.0, is_bidirec=False, input_size=10, hidden_size=100, num_layers=1, mode='RNN_TANH', seed=0, is_test=False) -> _V: '`pd_op.rnn`, in place.'
@_op
def rnn_grad(x, pre_state, weight_list, sequence_length=None, out=..., dropout_state_out=..., reserve=..., out_grad=..., state_grad=..., dropout_prob=0.0, is_bidirec=False, input_size=10, hidden_size=100, num_layers=1, mode='RNN_TANH', seed=0, is_test=False) -> _V: 'The gradient of `pd_op.rnn`.'
@_op
def roi_align(x, boxes, boxes_num=None, pooled_height=1, pooled_width=1, spatial_scale=1.0, sampling_ratio=-1, aligned=False) -> _V: 'The mean of bilinear samples in each bin of each box.'
@_op
def roi_align_grad(x, boxes, boxes_num=None, out_grad=..., pooled_height=1, pooled_width=1, spatial_scale=1.0, sampling_ratio=-1, aligned=False) -> _V: 'The gradient of `pd_op.roi_align`.'
@_op
def roi_pool(x, boxes, boxes_num=None, pooled_height=1, pooled_width=1, spatial_scale=1.0) -> _V: 'The maximum of each bin of each box, and its place in the channel. An empty bin has 0, -1.'
@_op
def roi_pool_grad(x, boxes, boxes_num=None, arg_max=..., out_grad=..., pooled_height=1, pooled_width=1, spatial_scale=1.0) -> _V: 'The gradient of `pd_op.roi_pool`.'
@_op
def roll(x, shifts=(), axis=()) -> _V: 'Rotate the elements along some axes, or those of the flattened x if none is listed.'
@_op
def roll_grad(x, out_grad, shifts, axis=()) -> _V: 'The gradient of `pd_op.roll`.'
@_op
def round(x, decimals=0) -> _V: 'x, rounded to some decimals; halves go to the even neighbour.'
@_op
def round_(x, decimals=0) -> _V: '`pd_op.round`, in place.'
@_op
def round_grad(out_grad) -> _V: 'The gradient of `pd_op.round`.'
@_op
def rprop_(param, grad, prev, learning_rate, master_param=None, learning_rate_range=..., etas=..., multi_precision=False) -> _V: 'A step of Rprop. A rate grows while its gradient keeps its sign, and else shrinks.'
@_op
def rrelu(x, lower=0.125, upper=0.3333333333333333, is_test=False) -> _V: 'A leaky relu whose slopes are drawn evenly between two bounds. Testing takes their mean.'
@_op
def rrelu_grad(x, noise, out_grad) -> _V: 'The gradient of `pd_op.rrelu`.'
@_op
def rsqrt(x) -> _V: ...
@_op
def rsqrt_(x) -> _V: '`pd_op.rsqrt`, in place.'
@_op
def rsqrt_double_grad(out, grad_x=None, grad_x_grad=None) -> _V: 'The gradient of `pd_op.rsqrt_grad`.'
@_op
def rsqrt_grad(out, out_grad) -> _V: 'The gradient of `pd_op.rsqrt`.'
@_op
def scale(x, scale=1.0, bias=0.0, bias_after_scale=True) -> _V: 'x * scale + bias, or (x + bias) * scale.'
@_op
def scale_(x, scale=1.0, bias=0.0, bias_after_scale=True) -> _V: '`pd_op.scale`, in place.'
@_op
def scatter(x, index, updates, overwrite=True) -> _V: 'x, with some rows replaced. Without `overwrite`, the updates for one row add up.'
@_op
def scatter_(x, index, updates, overwrite=True) -> _V: '`pd_op.scatter`, in place.'
@_op
def scatter_grad(index, updates, out_grad, overwrite=True) -> _V: 'The gradient of `pd_op.scatter`.'
@_op
def scatter_nd_add(x, index, updates) -> _V: 'x, with slices added to it where the rows of `index` are the first coordinates.'
@_op
def scatter_nd_add_grad(index, updates, out_grad) -> _V: 'The gradient of `pd_op.scatter_nd_add`.'
@_op
def searchsorted(sorted_sequence, values, out_int32=False, right=False) -> _V: 'Where each value would go in a sorted last axis: before its equals, or else after them.'
@_op
def seed(seed=0, deterministic=False, rng_name='', force_cpu=False) -> _V: 'A seed for `dropout`: the given one, or a random one if that is 0.'
@_op
def segment_pool(x, segment_ids, pooltype='SUM') -> _V: 'Row i pools the rows of x whose id is i.'
@_op
def segment_pool_grad(x, segment_ids, out, summed_ids=None, out_grad=..., pooltype='SUM') -> _V: 'The gradient of `pd_op.segment_pool`.'
@_op
def self_dp_attention(x, alpha=1.0, head_number=1) -> _V: 'softmax(alpha * Q K^T) V, where x holds Q, K and V as [batch, length, 3, heads, width].'
@_op
def selu(x, scale=1.0507009873554805, alpha=1.6732632423543772) -> _V: 'scale * elu(x, alpha).'
@_op
def selu_grad(out, out_grad, scale=1.0507009873554805, alpha=1.6732632423543772) -> _V: 'The gradient of `pd_op.selu`.'
@_op
def send_u_recv(x, src_index, dst_index, out_size=(0,), reduce_op='SUM') -> _V: 'Pool x[src_index] at dst_index, into `out_size` rows, or as many as x has if that is 0.'
@_op
def send_u_recv_grad(x, src_index, dst_index, out=None, dst_count=None, out_grad=..., reduce_op='SUM') -> _V: 'The gradient of `pd_op.send_u_recv`.'
@_op
def send_ue_recv(x, y, src_index, dst_index, out_size=(0,), message_op='ADD', reduce_op='SUM') -> _V: '`send_u_recv` of the sum or the product of x[src_index] and y, which has a row per edge.'
@_op
def send_ue_recv_grad(x, y, src_index, dst_index, out=None, dst_count=None, out_grad=..., message_op='ADD', reduce_op='SUM') -> _V: 'The gradient of `pd_op.send_ue_recv`.'
@_op
def send_uv(x, y, src_index, dst_index, message_op='ADD') -> _V: 'The sum or the product of x[src_index] and y[dst_index].'
@_op
def send_uv_grad(x, y, src_index, dst_index, out_grad, message_op='ADD') -> _V: 'The gradient of `pd_op.send_uv`.'
@_op
def send_v2(x, ring_id=0, peer=..., use_calc_stream=True, dynamic_shape=False) -> _V: 'Send a tensor to the rank at position `peer`.'
@_op
def sequence_mask(x, max_len, out_dtype) -> _V: 'For each length in x, a row that starts with so many ones.'
@_op
def set_value(x, starts, ends, steps, axes, decrease_axes=(), none_axes=(), shape=..., values=...) -> _V: 'x, after x[start:end:step] = a constant.'
@_op
def set_value_(x, starts, ends, steps, axes, decrease_axes=(), none_axes=(), shape=..., values=...) -> _V: '`pd_op.set_value`, in place.'
@_op
def set_value_window_grad(out_grad, starts, ends, steps, axes, decrease_axes=(), none_axes=()) -> _V: 'What a `set_value_grad` in a file is read as: the cotangent, with 0 in the window.'
@_op
def set_value_with_tensor(x, values, starts, ends, steps, axes, decrease_axes=(), none_axes=()) -> _V: 'x, after x[start:end:step] = values.'
@_op
def set_value_with_tensor_(x, values, starts, ends, steps, axes, decrease_axes=(), none_axes=()) -> _V: '`pd_op.set_value_with_tensor`, in place.'
@_op
def set_value_with_tensor_grad(values, out_grad, starts, ends, steps, axes, decrease_axes=(), none_axes=()) -> _V: 'The gradient of `pd_op.set_value_with_tensor`.'
@_op
def sgd_(param, learning_rate, grad, master_param=None, multi_precision=False) -> _V: 'A step of gradient descent.'
@_op
def shadow_feed(x, dst_place_type=None) -> _V: 'A copy to the device where the program runs.'
@_op
def shadow_feed_tensors(x, dst_place_type) -> _V: 'Copies to the device where the program runs.'
@_op
def shape(input) -> _V: 'The sizes of a tensor, as int32.'
@_op
def shape64(input) -> _V: 'The sizes of a tensor, as int64.'
@_op
def shard_index(input, index_num, nshards, shard_id, ignore_value=-1) -> _V: "Each id's place in one of some equal shards of a table, or `ignore_value` if in another."
@_op
def share_data(x) -> _V: 'The same data. With `stop_gradient:[true]` this is `detach`: no gradient passes.'
@_op
def share_data_(x) -> _V: 'Another name for the same tensor; see `pd_op.share_data`.'
@_op
def share_var(*tensors) -> _V: "Paddle's executor keeps all its operands in one variable. irtool cannot run it."
@_op
def shuffle_channel(x, group=1) -> _V: 'The older name of `channel_shuffle`, which `shuffle_channel_detect_pass` makes.'
@_op
def shuffle_channel_grad(out_grad, group=1) -> _V: 'The gradient of `pd_op.shuffle_channel`.'
@_op
def sigmoid(x) -> _V: '1 / (1 + exp(-x)).'
@_op
def sigmoid_(x) -> _V: '`pd_op.sigmoid`, in place.'
@_op
def sigmoid_cross_entropy_with_logits(x, label, pos_weight=None, normalize=False, ignore_index=-100) -> _V: '(1 - label) * x - pos_weight * log(sigmoid(x)).'
@_op
def sigmoid_cross_entropy_with_logits_(x, label, pos_weight=None, normalize=False, ignore_index=-100) -> _V: '`pd_op.sigmoid_cross_entropy_with_logits`, in place.'
@_op
def sigmoid_cross_entropy_with_logits_grad(x, label, pos_weight=None, out_grad=..., normalize=False, ignore_index=-100) -> _V: 'The gradient of `pd_op.sigmoid_cross_entropy_with_logits`.'
@_op
def sigmoid_double_grad(out, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.sigmoid_grad`.'
@_op
def sigmoid_grad(out, out_grad) -> _V: 'The gradient of `pd_op.sigmoid`.'
@_op
def sigmoid_triple_grad(out, grad_out, grad_x_grad=None, out_grad_grad=None, grad_out_grad_grad=None) -> _V: 'The gradient of `pd_op.sigmoid_double_grad`.'
@_op
def sign(x) -> _V: 'x / |x|, and 0 at 0.'
@_op
def sign_grad(out_grad) -> _V: 'The gradient of `pd_op.sign`.'
@_op
def silu(x) -> _V: 'x * sigmoid(x).'
@_op
def silu_(x) -> _V: '`pd_op.silu`, in place.'
@_op
def silu_double_grad(x, out, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.silu_grad`.'
@_op
def silu_grad(x, out, out_grad) -> _V: 'The gradient of `pd_op.silu`.'
@_op
def sin(x) -> _V: ...
@_op
def sin_(x) -> _V: '`pd_op.sin`, in place.'
@_op
def sin_double_grad(x, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.sin_grad`.'
@_op
def sin_grad(x, out_grad) -> _V: 'The gradient of `pd_op.sin`.'
@_op
def sin_triple_grad(x, grad_out, grad_x_grad=None, x_grad_grad=None, grad_out_grad_grad=None) -> _V: 'The gradient of `pd_op.sin_double_grad`.'
@_op
def sinh(x) -> _V: ...
@_op
def sinh_(x) -> _V: '`pd_op.sinh`, in place.'
@_op
def sinh_grad(x, out_grad) -> _V: 'The gradient of `pd_op.sinh`.'
@_op
def skip_layernorm(x, y, scale, bias, epsilon=1e-05, begin_norm_axis=-1) -> _V: 'The layer norm of x + y.'
@_op
def slice(input, starts, ends, axes, infer_flags=(), decrease_axis=()) -> _V: 'input[start:end] along some axes.'
@_op
def slice_array(input, starts, ends) -> _V: 'input[start:end].'
@_op
def slice_array_dense(input, starts) -> _V: 'The tensor at an index, which may count from the end.'
@_op
def slice_double_grad(grad_input_grad=None, starts=..., ends=..., axes=..., infer_flags=(), decrease_axis=()) -> _V: 'The gradient of `pd_op.slice_grad`.'
@_op
def slice_grad(input, out_grad, starts, ends, axes, infer_flags=(), decrease_axis=()) -> _V: 'The gradient of `pd_op.slice`.'
@_op
def slogdet(x) -> _V: 'The two results of `slogdet_v2`, along a new first axis.'
@_op
def slogdet_grad(x, out, out_grad) -> _V: 'The gradient of `pd_op.slogdet`.'
@_op
def slogdet_v2(x) -> _V: 'The sign of each determinant, and the logarithm of its absolute value.'
@_op
def slogdet_v2_grad(x, sign, logdet, sign_grad, logdet_grad) -> _V: 'The gradient of `pd_op.slogdet_v2`.'
@_op
def softmax(x, axis=-1) -> _V: 'exp(x), scaled to sum to 1 along an axis.'
@_op
def softmax_(x, axis=-1) -> _V: '`pd_op.softmax`, in place.'
@_op
def softmax_grad(out, out_grad, axis=-1) -> _V: 'The gradient of `pd_op.softmax`.'
@_op
def softplus(x, beta=1.0, threshold=20.0) -> _V: 'log(1 + exp(beta * x)) / beta; and x itself where beta * x exceeds the threshold.'
@_op
def softplus_double_grad(x, grad_out, grad_x_grad=None, beta=1.0, threshold=20.0) -> _V: 'The gradient of `pd_op.softplus_grad`.'
@_op
def softplus_grad(x, out_grad, beta=1.0, threshold=20.0) -> _V: 'The gradient of `pd_op.softplus`.'
@_op
def softshrink(x, threshold=0.5) -> _V: 'x, moved towards 0 by the threshold, but not past it.'
@_op
def softshrink_grad(x, out_grad, threshold=0.5) -> _V: 'The gradient of `pd_op.softshrink`.'
@_op
def softsign(x) -> _V: 'x / (1 + |x|).'
@_op
def softsign_grad(x, out_grad) -> _V: 'The gradient of `pd_op.softsign`.'
@_op
def solve(x, y) -> _V: 'The solution of x @ out = y. y holds vectors if it has rank 1, or the shape of x[..., 0].'
@_op
def solve_grad(x, y, out, out_grad) -> _V: 'The gradient of `pd_op.solve`.'
@_op
def spectral_norm(weight, u, v, dim=0, power_iters=1, eps=1e-12) -> _V: 'The weight over its largest singular value, as power iteration from u and v estimates it.'
@_op
def spectral_norm_grad(weight, u, v, out_grad, dim=0, power_iters=1, eps=1e-12) -> _V: 'The gradient of `pd_op.spectral_norm`.'
@_op
def split(x, sections, axis) -> _V: 'Cut x into parts of the given lengths, of which one may be -1.'
@_op
def split_with_num(x, axis, num) -> _V: 'Cut x into equal parts.'
@_op
def sqrt(x) -> _V: ...
@_op
def sqrt_(x) -> _V: '`pd_op.sqrt`, in place.'
@_op
def sqrt_double_grad(out, grad_x=None, grad_x_grad=None) -> _V: 'The gradient of `pd_op.sqrt_grad`.'
@_op
def sqrt_grad(out, out_grad) -> _V: 'The gradient of `pd_op.sqrt`.'
@_op
def square(x) -> _V: 'x * x.'
@_op
def square_(x) -> _V: '`pd_op.square`, in place.'
@_op
def square_double_grad(x, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.square_grad`.'
@_op
def square_grad(x, out_grad) -> _V: 'The gradient of `pd_op.square`.'
@_op
def squared_l2_norm(x) -> _V: 'The sum of all squares, in the shape [1].'
@_op
def squared_l2_norm_grad(x, out_grad) -> _V: 'The gradient of `pd_op.squared_l2_norm`.'
@_op
def squeeze(x, axis=()) -> _V: 'Drop those of the listed axes that have size 1; or all that have, if none is listed.'
@_op
def squeeze_(x, axis=()) -> _V: '`pd_op.squeeze`, in place.'
@_op
def squeeze_double_grad(grad_x_grad=None, axis=...) -> _V: 'The gradient of `pd_op.squeeze_grad`.'
@_op
def squeeze_grad(x, out_grad, axis) -> _V: 'The gradient of `pd_op.squeeze`.'
@_op
def stack(x, axis=0) -> _V: 'Join tensors of one shape along a new axis.'
@_op
def stack_double_grad(grad_x_grad=None, axis=0) -> _V: 'The gradient of `pd_op.stack_grad`.'
@_op
def stack_grad(x, out_grad, axis=0) -> _V: 'The gradient of `pd_op.stack`.'
@_op
def standard_gamma(x) -> _V: 'Numbers drawn from the gamma distribution of shape x and scale 1.'
@_op
def stanh(x, scale_a=0.67, scale_b=1.7159) -> _V: 'scale_b * tanh(scale_a * x).'
@_op
def stanh_grad(x, out_grad, scale_a=0.67, scale_b=1.7159) -> _V: 'The gradient of `pd_op.stanh`.'
@_op
def std(x, axis=(), keepdim=False, unbiased=True, correction=1.0) -> _V: 'The root of `var`. Its slope at 0 is 0.'
@_op
def std_grad(x, out=None, out_grad=..., axis=(), keepdim=False, unbiased=True, correction=1.0) -> _V: 'The gradient of `pd_op.std`.'
@_op
def stft(x, window, n_fft, hop_length, normalized, onesided) -> _V: 'The spectra of the windowed frames of a batch of signals: [batch, frequencies, frames].'
@_op
def stft_grad(x, window, out_grad, n_fft, hop_length, normalized, onesided) -> _V: 'The gradient of `pd_op.stft`.'
@_op
def strided_slice(x, starts, ends, strides, axes) -> _V: 'x[start:end:stride] along some axes.'
@_op
def strided_slice_grad(x, out_grad, starts, ends, strides, axes) -> _V: 'The gradient of `pd_op.strided_slice`.'
@_op
def subtract(x, y) -> _V: ...
@_op
def subtract_(x, y) -> _V: '`pd_op.subtract`, in place.'
@_op
def subtract_double_grad(y, grad_out, grad_x_grad=None, grad_y_grad=None, axis=-1) -> _V: 'The gradient of `pd_op.subtract_grad`.'
@_op
def subtract_grad(x, y, out_grad, axis=-1) -> _V: 'The gradient of `pd_op.subtract`.'
@_op
def sum(x, axis=(), dtype='Undefined', keepdim=False) -> _V: 'The sum along some axes, or along all if none is listed.'
@_op
def sum_double_grad(grad_x_grad=None, axis=..., keepdim=False) -> _V: 'The gradient of `pd_op.sum_grad`.'
@_op
def sum_grad(x, out_grad, axis, keepdim=False, reduce_all=False) -> _V: 'The gradient of `pd_op.sum`.'
@_op
def svd(x, full_matrices=False) -> _V: 'x = U @ diag(s) @ V^H, with falling singular values s.'
@_op
def svd_grad(x, u, vh, s, u_grad=None, vh_grad=None, s_grad=None, full_matrices=False) -> _V: 'The gradient of `pd_op.svd`.'
@_op
def svdvals(x) -> _V: 'The singular values of each matrix, falling.'
@_op
def svdvals_grad(x, s_grad) -> _V: 'The gradient of `pd_op.svdvals`.'
@_op
def swiglu(x, y=None) -> _V: 'silu(x) * y. Without y, the two are the halves of the last axis of x.'
@_op
def swiglu_grad(x, y=None, out_grad=...) -> _V: 'The gradient of `pd_op.swiglu`.'
@_op
def swish(x) -> _V: 'x * sigmoid(x).'
@_op
def swish_grad(x, out_grad) -> _V: 'The gradient of `pd_op.swish`.'
@_op
def sync_batch_norm(x, mean, variance, scale, bias, is_test=False, momentum=0.9, epsilon=1e-05, data_format='NCHW', use_global_stats=False, trainable_statistics=False) -> _V: '`batch_norm`, where x is the batch of all devices. Paddle has this in place only.'
@_op
def sync_batch_norm_(x, mean, variance, scale, bias, is_test=False, momentum=0.9, epsilon=1e-05, data_format='NCHW', use_global_stats=False, trainable_statistics=False) -> _V: '`pd_op.sync_batch_norm`, in place.'
@_op
def sync_batch_norm_grad(x, scale, bias, saved_mean, saved_variance, reserve_space=None, out_grad=..., is_test=False, momentum=0.9, epsilon=1e-05, data_format='NCHW', use_global_stats=False, trainable_statistics=False) -> _V: 'The gradient of `pd_op.sync_batch_norm`.'
@_op
def sync_calc_stream(x) -> _V: 'Its operand, once it has been computed.'
@_op
def sync_calc_stream_(x) -> _V: '`pd_op.sync_calc_stream`, whose result is another name for its operand.'
@_op
def sync_comm_stream(x, ring_id=0) -> _V: "Its operands, once a ring's communication has ended."
@_op
def sync_comm_stream_(x, ring_id=0) -> _V: '`pd_op.sync_comm_stream`, whose result is another name for its operand.'
@_op
def take_along_axis(arr, indices, axis) -> _V: 'out[i, j] = arr[i, indices[i, j]], for axis 1.'
@_op
def take_along_axis_double_grad(indices, grad_arr_grad=None, axis=...) -> _V: 'The gradient of `pd_op.take_along_axis_grad`.'
@_op
def take_along_axis_grad(arr, indices, out_grad, axis) -> _V: 'The gradient of `pd_op.take_along_axis`.'
@_op
def tan(x) -> _V: ...
@_op
def tan_(x) -> _V: '`pd_op.tan`, in place.'
@_op
def tan_grad(x, out_grad) -> _V: 'The gradient of `pd_op.tan`.'
@_op
def tanh(x) -> _V: 'The hyperbolic tangent.'
@_op
def tanh_(x) -> _V: '`pd_op.tanh`, in place.'
@_op
def tanh_double_grad(out, grad_out, grad_x_grad=None) -> _V: 'The gradient of `pd_op.tanh_grad`.'
@_op
def tanh_grad(out, out_grad) -> _V: 'The gradient of `pd_op.tanh`.'
@_op
def tanh_shrink(x) -> _V: 'x - tanh(x).'
@_op
def tanh_shrink_grad(x, out_grad) -> _V: 'The gradient of `pd_op.tanh_shrink`.'
@_op
def tanh_triple_grad(out, grad_out, grad_x_grad=None, out_grad_grad=None, grad_out_grad_grad=None) -> _V: 'The gradient of `pd_op.tanh_double_grad`.'
@_op
def temporal_shift(x, seg_num, shift_ratio=0.25, data_format='NCHW') -> _V: 'In clips of frames, some channels come from the frame before, and some from the next.'
@_op
def temporal_shift_grad(out_grad, seg_num, shift_ratio=0.25, data_format='NCHW') -> _V: 'The gradient of `pd_op.temporal_shift`.'
@_op
def tensor_to_array(x, joined, axis=0, use_stack=False) -> _V: 'Cut a tensor into an array like x: the inverse of `array_to_tensor`.'
@_op
def tensor_unfold(input, axis, size, step) -> _V: 'Windows along an axis, with their elements on a new last one. It is of eager mode only.'
@_op
def thresholded_relu(x, threshold=1.0, value=0.0) -> _V: 'x where it exceeds the threshold, and `value` elsewhere.'
@_op
def thresholded_relu_(x, threshold=1.0, value=0.0) -> _V: '`pd_op.thresholded_relu`, in place.'
@_op
def thresholded_relu_grad(x, out_grad, threshold=1.0, value=0.0) -> _V: 'The gradient of `pd_op.thresholded_relu`.'
@_op
def tile(x, repeat_times=()) -> _V: 'Copies of x side by side. The counts belong to the last axes.'
@_op
def tile_double_grad(grad_x_grad=None, repeat_times=...) -> _V: 'The gradient of `pd_op.tile_grad`.'
@_op
def tile_grad(x, out_grad, repeat_times) -> _V: 'The gradient of `pd_op.tile`.'
@_op
def top_p_sampling(x, ps, threshold=None, topp_seed=None, seed=-1, k=0, mode='truncate') -> _V: 'Draw from each row of probabilities, among the likeliest that add up to `ps`.'
@_op
def topk(x, k=1, axis=-1, largest=True, sorted=True) -> _V: 'The k largest or smallest elements along an axis, and their indices.'
@_op
def topk_grad(x, indices, out_grad, k, axis=-1, largest=True, sorted=True) -> _V: 'The gradient of `pd_op.topk`.'
@_op
def trace(x, offset=0, axis1=0, axis2=1) -> _V: 'The sum of a diagonal.'
@_op
def trace_grad(x, out_grad, offset=0, axis1=0, axis2=1) -> _V: 'The gradient of `pd_op.trace`.'
@_op
def transpose(x, perm) -> _V: 'Axis i of the result is axis perm[i] of x.'
@_op
def transpose_(x, perm) -> _V: '`pd_op.transpose`, in place.'
@_op
def transpose_double_grad(grad_x_grad=None, perm=...) -> _V: 'The gradient of `pd_op.transpose_grad`.'
@_op
def transpose_grad(out_grad, perm) -> _V: 'The gradient of `pd_op.transpose`.'
@_op
def triangular_solve(x, y, upper=True, transpose=False, unitriangular=False) -> _V: 'The solution of x @ out = y, or of x^T @ out = y, where only one triangle of x is read.'
@_op
def triangular_solve_grad(x, y, out, out_grad, upper=True, transpose=False, unitriangular=False) -> _V: 'The gradient of `pd_op.triangular_solve`.'
@_op
def tril(x, diagonal=0) -> _V: 'x, with zeros above a diagonal.'
@_op
def tril_(x, diagonal=0) -> _V: '`pd_op.tril`, in place.'
@_op
def tril_grad(out_grad, diagonal=0) -> _V: 'The gradient of `pd_op.tril`.'
@_op
def tril_indices(rows, cols, offset, dtype, place=...) -> _V: 'The rows and the columns of the elements on or below a diagonal.'
@_op
def trilinear_interp(x, out_size=None, size_tensor=None, scale_tensor=None, data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='trilinear', align_corners=True, align_mode=1) -> _V: 'Resize the spatial axes by trilinear interpolation.'
@_op
def trilinear_interp_grad(x, out_size=None, size_tensor=None, scale_tensor=None, output_grad=..., data_format='NCHW', out_d=0, out_h=0, out_w=0, scale=(), interp_method='trilinear', align_corners=True, align_mode=1) -> _V: 'The gradient of `pd_op.trilinear_interp`.'
@_op
def triu(x, diagonal=0) -> _V: 'x, with zeros below a diagonal.'
@_op
def triu_(x, diagonal=0) -> _V: '`pd_op.triu`, in place.'
@_op
def triu_grad(out_grad, diagonal=0) -> _V: 'The gradient of `pd_op.triu`.'
@_op
def triu_indices(row, col, offset, dtype, place=...) -> _V: 'The rows and the columns of the elements on or above a diagonal.'
@_op
def trunc(x) -> _V: ...
@_op
def trunc_(x) -> _V: '`pd_op.trunc`, in place.'
@_op
def trunc_divide(x, y) -> _V: 'x / y, rounded towards zero.'
@_op
def trunc_divide_(x, y) -> _V: '`pd_op.trunc_divide`, in place.'
@_op
def trunc_grad(out_grad) -> _V: 'The gradient of `pd_op.trunc`.'
@_op
def truncated_gaussian_random(shape, mean, std, seed, a, b, dtype='float32', place=...) -> _V: 'Numbers drawn from the part of a normal distribution between a and b.'
@_op
def unbind(x, axis=0) -> _V: '`unstack`, without the count.'
@_op
def unfold(x, kernel_sizes, strides, paddings, dilations) -> _V: 'The windows of an image, as [batch, channels * window area, windows].'
@_op
def unfold_grad(x, out_grad, kernel_sizes, strides, paddings, dilations) -> _V: 'The gradient of `pd_op.unfold`.'
@_op
def uniform(shape, min, max, dtype='float32', seed=0, place=...) -> _V: 'Numbers drawn evenly from [min, max).'
@_op
def uniform_inplace(x, min=-1.0, max=1.0, seed=0, diag_num=0, diag_step=0, diag_val=1.0) -> _V: '`uniform`, like x. `diag_num` elements, with gaps of `diag_step`, are `diag_val`.'
@_op
def uniform_inplace_(x, min=-1.0, max=1.0, seed=0, diag_num=0, diag_step=0, diag_val=1.0) -> _V: '`pd_op.uniform_inplace`, in place.'
@_op
def uniform_inplace_grad(out_grad, min=-1.0, max=1.0, seed=0, diag_num=0, diag_step=0, diag_val=1.0) -> _V: 'The gradient of `pd_op.uniform_inplace`.'
@_op
def unique(x, return_index=False, return_inverse=False, return_counts=False, axis=(), dtype='int64', is_sorted=True) -> _V: 'The distinct elements, the first index of each, the place of each element, and the counts.'
@_op
def unique_consecutive(x, return_inverse=False, return_counts=False, axis=(), dtype='int64') -> _V: "The first of each run of equal elements, the run of each element, and the runs' lengths."
@_op
def unpool(x, indices, output_size, ksize, strides=(2, 2), padding=(0, 0), data_format='NCHW') -> _V: 'An image of zeros, with the elements of x at the positions that a max pooling gave.'
@_op
def unpool3d(x, indices, ksize, strides=(1, 1, 1), paddings=(0, 0, 0), output_size=(0, 0, 0), data_format='NCDHW') -> _V: 'A volume of zeros, with the elements of x at the positions that a max pooling gave.'
@_op
def unpool3d_grad(x, indices, out=None, out_grad=..., ksize=..., strides=(1, 1, 1), paddings=(0, 0, 0), output_size=(0, 0, 0), data_format='NCDHW') -> _V: 'The gradient of `pd_op.unpool3d`.'
@_op
def unpool_grad(x, indices, out=None, out_grad=..., output_size=..., ksize=..., strides=(2, 2), padding=(0, 0), data_format='NCHW') -> _V: 'The gradient of `pd_op.unpool`.'
@_op
def unsqueeze(x, axis=()) -> _V: 'Insert axes of size 1, one after the other.'
@_op
def unsqueeze_(x, axis=()) -> _V: '`pd_op.unsqueeze`, in place.'
@_op
def unsqueeze_double_grad(grad_x_grad=None, axis=...) -> _V: 'The gradient of `pd_op.unsqueeze_grad`.'
@_op
def unsqueeze_grad(x, out_grad, axis) -> _V: 'The gradient of `pd_op.unsqueeze`.'
@_op
def unstack(x, axis=0, num=0) -> _V: 'The slices of x along an axis, without that axis.'
@_op
def unstack_grad(out_grad, axis=0) -> _V: 'The gradient of `pd_op.unstack`.'
@_op
def update_loss_scaling_(x, found_infinite, prev_loss_scaling, in_good_steps, in_bad_steps, stop_update, incr_every_n_steps, decr_every_n_nan_or_inf, incr_ratio, decr_ratio) -> _V: 'Zero the gradients after an overflow. Change the scale after a run of bad or good steps.'
@_op
def var(x, axis=(), keepdim=False, unbiased=True, correction=1.0) -> _V: 'The sum of squared deviations over n - correction.'
@_op
def var_grad(x, out_grad, axis=(), keepdim=False, unbiased=True, correction=1.0) -> _V: 'The gradient of `pd_op.var`.'
@_op
def variable_length_memory_efficient_attention(query, key, value, seq_lens, kv_seq_lens, mask=None, scale=..., causal=False, pre_cache_length=0) -> _V: 'Attention over [batch, head, position, feature], with `pre_cache_length` further keys.'
@_op
def variance(x, axis=(), keepdim=False) -> _V: 'The mean of the squared deviations.'
@_op
def view_dtype(input, dtype) -> _V: 'The same bytes as another dtype. The last axis grows or shrinks to suit its width.'
@_op
def view_dtype_grad(input, out_grad, dtype) -> _V: 'The gradient of `pd_op.view_dtype`.'
@_op
def view_shape(input, dims=()) -> _V: 'The same elements in another shape, in which one size may be -1.'
@_op
def view_shape_double_grad(grad_input_grad=None, dims=()) -> _V: 'The gradient of `pd_op.view_shape_grad`.'
@_op
def view_shape_grad(input, out_grad, dims=()) -> _V: 'The gradient of `pd_op.view_shape`.'
@_op
def view_slice(input, begin_idx, end_idx) -> _V: 'input[begin_idx:end_idx], which in Paddle is a view.'
@_op
def viterbi_decode(potentials, transition_params, lengths, include_bos_eos_tag=True) -> _V: 'The best tags for potentials [batch, time, tags]. The last two tags may be stop and start.'
@_op
def warpctc(logits, label, logits_length=None, labels_length=None, blank=0, norm_by_times=False) -> _V: 'The CTC loss of logits [time, batch, classes]. It is 0 if the labels do not fit in time.'
@_op
def warpctc_grad(logits, logits_length=None, warpctcgrad=..., loss_grad=..., blank=0, norm_by_times=False) -> _V: 'The gradient of `pd_op.warpctc`.'
@_op
def warprnnt(input, label, input_lengths, label_lengths, blank=0, fastemit_lambda=0.0) -> _V: 'The transducer loss of log probabilities [batch, time, labels + 1, classes].'
@_op
def warprnnt_grad(input, input_lengths, warprnntgrad, loss_grad, blank=0, fastemit_lambda=0.0) -> _V: 'The gradient of `pd_op.warprnnt`.'
@_op
def weight_dequantize(x, scale, algo='weight_only_int8', group_size=-1) -> _V: "The weight that packed levels stand for. As Paddle's kernel does, it takes `arch` for 80."
@_op
def weight_only_linear(x, weight, bias=None, weight_scale=..., weight_dtype=..., arch=80, group_size=-1) -> _V: 'x @ weight + bias, for a weight from `weight_quantize`.'
@_op
def weight_only_linear_grad(x, weight, bias=None, weight_scale=..., out_grad=..., weight_dtype=..., arch=80, group_size=-1) -> _V: 'The gradient of `pd_op.weight_only_linear`.'
@_op
def weight_quantize(x, algo='weight_only_int8', arch=80, group_size=-1) -> _V: 'The packed levels of a weight, and their scales. `llm.int8` only transposes the levels.'
@_op
def where(condition, x, y) -> _V: 'x where the condition holds, and y elsewhere.'
@_op
def where_(condition, x, y) -> _V: '`pd_op.where`, in place.'
@_op
def where_double_grad(condition, grad_x_grad=None, grad_y_grad=None) -> _V: 'The gradient of `pd_op.where_grad`.'
@_op
def where_grad(condition, x, y, out_grad) -> _V: 'The gradient of `pd_op.where`.'
@_op
def yolo_box(x, img_size, anchors=(), class_num=1, conf_thresh=0.01, downsample_ratio=32, clip_bbox=True, scale_x_y=1.0, iou_aware=False, iou_aware_factor=0.5) -> _V: 'The box and the class scores of each prediction; zeros if its confidence is too low.'
@_op
def yolo_loss(x, gt_box, gt_label, gt_score=None, anchors=(), anchor_mask=(), class_num=1, ignore_thresh=0.7, downsample_ratio=32, use_label_smooth=True, scale_x_y=1.0) -> _V: 'The loss of each image. A true box is a centre and a size, as parts of a square image.'
@_op
def yolo_loss_grad(x, gt_box, gt_label, gt_score=None, objectness_mask=None, gt_match_mask=None, loss_grad=..., anchors=(), anchor_mask=(), class_num=1, ignore_thresh=0.7, downsample_ratio=32, use_label_smooth=True, scale_x_y=1.0) -> _V: 'The gradient of `pd_op.yolo_loss`.'
