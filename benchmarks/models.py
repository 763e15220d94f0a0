"""The networks, as Paddle's static programs with Paddle's initial weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import paddle

paddle.enable_static()


class Model(NamedTuple):
    title: str
    layer: Callable[[], Any]
    shape: tuple[int, ...]


class Traced(NamedTuple):
    main: Any
    startup: Any
    x: Any
    y: Any
    sources: list[Any]  # x and the trainable parameters


def _encoder(width: int, inner: int, layers: int, activation: str) -> Any:
    layer = paddle.nn.TransformerEncoderLayer(width, 4, inner, dropout=0.0, activation=activation)
    return paddle.nn.TransformerEncoder(layer, layers)


MODELS = {
    "resnet": Model("ResNet-50", paddle.vision.models.resnet50, (1, 3, 224, 224)),
    "mobilenet": Model("MobileNetV2", paddle.vision.models.mobilenet_v2, (1, 3, 224, 224)),
    "encoder": Model("4-layer encoder", lambda: _encoder(256, 1024, 4, "gelu"), (8, 128, 256)),
}
DEEP = Model("24-layer encoder", lambda: _encoder(128, 512, 24, "gelu"), (8, 128, 128))
BIG = Model("160-layer encoder", lambda: _encoder(64, 128, 160, "relu"), (-1, 16, 64))


def trace(model: Model) -> Traced:
    main, startup = paddle.static.Program(), paddle.static.Program()
    paddle.seed(0)
    with paddle.static.program_guard(main, startup):
        x = paddle.static.data("x", model.shape, "float32")
        x.stop_gradient = False
        layer = model.layer()
        layer.eval()
        y = layer(x)
    parameters = [
        parameter
        for parameter in main.global_block().all_parameters()
        if not parameter.stop_gradient
    ]
    return Traced(main, startup, x, y, [x, *parameters])
