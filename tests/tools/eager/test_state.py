import collections
import dataclasses
import logging
import random
import types

import numpy as np
import pytest

pytestmark = pytest.mark.paddle


@pytest.fixture
def state(paddle):
    from irtool.tools.eager import state

    return state


def kept(state, layer):
    return state.tensors_kept(state.tensors_of([layer]))


@dataclasses.dataclass(slots=True)
class Meter:
    count: int = 0
    seen: list = dataclasses.field(default_factory=list)


def test_attributes_are_kept_at_any_depth(paddle, state):
    layer = paddle.nn.Linear(1, 1)
    layer.log = {"steps": [[1]], "recent": collections.deque([1], 2), "n": collections.Counter("a")}
    layer.config = types.SimpleNamespace(meter=Meter(), totals=np.zeros(2), pair=({1}, 2))
    layer.generator, layer.logger = np.random.default_rng(0), logging.getLogger()
    before = repr([layer.log, layer.config])
    with pytest.raises(KeyError), state.attributes_kept([layer]):
        layer.log["steps"][0].append(2)
        layer.log["recent"].extend([2, 3])
        layer.log["n"].update("ab")
        layer.config.meter.count += 1
        layer.config.meter.seen.append(1)
        layer.config.totals += 1
        layer.config.pair[0].add(2)
        layer.config.new = layer.new = layer.generator.random()
        layer.eval()
        raise KeyError
    assert repr([layer.log, layer.config]) == before
    assert layer.training and not hasattr(layer, "new")
    assert layer.generator.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("sparse", [False, True])
def test_a_gradient_is_kept_as_it_was(paddle, state, sparse):
    layer = paddle.nn.Embedding(4, 1, sparse=sparse)
    weight = layer.weight
    layer(paddle.to_tensor([1, 1, 3])).sum().backward()
    with kept(state, layer):
        assert weight.grad is None
        layer(paddle.to_tensor([0])).sum().backward()
        assert state.to_array(weight.grad).ravel().tolist() == [1, 0, 0, 0]
    assert weight.grad.is_selected_rows() == sparse
    layer(paddle.to_tensor([2])).sum().backward()
    assert state.to_array(weight.grad).ravel().tolist() == [0, 2, 1, 1]


@pytest.mark.parametrize("sparse", [False, True])
def test_no_gradient_is_left_where_there_was_none(paddle, state, sparse):
    layer = paddle.nn.Embedding(4, 1, sparse=sparse)
    with kept(state, layer):
        layer(paddle.to_tensor([0])).sum().backward()
    assert layer.weight.grad is None
    before = layer.weight.numpy()
    paddle.optimizer.SGD(1.0, layer.parameters(), weight_decay=0.5).step()
    np.testing.assert_array_equal(layer.weight.numpy(), before)


def test_data_and_flags_are_kept_in_tensors_at_any_depth(paddle, state):
    layer = paddle.nn.Linear(1, 1)
    layer.cache = {"rows": [paddle.to_tensor([float("nan"), 0.0])]}
    (held,) = layer.cache["rows"]
    with kept(state, layer):
        held[1] = -0.0
        held.unsqueeze_(0)
        layer.bias.set_value(paddle.ones([1]))
        layer.weight.stop_gradient = True
    assert str(held.tolist()) == "[nan, 0.0]"
    assert layer.bias.item() == 0 and not layer.weight.stop_gradient


def test_generators_are_kept(paddle, state):
    def draws():
        return random.random(), np.random.rand(), paddle.rand([]).item()

    with state.generators_kept():
        inside = draws()
    assert draws() == inside


def test_an_attribute_of_none_comes_back(paddle):
    from irtool.tools.eager.patches import replaced

    owner = types.SimpleNamespace(name=None)
    with replaced(owner, "name", 1), replaced(owner, "other", 2):
        assert vars(owner) == {"name": 1, "other": 2}
    assert vars(owner) == {"name": None}
