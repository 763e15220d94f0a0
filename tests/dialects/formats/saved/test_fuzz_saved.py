"""Whatever a saved model holds, only irtool's errors escape; what is read can be written again."""

import json
import struct
import time
from collections.abc import Iterator
from typing import Any

import pytest
from fuzzing import quick
from hypothesis import given
from hypothesis import strategies as st
from programs import ROOT

import irtool
from irtool.dialects.formats.saved.reader import read_saved
from irtool.dialects.formats.saved.weights import read_weights
from irtool.dialects.formats.saved.writer import write_saved
from irtool.ir.core.diagnostics import handling, whole_file

DATA = ROOT / "tests" / "data" / "saved"
TEXTS = [path.read_text("utf-8") for path in sorted(DATA.rglob("*.json"))]
WEIGHTS = (DATA / "version-4" / "static.pdiparams").read_bytes()
WEIGHTED = irtool.load(DATA / "version-4" / "static.json")
AWKWARD = [
    None,
    True,
    0,
    -1,
    -2,
    2**31,
    2**63,
    10**400,
    0.5,
    float("nan"),
    "",
    "p",
    '"\n',
    "\ud800",
    [],
    {},
    [[]],
]


def slots(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each list or object in a document, with each of its keys."""
    for key in (
        range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    ):
        yield node, key
        yield from slots(node[key])


def check(text: str) -> None:
    with handling(str):
        try:
            program = read_saved(text, "model.json")
            str(program).encode()
            written = write_saved(program).text
        except irtool.IRError as error:
            assert str(error).startswith("model.json")
        else:
            assert write_saved(read_saved(written, "again.json")).text == written


def model(ops: list[Any]) -> str:
    region = {"blocks": [{"args": [], "ops": ops}]}
    return json.dumps(
        {"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [region]}}
    )


def tensor(*dims: int) -> dict[str, Any]:
    return {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, dims, "NCHW", [], 0]}


def parameter(number: int, *dims: int) -> dict[str, Any]:
    return {"#": "p", "A": [0, 1, 1, f"w{number}"], "O": {"%": number, "TT": tensor(*dims)}}


def record(descriptor: bytes) -> bytes:
    return struct.pack("<IQII", 0, 0, 0, len(descriptor)) + descriptor


@quick
@given(st.sampled_from(TEXTS), st.randoms(use_true_random=True), st.integers(1, 3))
def test_damaged_documents(text: str, random: Any, edits: int) -> None:
    document = json.loads(text)
    for _ in range(edits):
        places = list(slots(document))
        node, key = random.choice(places)
        twins = [
            other[key] for other, name in places if name == key
        ]  # what fits the place gets past the first checks
        if random.random() < 0.2:
            del node[key]
        else:
            node[key] = json.loads(json.dumps(random.choice(random.choice([AWKWARD, twins]))))
    check(json.dumps(document))


@quick
@given(
    st.sampled_from(TEXTS),
    st.integers(0, 10**5),
    st.integers(0, 30),
    st.text('{}[]",:-01e.\\u', max_size=4),
)
def test_damaged_text(text: str, position: int, length: int, inserted: str) -> None:
    start = position * 7919 % len(text)
    check(text[:start] + inserted + text[start + length :])


@quick
@given(st.integers(0, len(WEIGHTS)), st.integers(0, 4), st.binary(max_size=4))
def test_damaged_weights(start: int, length: int, inserted: bytes) -> None:
    try:
        weights = read_weights(
            WEIGHTS[:start] + inserted + WEIGHTS[start + length :], WEIGHTED, whole_file("w")
        )
    except irtool.IRError as error:
        assert str(error).startswith("w:")
    else:
        assert [(a.shape, a.dtype) for a in weights.values()] == [
            (a.shape, a.dtype) for a in WEIGHTED.weights.values()
        ]


@pytest.mark.parametrize("depth", [100, 200_000])
@pytest.mark.parametrize(
    ("op", "opening", "closing"),
    [
        ({"A": [{"N": "a", "AT": "HERE"}], "O": []}, '{"#":"0.a_array","D":[', "]}"),
        ({"A": [{"N": "a", "AT": {"#": "9.new", "D": "HERE"}}], "O": []}, "[", "]"),
        ({"A": [], "O": [{"%": 1, "TT": "HERE"}]}, '{"#":"0.t_vec","D":[', "]}"),
        (
            {"A": [], "O": [], "regions": ["HERE"]},
            '{"blocks":[{"ops":[{"#":"3.op","A":[],"O":[],"regions":[',
            "]}]}]}",
        ),
    ],
    ids=["list", "unknown", "vec", "region"],
)
def test_deep_nesting_is_refused(
    op: dict[str, Any], opening: str, closing: str, depth: int
) -> None:
    with pytest.raises(irtool.IRError, match="nest more than 64 deep"):
        irtool.parse(
            model([{"#": "3.op", **op}]).replace('"HERE"', opening * depth + closing * depth)
        )


def test_huge_sizes_allocate_nothing() -> None:
    size = b"\x10\x80\x80\x80\x80\x80\x80\x01"  # 2**42
    for dims, descriptor, message in [
        ((2**42,), size, "is cut off"),
        ((2**42, 2**42, 0), size * 2 + b"\x10\x00", "impossible shape"),
        ((-1,), b"\x10" + b"\xff" * 9 + b"\x01", "impossible shape"),
    ]:
        with pytest.raises(irtool.IRError, match=message):
            read_weights(
                record(b"\x08\x05" + descriptor),
                irtool.parse(model([parameter(1, *dims)])),
                whole_file("w"),
            )
    with pytest.raises(irtool.IRError, match="rank 100000"):
        irtool.parse(model([parameter(1, *[1] * 100_000)]))


def test_time_is_linear() -> None:
    def seconds(count: int) -> float:
        ops = [parameter(n) for n in range(1, count + 1)]
        for n in range(count, 2 * count):
            ops.append(
                {
                    "#": "1.add",
                    "A": [],
                    "I": [{"%": n}, {"%": 1}],
                    "O": [{"%": n + 1, "TT": tensor()}],
                }
            )
        text, weights, start = (
            model(ops),
            (record(b"\x08\x05") + bytes(4)) * count,
            time.process_time(),
        )
        program = irtool.parse(text)
        program.weights = read_weights(weights, program, whole_file("w"))
        write_saved(program)
        return time.process_time() - start

    assert seconds(4000) < 40 * seconds(250)  # 16 if linear, and 256 if quadratic
