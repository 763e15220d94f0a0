"""Finding inputs that no output needs, and operands that an op does not read as it declares."""

from collections import defaultdict

from irtool.ir import OpDef, Operation
from irtool.ir.analysis.liveness import Liveness
from irtool.ir.core.diagnostics import Diagnostic, IRError, remark
from irtool.ir.core.program import Program, input_name, location_of
from irtool.ir.core.signature import Role
from irtool.ir.core.traits import UsesStack
from irtool.ir.core.types import byte_size
from irtool.passes.checks.reads import operand_faults
from irtool.passes.pipeline import Names, define_pass
from irtool.passes.transforms.decompose import definitions_named


@define_pass("check-unused-inputs", "check")
def check_unused_inputs(program: Program, *, allow: Names = ()) -> None:
    """Fail for inputs that no output needs, and for operands that an op declares and does not read.

    allow: ops, and inputs, to leave out
    """
    inputs = program.inputs
    allowed = definitions_named(tuple(name for name in allow if name not in inputs), program)
    live = Liveness(program, keep_draws=False)
    declared = [
        *program.block.arguments,
        *(op.result for op in program.block if op.definition.input_name),
    ]
    needed = {input_name(value) for value in declared if value in live}
    faults = [
        Diagnostic(
            "error",
            f"no output depends on the input '{name}'",
            location_of(value),
            "--pass='dce{inputs=true}' removes it",
        )
        for name, value in inputs.items()
        if name not in needed and name not in allow
    ]
    kinds: dict[OpDef, list[Operation]] = defaultdict(list)
    for op in program.walk():
        definition = op.definition
        if definition.known and not (
            definition.output_name
            or definition.terminator
            or definition.has(UsesStack)
            or op.regions
        ):
            kinds[definition].append(op)
    for definition, ops in kinds.items():
        found = {} if definition in allowed else operand_faults(definition, ops)
        for index, message in found.items():
            wrongly_shape = definition.operands[index].role is Role.SHAPE
            remedy = (
                "declare it as data or remove it"
                if wrongly_shape
                else "remove it, declare it shape-only"
            )
            hint = f"{remedy}, or list the op in check-unused-inputs{{allow={definition.name}}}"
            faults.append(Diagnostic("error", message, ops[0].location, hint))
        for index, operand in enumerate(definition.operands):
            if (
                operand.role is Role.SHAPE
                and index not in found
                and index not in definition.mutated
            ):
                _remark_on_shape_only(ops, index)
    if faults:
        raise IRError.of(faults)


def _remark_on_shape_only(ops: list[Operation], index: int) -> None:
    values = {value for op in ops if (value := op.operands[index]) is not None}
    if values:
        size = sum(byte_size(value.type) for value in values)
        amount = (
            f"{size:,} bytes"
            if all(value.type.static for value in values)
            else f"{size:,} bytes, and tensors of unknown size,"
            if size
            else "its data"
        )
        remark(
            f"{ops[0].name} reads only the shape of its operand"
            f" '{ops[0].definition.operands[index].name}':"
            f" {amount} need not be kept for {len(ops)} such op{'s' * (len(ops) > 1)}",
            ops[0].location,
        )
