"""`irtool diff LOG --each-dump`."""

import pytest

import irtool
from irtool import Builder, DType, Program, TensorType, pd


def program(function, weights=()):
    built = Program()
    x = built.add_input("x", TensorType([2, 3], DType.float32))
    shapes = [built.add_input(name, TensorType([2], DType.int64)) for name in weights]
    with Builder(built.block):
        y = function(x, *shapes)
    built.add_outputs({"y": y})
    return built


START = program(lambda x: pd.reshape(x + x, [3, 2]))
RIGHT = program(lambda x: pd.reshape(x * 2, [3, 2]))
WRONG = program(lambda x: pd.reshape(x * x, [3, 2]))


@pytest.fixture
def check(cli, tmp_path):
    def run(*dumps, **titled):
        titles = [f"builtin.module after p{index}_pass" for index in range(len(dumps))]
        entries = [*zip(titles, dumps), *titled.values()]
        log = tmp_path / "passes.log"
        log.write_text("".join(f"IRPrinting on {title} pass\n{text}\n" for title, text in entries))
        return cli("diff", log, "--each-dump")

    return run


def test_right_passes_are_ok(check):
    status, out, _ = check(START, START, RIGHT)
    assert status == 0
    assert "3 dumps, of which 1 differs" in out


def test_a_wrong_pass_is_named_even_if_a_later_one_undoes_it(check):
    status, _, err = check(START, RIGHT, WRONG, WRONG, START)
    assert status == 1
    assert "p2_pass (dump 3) changes the results" in err
    assert "p1_pass" not in err
    assert "p3_pass" not in err


def test_folded_constants_make_their_pass_unknown_and_later_ones_are_still_checked(check):
    folded = program(lambda x, shape: pd.reshape(x + x, shape), ["folded"])
    status, _, err = check(START, folded)
    assert status == 3
    assert "p1_pass (dump 2): the log does not hold the values of the new inputs 'folded'" in err
    wrong = program(lambda x, shape: pd.reshape(x * x, shape), ["folded"])
    status, _, err = check(START, folded, wrong)
    assert status == 1
    assert "p2_pass (dump 3) changes the results" in err


def test_what_cannot_be_compared_is_unknown(check):
    broken = str(RIGHT).replace("(%0,", "(%99,")
    status, _, err = check(START, broken, START)
    assert (status, "cannot be read" in err) == (3, True)
    status, _, err = check(START, RIGHT, region=("pd_op.while after inplace_pass", WRONG))
    assert (status, "dump of a region" in err) == (3, True)


def test_a_dump_that_cannot_be_read_hides_no_wrong_pass(check):
    status, _, err = check(START, str(RIGHT).replace("(%0,", "(%99,"), WRONG)
    assert status == 1
    assert "a step up to p2_pass (dump 3) changes the results" in err


def test_one_program_is_no_log(check, cli, tmp_path):
    assert "fewer than two programs" in check(START).err
    irtool.save(START, tmp_path / "model.json")
    assert "fewer than two programs" in cli("diff", tmp_path / "model.json", "--each-dump").err
