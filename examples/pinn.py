"""A physics-informed network on SiLU, trained by Paddle's optimizer: python examples/pinn.py

It solves u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0, whose solution is sin(pi x). The loss holds
u'', so its gradient needs the third derivative of SiLU. Paddle 3.3 gets that wrong.
For comparison, it also trains in plain Paddle, with SiLU spelt as x * sigmoid(x).
"""

import math
import time

import paddle
from paddle import nn

import irtool


def curvature_by_irtool(net):
    program = irtool.capture(net, paddle.static.InputSpec([None, 1], name="x"))
    layer = irtool.to_layer(irtool.apply(program, "laplacian{wrt=x}"))  # it shares the parameters
    return lambda x: layer(x)["out0@LAPLACIAN"]


def curvature_by_paddle(net):
    def curvature(points):
        h = x = points.detach()
        x.stop_gradient = False
        for layer in net:
            h = h * nn.functional.sigmoid(h) if isinstance(layer, nn.Silu) else layer(h)
        (slope,) = paddle.grad(h, x, create_graph=True)
        return paddle.grad(slope, x, create_graph=True)[0]

    return curvature


def train(steps=600, curvature_of=curvature_by_irtool):
    """The largest error of the solution."""
    paddle.seed(0)
    net = nn.Sequential(nn.Linear(1, 32), nn.Silu(), nn.Linear(32, 32), nn.Silu(), nn.Linear(32, 1))
    curvature = curvature_of(net)

    x = paddle.linspace(-1, 1, 256).reshape([-1, 1])
    ends = paddle.to_tensor([[-1.0], [1.0]])
    solution = paddle.sin(math.pi * x)
    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.02, steps)
    optimizer = paddle.optimizer.Adam(rate, parameters=net.parameters())
    for _ in range(steps):
        residual = curvature(x) + math.pi**2 * solution
        loss = (residual**2).mean() + 10 * (net(ends) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
    return (net(x) - solution).abs().max().item()


if __name__ == "__main__":
    for name, curvature_of in [("irtool", curvature_by_irtool), ("Paddle", curvature_by_paddle)]:
        start = time.process_time()
        error = train(curvature_of=curvature_of)
        print(f"{name}: largest error {error:.1e}, in {time.process_time() - start:.1f} s")
