"""Models with their losses, as people train them in eager mode."""

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

Example = tuple[Any, list[Any]]
"""A layer that gives a loss, and its arguments."""


class Classifier(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.network = paddle.vision.models.resnet50()

    def forward(self, images: Any, labels: Any) -> Any:
        return functional.cross_entropy(self.network(images), labels)


def _block(inputs: int, outputs: int, stride: int = 1) -> Any:
    convolution = nn.Conv2D(inputs, outputs, 3, stride, 1, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.Silu())


class Detector(nn.Layer):
    """One stage, with a feature pyramid. NumPy matches its cells with the boxes."""

    def __init__(self, width: int = 32, classes: int = 20) -> None:
        super().__init__()
        self.stem = nn.Sequential(_block(3, width, 2), _block(width, width, 2))
        self.stages = nn.LayerList(
            nn.Sequential(_block(width, width, 2), *(_block(width, width) for _ in range(6)))
            for _ in range(3)
        )
        self.heads = nn.LayerList(
            nn.Sequential(
                _block(width, width), _block(width, width), nn.Conv2D(width, 4 + classes, 1)
            )
            for _ in range(3)
        )

    def forward(self, images: Any, boxes: Any, labels: Any) -> Any:
        x, levels = self.stem(images), []
        for stage in self.stages:
            levels.append(x := stage(x))
        for level in (1, 0):
            levels[level] += functional.interpolate(levels[level + 1], scale_factor=2)
        cells = paddle.concat([head(x).flatten(2) for head, x in zip(self.heads, levels)], 2)
        loss = 0
        for found, wanted, label in zip(cells.transpose([0, 2, 1]), boxes, labels):
            corners = functional.sigmoid(found[:, :4])
            distances = np.abs(corners.numpy()[None] - wanted.numpy()[:, None]).sum(-1)
            matched = paddle.to_tensor(distances.argmin(1))
            loss += functional.smooth_l1_loss(corners[matched], wanted)
            loss += functional.cross_entropy(found[matched][:, 4:], label)
        return loss


def _rms_norm(x: Any, scale: Any) -> Any:
    return x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * scale


def _rotated(x: Any) -> Any:
    length, size = x.shape[-2:]
    rates = 10000 ** (-paddle.arange(0, size, 2, "float32") / size)
    angles = paddle.outer(paddle.arange(length, dtype="float32"), rates).tile([1, 2])
    turned = paddle.concat([-x[..., size // 2 :], x[..., : size // 2]], -1)
    return x * angles.cos() + turned * angles.sin()


class Decoder(nn.Layer):
    """A layer of Llama's design."""

    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__()
        sizes = [(width, 3 * width), (width, width), (width, 6 * width), (3 * width, width)]
        self.linears = nn.LayerList(nn.Linear(*size, bias_attr=False) for size in sizes)
        ones = nn.initializer.Constant(1)
        self.scales = self.create_parameter([2, width], default_initializer=ones)
        self.heads = heads

    def forward(self, x: Any) -> Any:
        batch, length, width = x.shape
        mixed = self.linears[0](_rms_norm(x, self.scales[0]))
        q, k, v = (
            mixed.reshape([batch, length, 3, self.heads, -1]).transpose([2, 0, 3, 1, 4]).unbind()
        )
        scores = paddle.matmul(_rotated(q), _rotated(k), transpose_y=True) / q.shape[-1] ** 0.5
        weights = functional.softmax(scores + paddle.full([length, length], -1e9).triu(1))
        x = x + self.linears[1](
            (weights @ v).transpose([0, 2, 1, 3]).reshape([batch, length, width])
        )
        gate, up = self.linears[2](_rms_norm(x, self.scales[1])).chunk(2, -1)
        return x + self.linears[3](functional.silu(gate) * up)


class LanguageModel(nn.Layer):
    def __init__(self, width: int = 256, words: int = 2000) -> None:
        super().__init__()
        layers = nn.Embedding(words, width), Decoder(width), Decoder(width), nn.Linear(width, words)
        self.layers = nn.Sequential(*layers)

    def forward(self, tokens: Any) -> Any:
        return functional.cross_entropy(self.layers(tokens[:, :-1]), tokens[:, 1:])


def _integers(end: int, *shape: int) -> Any:
    return paddle.randint(0, end, list(shape))


EXAMPLES: dict[str, Callable[[], Example]] = {
    "ResNet-50": lambda: (Classifier(), [paddle.randn([2, 3, 224, 224]), _integers(1000, 2)]),
    "a detector": lambda: (
        Detector(),
        [paddle.randn([2, 3, 128, 128]), paddle.rand([2, 5, 4]), _integers(20, 2, 5)],
    ),
    "a two-layer language model": lambda: (LanguageModel(), [_integers(2000, 2, 129)]),
}
