"""A physics-informed network on SiLU, trained by Paddle's optimizer: python examples/pinn.py

It solves Poisson's equation, u_xx + u_yy = -pi^2 / 2 * f, on the square from -1 to 1 with u = 0
on the edges. Its solution is f itself, which is cos(pi x / 2) cos(pi y / 2).

The loss holds second derivatives, so its gradient needs the third derivative of SiLU, which
Paddle 3.3 gets wrong once the network's output is freed. For comparison, plain Paddle trains the
same network on x * sigmoid(x).
"""

import math
import time

import paddle
from paddle import nn

import irtool

SIDE = 32  # points along each edge


def laplacian_by_irtool(net):
    program = irtool.capture(net, paddle.static.InputSpec([None, 2], name="xy"))
    layer = irtool.to_layer(irtool.apply(program, "laplacian{wrt=xy}"))  # it shares the parameters
    return lambda points: layer(points)["out0@LAPLACIAN"]


def laplacian_by_paddle(net):
    def laplacian(points):
        h = xy = points.detach()
        xy.stop_gradient = False
        for layer in net:
            h = h * nn.functional.sigmoid(h) if isinstance(layer, nn.Silu) else layer(h)
        (slopes,) = paddle.grad(h, xy, create_graph=True)
        rows = [paddle.grad(slopes[:, axis], xy, create_graph=True)[0] for axis in range(2)]
        return rows[0][:, :1] + rows[1][:, 1:]

    return laplacian


def train(steps=600, laplacian_of=laplacian_by_irtool):
    """The largest error of the solution."""
    paddle.seed(0)
    net = nn.Sequential(nn.Linear(2, 32), nn.Silu(), nn.Linear(32, 32), nn.Silu(), nn.Linear(32, 1))
    laplacian = laplacian_of(net)

    ticks = paddle.linspace(-1, 1, SIDE)
    points = paddle.stack(paddle.meshgrid(ticks, ticks), -1).reshape([-1, 2])
    edges = points[points.abs().max(-1) > 1 - 1 / SIDE]
    solution = paddle.cos(math.pi / 2 * points).prod(-1, keepdim=True)

    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.04, steps)
    optimizer = paddle.optimizer.Adam(rate, beta2=0.9, parameters=net.parameters())
    for _ in range(steps):
        residual = laplacian(points) + math.pi**2 / 2 * solution
        loss = (residual**2).mean() + 10 * (net(edges) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
    return (net(points) - solution).abs().max().item()


if __name__ == "__main__":
    for name, laplacian_of in [("irtool", laplacian_by_irtool), ("Paddle", laplacian_by_paddle)]:
        start = time.process_time()
        error = train(laplacian_of=laplacian_of)
        print(f"{name}: largest error {error:.1e}, in {time.process_time() - start:.1f} s")
