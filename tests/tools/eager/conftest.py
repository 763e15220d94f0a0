import pytest


@pytest.fixture
def models(paddle):
    import eager_models

    return eager_models
