"""Functions of a 2x2 tensor that do what Paddle's translator loses."""

import numpy as np
import paddle
from paddle.autograd import PyLayer

HABITS = {}


def habit(function):
    HABITS[function.__name__] = function
    return function


@habit
def no_grad(x):
    with paddle.no_grad():
        norm = paddle.linalg.norm(x)
    return x / norm


@paddle.no_grad()
def _largest(x):
    return x.max()


@habit
def no_grad_as_decorator(x):
    return x * _largest(x)


@habit
def grad_enabled_again(x):
    with paddle.set_grad_enabled(False):
        fixed = x.sin()
        with paddle.enable_grad():
            free = x.cos() * fixed
    return free * fixed


@habit
def no_grad_in_a_branch(x):
    if x.sum() > 0:
        with paddle.no_grad():
            y = x * x
    else:
        y = x
    return y * x


@habit
def loop_under_no_grad(x):
    with paddle.no_grad():
        y = x * 1
        while y.sum() < 100:
            y = y * 2
    return y * x


@habit
def writes_under_no_grad(x):
    h = x * 2
    with paddle.no_grad():
        h[0] = x[1]
        h.add_(x)
    return h * h


@habit
def flag_on_a_result(x):
    h = x * x
    h.stop_gradient = True
    return h * x


@habit
def flag_after_a_use(x):
    h = x * x
    y = h * 3
    h.stop_gradient = True
    return y + h * x


@habit
def detached_and_trainable(x):
    leaf = (x * x).detach()
    leaf.stop_gradient = False
    return leaf * x


@habit
def item(x):
    return x * x.sum().item() * float(x.max())


@habit
def gradient_without_a_graph(x):
    leaf = x.detach()
    leaf.stop_gradient = False
    (slope,) = paddle.grad((leaf * x).sin(), leaf)
    return slope * x


@habit
def write_to_a_row(x):
    h = x * 2
    h[0][1] = 10
    return h.detach() * x  # eager mode's own gradient would miss the write


@habit
def write_under_a_view(x):
    h = x * 2
    flat = h.reshape([4])
    h[0] = 0
    return flat.detach() * x.sum()


@habit
def hook(x):
    h = x * x
    h.register_hook(lambda g: g.clip(-1, 1))
    return h * h


@habit
def hook_after_a_use(x):
    h = x * x
    y = h * 5
    h.register_hook(lambda g: -g)
    return y + h


@habit
def hook_that_only_looks(x):
    h = x * x
    h.register_hook(lambda g: None)
    return h * h


class Round(PyLayer):
    @staticmethod
    def forward(ctx, x, slope=1.0):
        ctx.slope = slope
        return paddle.round(x)

    @staticmethod
    def backward(ctx, g):
        return g * ctx.slope


@habit
def straight_through(x):
    return Round.apply(x * x, slope=2.0) * Round.apply(x)


@habit
def py_layer_in_a_branch(x):
    y = Round.apply(x) if x.sum() > 0 else x
    return y * x


@habit
def py_layer_under_no_grad(x):
    with paddle.no_grad():
        y = Round.apply(x)
    return y * x


class Saves(PyLayer):
    """It keeps an input, an output and a value in between, and has arguments of every kind."""

    @staticmethod
    def forward(ctx, x, count, others, fixed):
        between = x.sin()
        y = between * others[0] + others[1] * fixed
        ctx.save_for_backward(x, y)
        ctx.between = between
        rounded = y.round()
        ctx.mark_non_differentiable(rounded)
        return y, y * count, rounded, x.argmax()

    @staticmethod
    def backward(ctx, g, h, *_):
        x, y = ctx.saved_tensor()
        return g * x * y + h * ctx.between, [g * 2, h * y], None


@habit
def saved_tensors(x):
    y, z, rounded, _ = Saves.apply(x * 0.5, 3, [x.cos(), x * x], paddle.ones([2, 2]))
    return y * z + rounded * x


class Reverses(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, g):
        return -g


@habit
def input_returned(x):
    h = x * 2
    return Reverses.apply(h) * h


class Overwrites(PyLayer):
    @staticmethod
    def forward(ctx, x):
        x.scale_(2.0)
        ctx.save_for_backward(x.exp())
        return x

    @staticmethod
    def backward(ctx, g):
        (saved,) = ctx.saved_tensor()
        saved[0] = 1
        return g * saved


@habit
def py_layer_in_place(x):
    return Overwrites.apply(x * 0.5) * x


class ThroughNumPy(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * x

    @staticmethod
    def backward(ctx, g):
        return paddle.to_tensor(np.sort(g.numpy()))


class Frozen(paddle.nn.Layer):
    """It uses one sublayer twice, and trains it the first time only."""

    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(2, 2)

    def forward(self, x):
        h = self.linear(x)
        for parameter in self.parameters():
            parameter.stop_gradient = True
        y = self.linear(h)
        for parameter in self.parameters():
            parameter.stop_gradient = False
        return y


class Averages(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", paddle.ones([2]))

    def forward(self, x):
        with paddle.no_grad():
            self.mean.scale_(0.5).add_(x.mean(0))
        return x * self.mean


class Halves(paddle.nn.Layer):
    def forward(self, x):
        return x if self.training else x / 2
