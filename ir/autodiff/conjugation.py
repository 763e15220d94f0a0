"""Complex cotangents, by Paddle's convention: a reverse rule is the conjugate transpose.

A rule is written as it would be for real numbers: `g * y` for the x of `x * y`. If the op is
holomorphic and real on real operands, conjugating its derivative is the same as evaluating the
derivative at conjugated operands and results. So that is how every rule is applied, and the
gradient of x is `g * conj(y)`. A rule that reads nothing but cotangents is applied as it stands.

Any other rule is marked `adjoint`, and gets the values themselves: that of an op which is not
holomorphic (`angle`, `qr`), and one which differentiates again or builds other gradient ops.

Forward mode needs nothing more. The conjugate transpose is the plain transpose of the real and
the imaginary parts taken as real numbers, so applying it twice gives the derivative back.
"""

from typing import Any

from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Value
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.signature import Role, named_function, parameters, read_operands
from irtool.ir.core.types import COMPLEX, TensorType
from irtool.ir.ops.tables import F

_ADJOINTS: set[Function] = set()


def adjoint(rule: F) -> F:
    """Mark a reverse rule that is right for complex numbers as it is written."""
    _ADJOINTS.add(rule)
    return rule


def is_adjoint(rule: Function) -> bool:
    return rule in _ADJOINTS


def is_complex(value: Any) -> bool:
    type = value.type if isinstance(value, Value) else None
    return isinstance(type, TensorType) and type.dtype in COMPLEX


def _conjugate(value: Any) -> Any:
    if isinstance(value, list):
        return [_conjugate(item) for item in value]
    return basis().conjugate(value) if is_complex(value) else value


def as_adjoint(definition: OpDef, rule: Function) -> Function:
    """`rule`, applied to the conjugates of the operands and results whose data it reads."""
    forward = {*definition.operand_index, *(definition.results or ())}
    operands = read_operands(rule)
    saved = {spec.name for spec in operands if spec.name in forward and spec.role is Role.DATA}
    positional, keyword, rest, takes_all = parameters(rule)
    if is_adjoint(rule) or not saved or rest:
        return rule

    def conjugated(**given: Any) -> Any:
        arguments = [
            _conjugate(given.pop(name)) if name in saved else given.pop(name) for name in positional
        ]
        return rule(*arguments, **(given if takes_all else {name: given[name] for name in keyword}))

    return named_function(conjugated, positional, keyword, operands)
