"""An op's signature is that of a Python function.

Positional parameters are operands, and keyword-only ones are attributes.
"""

import enum
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Union

import attrs
import numpy as np

from irtool.ir.core.attributes import KINDS, AttributeKind, list_of, one_of
from irtool.ir.core.graph import Value


class Form(enum.Enum):
    """What an operand stands for, and so what a kernel receives for it."""

    TENSOR = "tensor"
    VEC = "vec"
    INTS = "ints"
    INT = "int"
    NUMBER = "number"
    ANY = "any"


class Role(enum.Enum):
    """How much of an operand the op reads."""

    DATA = "data"
    SHAPE = "shape-only"
    UNUSED = "unused"  # Paddle's signature has it and Paddle's kernel reads it; irtool need not


# Operands of a kernel.
Array = np.ndarray[Any, np.dtype[Any]]
Arrays = Annotated[list[Array], Form.VEC]
ArrayShape = Annotated[Array, Role.SHAPE]
UnusedArray = Annotated[Array, Role.UNUSED]
Ints = Annotated[tuple[int, ...], Form.INTS]
Int = Annotated[int, Form.INT]
Number = Annotated[float, Form.NUMBER]
Object = Annotated[Any, Form.ANY]

# Operands of a composite or a derivative rule, beside plain `Value`.
Values = Annotated[list[Value], Form.VEC]
Shape = Annotated[Value, Role.SHAPE]
Shapes = Annotated[list[Value], Form.VEC, Role.SHAPE]
Unused = Annotated[Value, Role.UNUSED]
IntsValue = Annotated[Value, Form.INTS]
IntValue = Annotated[Value, Form.INT]
NumberValue = Annotated[Value, Form.NUMBER]

# What a shape rule receives for `Ints`: None for each entry that only a run will tell.
KnownInts = tuple[int | None, ...]

REQUIRED: Any = object()
INJECTED = frozenset({"op", "wanted", "machine", "regions"})
"""Keyword parameters that irtool supplies, and that are therefore not attributes."""


def default(constant: Any) -> Any:
    """The default of a composite's operand. The builder makes a `Value` of it."""
    return constant


@attrs.frozen
class Operand:
    name: str
    form: Form = Form.TENSOR
    role: Role = Role.DATA
    optional: bool = False
    default: Any = REQUIRED


@attrs.frozen
class AttributeSpec:
    parameter: str
    kind: AttributeKind
    default: Any = REQUIRED
    name: str = attrs.field(init=False)

    @name.default
    def _without_underscore(self) -> str:
        return self.parameter.removesuffix("_")  # `lambda_` for Paddle's `lambda`


class Parameters(NamedTuple):
    positional: tuple[str, ...]
    keyword: tuple[str, ...]
    rest: str | None  # the name after `*`
    takes_all: bool  # has `**attributes`


@attrs.frozen(eq=False)
class _Named:
    function: Callable[..., Any]
    parameters: Parameters
    operands: tuple[Operand, ...]
    attributes: tuple[AttributeSpec, ...]

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(**dict(zip(self.parameters.positional, arguments)), **keywords)


def named_function(
    function: Callable[..., Any],
    names: Sequence[str],
    injected: Sequence[str] = (),
    operands: tuple[Operand, ...] = (),
    attributes: tuple[AttributeSpec, ...] = (),
) -> Callable[..., Any]:
    """For generated rules: `function(**given)`, with a signature that is data.

    It also gets every attribute.
    """
    return _Named(
        function, Parameters(tuple(names), tuple(injected), None, True), operands, attributes
    )


@cache
def parameters(function: Callable[..., Any]) -> Parameters:
    """Read from the code object: `inspect.signature` on every op would be a tenth of start-up."""
    if isinstance(function, _Named):
        return function.parameters
    code = function.__code__
    names, count = code.co_varnames, code.co_argcount + code.co_kwonlyargcount
    rest = names[count] if code.co_flags & inspect.CO_VARARGS else None
    takes_all = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return Parameters(names[: code.co_argcount], names[code.co_argcount : count], rest, takes_all)


def call(
    function: Callable[..., Any], lookup: Callable[[str], Any], params: Mapping[str, Any]
) -> Any:
    """Call a rule with what it names: attributes from `params`, and all else from `lookup`."""
    positional, keyword, rest, takes_all = parameters(function)
    arguments = [params[name] if name in params else lookup(name) for name in positional]
    keywords = {name: params[name] if name in params else lookup(name) for name in keyword}
    if takes_all:
        keywords |= {name: value for name, value in params.items() if name not in positional}
    return function(*arguments, *(lookup(rest) if rest else ()), **keywords)


def read_operands(function: Callable[..., Any]) -> tuple[Operand, ...]:
    if isinstance(function, _Named):
        return function.operands
    positional, _, rest, _ = parameters(function)
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ())))
    operands = []
    for name in (*positional, *([rest] if rest else [])):
        _, marks, optional = _unwrap(_annotations(function).get(name))
        form = next((mark for mark in marks if isinstance(mark, Form)), Form.TENSOR)
        role = next((mark for mark in reversed(marks) if isinstance(mark, Role)), Role.DATA)
        default = defaults.get(name, REQUIRED)
        operands.append(Operand(name, form, role, optional or default is None, default))
    return tuple(operands)


def read_attributes(
    function: Callable[..., Any], skip: frozenset[str] = INJECTED
) -> tuple[AttributeSpec, ...]:
    if isinstance(function, _Named):
        return function.attributes
    defaults = function.__kwdefaults__ or {}
    specs = []
    for name in parameters(function).keyword:
        if name not in skip:
            default = defaults.get(name, REQUIRED)
            try:
                kind = _kind(_annotations(function).get(name, type(default)))
            except (KeyError, IndexError):
                raise TypeError(
                    f"annotate the attribute '{name}': bool, int, float, str or a tuple of one"
                ) from None
            specs.append(AttributeSpec(name, kind, default))
    return tuple(specs)


@cache
def _annotations(function: Callable[..., Any]) -> Mapping[str, Any]:
    if any(isinstance(annotation, str) for annotation in function.__annotations__.values()):
        return typing.get_type_hints(function, include_extras=True)
    return function.__annotations__


def _unwrap(annotation: Any) -> tuple[Any, tuple[Any, ...], bool]:
    """The type, its `Annotated` marks, and whether None is allowed."""
    optional = typing.get_origin(annotation) in (Union, types.UnionType)
    if optional:
        annotation = typing.get_args(annotation)[0]
    if typing.get_origin(annotation) is Annotated:
        return annotation.__origin__, annotation.__metadata__, optional
    return annotation, (), optional


def _kind(annotation: Any) -> AttributeKind:
    plain, marks, _ = _unwrap(annotation)
    if marks and isinstance(marks[0], AttributeKind):
        return marks[0]
    if typing.get_origin(plain) is Literal:
        return one_of(typing.get_args(plain))
    if typing.get_origin(plain) is tuple:
        return list_of(_kind(typing.get_args(plain)[0]))
    return KINDS[plain]
