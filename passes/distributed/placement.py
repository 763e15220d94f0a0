"""Putting ops on a mesh: lifting their plain operands, and giving their results placements."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from irtool.dialects import cf, dist
from irtool.ir import Block, Builder, Operation, TensorType, Type, Value, VecType
from irtool.ir.core.attributes import Verbatim
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.ir.core.regions import links
from irtool.ir.core.traits import ControlFlow, UsesStack
from irtool.ir.core.types import Mesh, Placement, placed_like, tensors

_ATTRIBUTE = "op_dist_attr"


def meshes(value: Value | None) -> list[Mesh | None]:
    """The mesh of each tensor in a value; None for a plain one."""
    if value is None:
        return []
    return [t.placement.mesh if t.placement else None for t in tensors(value.type)]


def computes_on_operands(op: Operation) -> bool:
    """False for an op that only hands values on, which may therefore lie on different meshes."""
    definition = op.definition
    return not (
        op.regions
        or definition.terminator
        or definition.has(UsesStack)
        or definition in (dist.shard_tensor, dist.reshard)
    )


def mesh_of(op: Operation) -> Mesh | None:
    """The mesh of its results or, if they have none, of its first operand that has one."""
    return next(
        (mesh for value in (*op.results, *op.operands) for mesh in meshes(value) if mesh), None
    )


def operands_off_mesh(op: Operation) -> list[Value]:
    """The operands that are not on the op's mesh."""
    mesh = mesh_of(op) if computes_on_operands(op) else None
    if mesh is None:
        return []
    return [v for v in dict.fromkeys(op.operands) if v is not None and set(meshes(v)) - {mesh}]


def on_mesh(program: Program) -> bool:
    """Does any value lie on a mesh?"""
    results = (value for op in program.walk() for value in op.results)
    return any(value.type.plain is not value.type for value in (*program.block.arguments, *results))


@contextmanager
def new_ops_placed(program: Program) -> Iterator[None]:
    """Rules build plain ops. Afterwards, put those that touch a mesh on it.

    An op that mixed plain operands with others before stays so.
    """
    before = {op: (op.operands, bool(operands_off_mesh(op))) for op in program.walk()}
    yield

    def has_changed(op: Operation) -> bool:
        if op not in before:
            return True
        operands, was_mixed = before[op]
        return not was_mixed and (operands != op.operands or bool(operands_off_mesh(op)))

    place_ops(program.block, has_changed)


def place_ops(block: Block, chosen: Callable[[Operation], bool]) -> None:
    for op in block:
        if op.regions:
            _place_regions(op, chosen)
        elif op.definition is cf.tuple_pop:
            for result, sources in zip(op.results, cf.pushed(op)):
                _retype(result, placed_like(result.type, sources[0].type))
        elif op.definition in (dist.shard_tensor, dist.reshard) and chosen(op):
            op.redefine(dist.reshard if any(meshes(op.operands[0])) else dist.shard_tensor)
            _describe(op)
        elif computes_on_operands(op) and op.operands and chosen(op) and (mesh := mesh_of(op)):
            if any(
                op.operands[index] in operands_off_mesh(op)
                for index in op.definition.aliases.values()
            ):
                continue  # it would write to a copy
            lifted = {value: _lift(value, mesh, op) for value in operands_off_mesh(op)}
            op.set_operands(
                [None if value is None else lifted.get(value, value) for value in op.operands]
            )
            _place_results(op, mesh)
            if lifted or _ATTRIBUTE not in op.attributes:
                _describe(op)


def _place_regions(op: Operation, chosen: Callable[[Operation], bool]) -> None:
    """If one source of a result is on a mesh, all are. In a loop that can spread with each trip."""
    changed = True
    while changed:
        changed = False
        for region in op.regions:
            place_ops(region, chosen)
        if not op.definition.has(ControlFlow):
            return
        for link in links(op):
            model = next(
                (value for value in (*link.targets, *link.sources) if any(meshes(value))), None
            )
            if model is None or (mesh := next(filter(None, meshes(model)))) is None:
                continue
            for (user, index), source in zip(link.positions, link.sources):
                if any(other != mesh for other in meshes(source)):
                    user.set_operand(index, _lift(source, mesh, user))
            for target in link.targets:
                changed |= target.op is None and not any(meshes(target))
                _retype(target, placed_like(target.type, model.type))


def _retype(value: Value, type: Type) -> None:
    if type is not value.type:
        value.type, value.printed = type, None


def _replicated(type: TensorType, mesh: Mesh) -> Placement:
    return Placement.on(mesh, (-1,) * len(type.dims or ()))


def _lift(value: Value, mesh: Mesh, user: Operation) -> Value:
    """The value, replicated on a mesh, for one user. Other users go on seeing it as it was."""
    with Builder.before(user):
        if isinstance(value.type, VecType):
            vec = basis().pack([_lift(element, mesh, user) for element in basis().unpack(value)])
            assert vec.op is not None
            vec.type = VecType(element.type for element in vec.op.operands if element is not None)
            return vec
        placement = _replicated(value.tensor, mesh)
        if (
            value.op
            and not value.op.operands
            and not value.op.has_effects
            and value.users == [user]
        ):
            _retype(value, TensorType(value.tensor.dims, value.dtype, placement))
            _describe(value.op)
            return value
        lifted = dist.place(value, placement)
    assert lifted.op is not None
    _describe(lifted.op)
    return lifted


def _place_results(op: Operation, mesh: Mesh) -> None:
    from irtool.passes.distributed.inference import result_layouts  # it loads many ops

    unplaced = [result for result in op.results if not all(meshes(result))]
    layouts = result_layouts(op, mesh) if unplaced else []
    for result in unplaced:
        parts = [
            TensorType(part.dims, part.dtype, layout.placement(len(part.dims or ())))
            for part, layout in zip(tensors(result.type), layouts[result.index])
        ]
        if isinstance(result.type, TensorType):
            _retype(result, parts[0])
        elif isinstance(result.type, VecType) and len(parts) == len(result.type.elements):
            _retype(result, VecType(parts))


def _describe(op: Operation) -> None:
    """Write Paddle's `op_dist_attr`, which repeats the placements of the operands and results."""

    def entry(value: Value | None) -> str:
        if value is None:
            return "{null}"
        parts = [f"{{{t.placement.text}}}" for t in tensors(value.type) if t.placement]
        if isinstance(value.type, VecType):
            return f"[{','.join(parts)}]"
        return "".join(parts) or "{null}"

    operands = () if op.definition is dist.shard_tensor else op.operands
    entries = [f"operand({i}):{entry(value)}" for i, value in enumerate(operands)]
    entries += [f"result({i}):{entry(value)}" for i, value in enumerate(op.results)]
    chunk = re.search(r"chunk_id:-?\d+", str(op.attributes.get(_ATTRIBUTE)))
    text = ",".join([f"mesh:{{{mesh_of(op)}}}", *entries, chunk[0] if chunk else "chunk_id:-1"])
    op.set_attribute(_ATTRIBUTE, Verbatim(f"{{{text}}}"))
