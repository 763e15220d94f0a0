import pytest


@pytest.fixture
def paddle():
    """Paddle in eager mode, and seeded."""
    import paddle

    was_static = not paddle.in_dynamic_mode()
    paddle.disable_static()
    paddle.seed(0)
    yield paddle
    if was_static:
        paddle.enable_static()


@pytest.fixture
def models(paddle):
    import eager_models

    return eager_models
