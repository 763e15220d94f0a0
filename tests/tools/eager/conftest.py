import pytest


@pytest.fixture
def models(paddle):
    import eager_models

    return eager_models


@pytest.fixture
def habits(paddle):
    import eager_habits

    return eager_habits
