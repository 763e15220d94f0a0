"""Ops whose tensors share memory in Paddle: irtool gives their values, or says why it cannot."""

import pytest
from numpy.testing import assert_array_equal

import irtool
from irtool import IRError

INPUTS = {"a": [1, 2, 3], "b": [4]}
DATA = """%a = data() {name:"a"} : tensor<3xf32>
%b = data() {name:"b"} : tensor<1xf32>
"""
COALESCED = f"""{DATA}%both = builtin.combine(%a, %b)
%parts, %buffer = coalesce_tensor(%both) {{dtype:float32, copy_data:true, align_size:8}}
%first, %second = builtin.split(%parts)
"""


def fetched(text, name):
    return irtool.parse(f'{text}\n%out = fetch({name}) {{name:"out"}}\n')


def test_a_buffer_pads_each_tensor_to_the_stated_alignment():
    assert_array_equal(irtool.run(fetched(COALESCED, "%buffer"), INPUTS)["out"], [1, 2, 3, 0, 4, 0])


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (f"{COALESCED}%written = exp_(%buffer)", "%first"),
        (f"{COALESCED}%written = exp_(%second)", "%buffer"),
        (f"{DATA}%v = view_slice(%a) {{begin_idx:0, end_idx:1}}\n%w = exp_(%v)", "%a"),
        (f"{DATA}%v = view_slice(%a) {{begin_idx:0, end_idx:1}}\n%w = exp_(%a)", "%v"),
    ],
)
def test_a_write_through_shared_memory_is_refused(text, read):
    program = fetched(text, read)
    with pytest.raises(IRError, match="shares memory"):
        irtool.run(program, INPUTS)
    with pytest.raises(IRError, match="shares memory"):
        irtool.apply(program, "functionalize")


def test_a_write_before_the_view_is_taken_does_no_harm():
    text = f"{DATA}%w = square_(%a)\n%v = view_slice(%a) {{begin_idx:1, end_idx:3}}"
    assert_array_equal(irtool.run(fetched(text, "%v"), INPUTS)["out"], [4, 9])


def test_a_wait_gives_another_name_for_its_operand():
    text = f"{DATA}%same = sync_calc_stream_(%a)\n%w = square_(%same)"
    assert_array_equal(irtool.run(fetched(text, "%a"), INPUTS)["out"], [1, 4, 9])


DUMP = """{
    (%0) = "pd_op.data" () {dtype:float32,name:"a",place:Place(cpu),shape:[3]} : () -> tensor<3xf32>
    (%1) = "pd_op.exp" (%0) {} : (tensor<3xf32>) -> tensor<3xf32>
    (%2) = "builtin.combine" (%1) {} : (tensor<3xf32>) -> vec[tensor<3xf32>]
    OP
    (%9) = "pd_op.fetch" (READ) {col:0,name:"out"} : (tensor<3xf32>) -> tensor<3xf32>
}"""
ALIGNED_BY_DEVICE = """(%3, %4) = "pd_op.coalesce_tensor" (%2) {align_size:-1,concated_ranks:[],\
concated_shapes:[],constant:0,copy_data:true,dtype:float32,persist_output:false,set_constant:false,\
size_of_dtype:-1,use_align:true} : (vec[tensor<3xf32>]) -> vec[tensor<3xf32>], tensor<3xf32>"""
SHARED = '() = "pd_op.share_var" (%0, %1) {} : (tensor<3xf32>, tensor<3xf32>) ->'


@pytest.mark.parametrize(
    ("op", "read", "reason"),
    [(ALIGNED_BY_DEVICE, "%4", "depends on the device"), (SHARED, "%1", "one variable")],
)
def test_what_depends_on_the_device_or_the_executor_opens_and_does_not_run(op, read, reason):
    program = irtool.parse(DUMP.replace("OP", op).replace("READ", read))
    with pytest.raises(IRError, match=reason):
        irtool.run(program, {"a": [1, 2, 3]})
