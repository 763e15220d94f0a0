"""A physics-informed network on GELU, trained by Paddle's optimizer: python examples/pinn.py

It solves u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0, whose solution is sin(pi x). The loss holds
u'', so its gradient needs the third derivative of GELU. Paddle lacks that, and irtool supplies it.
"""

import math

import paddle
from paddle import nn

import irtool


def train(steps=600):
    """The largest error of the solution."""
    paddle.seed(0)
    net = nn.Sequential(nn.Linear(1, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 1))

    # Each row of the output depends on its own x alone, so a seed of ones gives u' and then u''.
    program = irtool.capture(net, paddle.static.InputSpec([None, 1], name="x"))
    program = irtool.apply(program, "vjp{of=out0 wrt=x seed=ones suffix=_1}")
    program = irtool.apply(program, "vjp{of=x_1 wrt=x seed=ones suffix=_2}")
    derivatives = irtool.to_layer(program)  # it shares the parameters of net

    x = paddle.linspace(-1, 1, 64).reshape([-1, 1])
    ends = paddle.to_tensor([[-1.0], [1.0]])
    solution = paddle.sin(math.pi * x)
    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.02, steps)
    optimizer = paddle.optimizer.Adam(rate, parameters=net.parameters())
    for step in range(steps):
        residual = derivatives(x)["x_2"] + math.pi**2 * solution
        loss = (residual**2).mean() + 10 * (net(ends) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.2e}")
    return (net(x) - solution).abs().max().item()


if __name__ == "__main__":
    print(f"largest error: {train():.1e}")
