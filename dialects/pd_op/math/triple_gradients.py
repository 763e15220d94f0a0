"""The `X_triple_grad` ops that Paddle has."""

from irtool.dialects import pd
from irtool.ir.autodiff.higher_gradients import triple_gradient

_BY_X = "x grad_out grad_x_grad"
_BY_OUT = "out grad_out grad_x_grad"
_BOTH_SEEDS = "grad_x_grad grad_y_grad"
_PRODUCT = f"x y grad_out {_BOTH_SEEDS}"

triple_gradient(pd.abs_double_grad, "x", "grad_x_grad")
triple_gradient(pd.add_double_grad, _BOTH_SEEDS, _BOTH_SEEDS, shape_only=True)
for _op in (pd.sin_double_grad, pd.cos_double_grad, pd.pow_double_grad):
    triple_gradient(_op, _BY_X, _BY_X)
for _op in (pd.tanh_double_grad, pd.sigmoid_double_grad):
    triple_gradient(_op, _BY_OUT, _BY_OUT)
for _op in (pd.multiply_double_grad, pd.matmul_double_grad):
    triple_gradient(_op, _PRODUCT, _PRODUCT)
