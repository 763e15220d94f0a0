"""An ordinary training script: a network that learns u'' = -sin(x), from its second derivative."""

import paddle

paddle.seed(0)
net = paddle.nn.Sequential(paddle.nn.Linear(1, 16), paddle.nn.Silu(), paddle.nn.Linear(16, 1))
optimizer = paddle.optimizer.Adam(0.01, parameters=net.parameters())

for _ in range(1000):
    x = paddle.rand([32, 1])
    x.stop_gradient = False
    (slope,) = paddle.grad(net(x), x, create_graph=True)
    (curvature,) = paddle.grad(slope, x, create_graph=True)
    loss = (curvature + x.sin()).square().mean() + net(paddle.zeros([1, 1])).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
