import copy
import pickle

import numpy as np
import pytest

import irtool
from irtool import Builder, IRError, pd
from irtool.ir.core.weights import Weights
from irtool.passes.pipeline import Pass

NET = """%a = parameter() {parameter_name:"a"} : tensor<f64>
%b = parameter() {parameter_name:"b"} : tensor<f64>
%x = data() {name:"x"} : tensor<f64>
fetch(add(multiply(%x, square(%a)), %b)) {name:"y"}
"""


def linked(followed=True):
    live = {"a": np.array(2.0), "b": np.array(1.0)}
    program = irtool.parse(NET)
    program.weights = Weights.linked_to(live, np.array)
    program.weights.link.followed = followed
    return program, live


def train(live):
    for array in live.values():
        array += 1


def y(program):
    return irtool.run(program, {"x": 1.0})["y"]


OLD, NEW = 5, 11


def test_weights_are_copies_until_the_link_is_followed():
    program, live = linked(followed=False)
    relative = irtool.apply(program, "cse")
    train(live)
    assert y(program) == y(relative) == OLD
    program.weights.link.followed = True
    assert y(program) == y(relative) == NEW


@pytest.mark.parametrize("pipeline", ["decompose,cse,dce", "vjp{seed=ones}", "vmap{size=1}"])
def test_passes_keep_the_link(pipeline):
    program, _ = linked()
    assert irtool.apply(program, pipeline).weights.tensors.keys() == {"a", "b"}


def test_a_folded_program_keeps_all_the_old_weights():
    program, live = linked()
    folded = irtool.apply(program, "fold-weights")
    train(live)
    assert (y(folded), y(program)) == (OLD, NEW)


def test_a_pass_that_makes_a_constant_of_a_weight_keeps_all_the_old_weights():
    def bake(program):
        a = program.inputs["a"]
        with Builder.after(a.op):
            a.replace_uses(pd.full(shape=[], value=float(program.weight(a)), dtype=a.dtype))

    program, live = linked()
    baked = irtool.apply(program, Pass("bake", bake, "rewrite", ""))
    train(live)
    assert y(baked) == OLD


def test_a_weight_that_is_computed_by_hand_ends_the_link_and_a_fresh_one_does_not():
    program, live = linked()
    computed, fresh = program.clone(), program.clone()
    computed.weights["b"] = computed.weights["a"] * 0
    fresh.weights["b"] = np.array(0.0)
    train(live)
    assert (y(computed), y(fresh)) == (4, 9)


def test_a_selection_of_the_weights_stays_linked():
    program, _ = linked()
    program.weights = {name: data for name, data in program.weights.items() if name == "a"}
    assert list(program.weights.tensors) == ["a"]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_deep_copy_owns_the_present_weights(copied):
    program, live = linked()
    train(live)
    other = copied(program)
    train(live)
    assert y(other) == NEW


def in_scope(scope, name):
    return np.array(scope.find_var(name).get_tensor())


@pytest.mark.paddle
def test_to_paddle_leaves_what_was_trained_in_the_scope(paddle):
    program, scope = linked(followed=False)[0], paddle.static.Scope()
    taken = irtool.from_paddle(irtool.to_paddle(program, scope), scope)
    folded = irtool.apply(taken, "fold-weights")
    scope.find_var("b").get_tensor().set(np.array(7.0), paddle.CPUPlace())
    irtool.to_paddle(irtool.apply(taken, "cse"), scope)
    assert in_scope(scope, "b") == 7
    with pytest.raises(IRError, match="computed before 'b' changed"):
        irtool.to_paddle(folded, scope)
    irtool.to_paddle(linked()[0], scope)  # another model
    assert in_scope(scope, "b") == 1
