"""Dumps of older releases, in which ops of GPU training had other signatures, open and run."""

import numpy as np
import pytest

import irtool

NULL = "<<NULL VALUE>>"
TUNING = "num_splits:1,manual_set_pack_gqa:false,sm_margin:0,softcap:0,softmax_scale:1"
WINDOW = "window_size_left:-1,window_size_right:-1,max_seqlen_q:2,max_seqlen_k:2"


def run(name, operands, attributes, results, **arrays):
    """The first result of one op, written with its types as Paddle prints them."""
    short = {"float32": "f32", "int32": "i32", "int8": "i8"}
    types, lines = {NULL: "<<NULL TYPE>>"}, []
    for key, array in arrays.items():
        types[f"%{key}"] = f"tensor<{'x'.join([*map(str, array.shape), short[array.dtype.name]])}>"
        declared = f'dtype:{array.dtype},name:"{key}",place:Place(cpu),shape:{list(array.shape)}'
        lines.append(f'(%{key}) = "pd_op.data" () {{{declared}}} : () -> {types[f"%{key}"]}')
    names = ", ".join(f"%{n}" for n in range(len(results)))
    signature = f"({', '.join(map(types.get, operands))}) -> {', '.join(results)}"
    lines.append(
        f'({names}) = "pd_op.{name}" ({", ".join(operands)}) {{{attributes}}} : {signature}'
    )
    lines.append(f'(%y) = "pd_op.fetch" (%0) {{col:0,name:"y"}} : ({results[0]}) -> {results[0]}')
    return irtool.run(irtool.parse("\n".join(["{", *lines, "}"])), arrays)["y"]


@pytest.mark.parametrize(
    ("absent", "attributes"),
    [(4, "is_causal:true,pack_gqa_:false"), (6, "causal:true,pack_gqa:false")],
    ids=["3.1", "3.2"],
)
def test_flash_attention_whose_longest_lengths_are_attributes(absent, attributes):
    found = run(
        "flash_attn_v3_varlen",
        ["%q", "%q", "%v", "%starts", "%starts", *[NULL] * absent],
        f"{attributes},{TUNING},{WINDOW}",
        ["tensor<3x1x1xf32>", "tensor<1x3xf32>"],
        q=np.zeros((3, 1, 1), "float32"),
        v=np.float32([1, 2, 4]).reshape(3, 1, 1),
        starts=np.int32([0, 1, 3]),
    )
    np.testing.assert_array_equal(found.ravel(), [1, 2, 3])


def test_a_permutation_with_four_results():
    found = run(
        "moe_permute",
        ["%x", NULL, "%routes", "%x"],
        "num_experts:2,padding_alignment:1,tokens_per_expert:[1,1]",
        ["tensor<2x1xf32>", "tensor<2x2xi32>", "tensor<2xf32>", "tensor<0xf32>"],
        x=np.float32([[5], [7]]),
        routes=np.int32([[1], [0]]),
    )
    np.testing.assert_array_equal(found, [[7], [5]])


def test_dequantizing_to_a_named_dtype():
    found = run(
        "weight_dequantize",
        ["%x", "%scale"],
        'algo:"weight_only_int8",group_size:-1,out_dtype:float32',
        ["tensor<64x2xf32>"],
        x=np.full((2, 64), -127, "int8"),  # the byte 129, which is the level 1
        scale=np.float32([2, 3]),
    )
    np.testing.assert_array_equal(found, [[2, 3]] * 64)
