"""Which operands Paddle's gradient kernels read the data of, where irtool's rules do not.

By default Paddle is taken to read an operand that irtool declares unused, and not one of which
irtool needs only the shape. The tests against live Paddle check these exceptions.
"""

from irtool.ir import OpDef
from irtool.ir.core.signature import Role

NOT_READ = {
    "pd_op.affine_grid_grad": ("input",),
    "pd_op.fold_grad": ("x",),
    "pd_op.index_add_grad": ("add_value",),
    "pd_op.index_elementwise_put_grad": ("x",),
    "pd_op.lerp_grad": ("out",),
    "pd_op.lu_solve_grad": ("b",),
    "pd_op.lu_unpack_grad": ("l", "u", "pmat"),
    "pd_op.pad_grad": ("x",),
    "pd_op.roll_grad": ("x",),
    "pd_op.slogdet_grad": ("out",),
    "pd_op.unpool3d_grad": ("x", "out"),
    "pd_op.unpool_grad": ("x", "out"),
    "pd_op.warpctc_grad": ("logits",),
    "pd_op.warprnnt_grad": ("input",),
}
ALSO_READ = {"pd_op.group_norm_grad": ("bias",)}


def only_paddle_reads(definition: OpDef, index: int) -> bool:
    """For an operand of a gradient op whose data irtool does not read: does Paddle?"""
    operand, origin = definition.operand(index), definition.origin
    if operand.name in ALSO_READ.get(definition.name, ()):
        return True
    if operand.name in NOT_READ.get(definition.name, ()):
        return False
    position = origin.operand_index.get(operand.name) if origin else None
    if origin and position is not None and origin.operands[position].role is not Role.DATA:
        return False
    return operand.role is Role.UNUSED
