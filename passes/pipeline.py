"""Defining passes, and reading pipelines such as `vjp{wrt=x,w},decompose`."""

import inspect
import numbers
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import attrs

from irtool.ir.core.diagnostics import Location, Source, UsageError, listing, nearest, remark
from irtool.ir.core.graph import Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.program import Program, input_name, output_name
from irtool.ir.ops.registry import Registry
from irtool.ir.rewrite.driver import apply_rules
from irtool.ir.rewrite.rules import Rule

Names = tuple[str, ...]
"""The type of an option that is a list: `wrt=x,y`."""

PassKind = Literal["rewrite", "derivative", "check"]
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_PARSERS: dict[Any, tuple[str, Callable[[list[str]], Any]]] = {
    Names: ("a,b", tuple),
    str: ("text", ",".join),
    bool: ("true|false", lambda words: _TRUTH[",".join(words).lower()]),
    int: ("integer", lambda words: int(",".join(words))),
    float: ("number", lambda words: float(",".join(words))),
}


@attrs.frozen
class Option:
    parameter: str
    type: Any
    default: Any

    @property
    def form(self) -> str:
        return _PARSERS[self.type][0] if self.has_text else "from Python"

    @property
    def has_text(self) -> bool:
        """Can it be written in a pipeline? An option of any other type is given from Python."""
        return self.type in _PARSERS


@attrs.frozen
class Pass:
    """A function that changes a program in place. Its keyword parameters are its options.

    A "rewrite" keeps what the program computes, a "derivative" adds to it, and a "check" changes
    nothing. The function may return a mapping of counts, which `--statistics` prints.
    """

    name: str
    function: Callable[..., object]
    kind: PassKind
    doc: str
    rules: tuple[Rule, ...] = ()  # if `rewrite_pass` made it

    @property
    def built_in(self) -> bool:
        return registry.is_built_in(self.name, self)

    @property
    def options(self) -> dict[str, Option]:
        hints = typing.get_type_hints(self.function)
        options = {}
        for parameter in list(inspect.signature(self.function).parameters.values())[1:]:
            hint = hints.get(parameter.name, type(parameter.default))
            if typing.get_args(hint)[1:] == (type(None),):
                hint = typing.get_args(hint)[0]
            if parameter.default is parameter.empty:
                raise TypeError(f"the option '{parameter.name}' needs a default")
            options[parameter.name.replace("_", "-")] = Option(
                parameter.name, hint, parameter.default
            )
        return options

    def __call__(self, program: Program, **options: Any) -> object:
        """Run it as part of another pass."""
        return self.function(program, **options)


registry = Registry[Pass]("irtool.passes")


def define_pass(
    name: str, kind: PassKind = "rewrite", doc: str | None = None
) -> Callable[[Callable[..., object]], Pass]:
    """Register `function(program, *, option=default, ...)` as a pass."""

    def register(function: Callable[..., object]) -> Pass:
        return registry.add(name, Pass(name, function, kind, doc or inspect.getdoc(function) or ""))

    return register


def rewrite_pass(name: str, rules: Iterable[Rule], doc: str | None = None) -> Pass:
    """Register a pass that applies rules until none matches."""
    rules = tuple(rules)

    def rewrite(program: Program, *, explain: bool = False) -> Mapping[str, int]:
        fired = apply_rules(program, rules)
        if explain:
            for op in program.walk():
                for rule in rules:
                    if op.definition in (rule.roots or ()):
                        remark(
                            f"the rule '{rule.name}' does not match: {rule.why_not(op)}",
                            op.location,
                        )
        return fired

    summary = doc or f"Apply the rules {listing(rule.name for rule in rules)}."
    option = "explain: say why each rule does not match the ops that are left"
    return registry.add(name, Pass(name, rewrite, "rewrite", f"{summary}\n\n{option}", rules))


@attrs.frozen
class Stage:
    """One pass of a pipeline, with its options."""

    pass_: Pass
    options: Mapping[str, Any]
    text: str


def stage(pass_: str | Pass, /, **options: Any) -> Stage:
    """A pass with its options as Python values, for `apply`."""
    if isinstance(pass_, str):
        if pass_ not in registry:
            raise UsageError(f"there is no pass '{pass_}'", hint=nearest(pass_, registry))
        pass_ = registry[pass_]
    values, words = {}, []
    for name, given in options.items():
        option = _option_named(pass_, name, None)
        if given is not None:
            value = values[option.parameter] = _checked(option, given)
            words.append(f"{name}={_spelled(value) if option.has_text else '...'}")
    return Stage(pass_, values, pass_.name + f"{{{' '.join(words)}}}" * bool(words))


def _checked(option: Option, value: Any) -> Any:
    if not option.has_text:
        return value
    if option.type == Names:
        items = value if isinstance(value, Iterable) and not _is_one_name(value) else [value]
        return tuple(_name(option, item) for item in items)
    kind = {int: numbers.Integral, float: numbers.Real}.get(option.type, option.type)
    if not isinstance(value, kind) or (isinstance(value, bool) and option.type is not bool):
        expected = option.type.__name__
        raise TypeError(f"the option '{option.parameter}' takes {expected}, not {value!r}")
    return option.type(value)


def _is_one_name(value: object) -> bool:
    return isinstance(value, str | Value)


def _name(option: Option, item: object) -> str:
    """A pass works on a copy of the program, so a value goes by its name."""
    if isinstance(item, OpDef):
        return item.name
    if isinstance(item, Value):
        marks = filter(None, map(output_name, item.uses))
        item = input_name(item) or next(marks, item)
    if not isinstance(item, str):
        kinds = "names, ops, inputs and marked outputs"
        raise TypeError(f"the option '{option.parameter}' takes {kinds}, not {item!r}")
    return item


def _spelled(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_spelled, value))
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if re.fullmatch(_WORD, text) else f'"{text}"'


Pipeline = str | Pass | Stage | Iterable[str | Pass | Stage]

_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s,{}"']+)"""
_STAGE = re.compile(r"""\s*([\w.-]+)\s*(?:\{((?>(?:"[^"]*"|'[^']*'|[^{}"'])*))\})?\s*(?:,|\Z)""")
_OPTION = re.compile(rf"([\w-]+)(?:=((?:{_WORD}(?>(?:,\s*{_WORD})*))?))?(?:\s+|\Z)")


def parse_pipeline(pipeline: Pipeline) -> list[Stage]:
    stages: list[Stage] = []
    for part in [pipeline] if isinstance(pipeline, str | Pass | Stage) else pipeline:
        if isinstance(part, str):
            stages += _parse(part)
        else:
            stages.append(Stage(part, {}, part.name) if isinstance(part, Pass) else part)
    return stages


def _parse(text: str) -> Iterable[Stage]:
    def place(position: int) -> Location:
        return Location(Source("<pipeline>", text.replace("\n", " ")), 1, position + 1)

    position = 0
    while text[position:].strip():
        match = _STAGE.match(text, position)
        if match is None:
            hint = "a pipeline is written a,b{key=value other=x,y},c"
            raise UsageError("this is not a pass", place(position), hint)
        name, braced = match[1], match[2] or ""
        if name not in registry:
            hint = nearest(name, registry)
            raise UsageError(f"there is no pass '{name}'", place(match.start(1)), hint)
        found, options = registry[name], {}
        position = match.end(2) - len(braced.lstrip())
        while position < match.end(2):
            option = _OPTION.match(text, position, match.end(2))
            if option is None:
                hint = "write key=value, with spaces between options"
                raise UsageError("this is not an option", place(position), hint)
            parameter, value = _option(found, option[1], option[2], place(position))
            if parameter in options:
                raise UsageError(f"the option '{option[1]}' is given twice", place(position))
            options[parameter], position = value, option.end()
        yield Stage(found, options, match[0].strip().removesuffix(",").strip())
        position = match.end()


def _option_named(owner: Pass, name: str, location: Location | None) -> Option:
    options = owner.options
    option = options.get(name.replace("_", "-"))
    if option is None:
        raise UsageError(
            f"the pass '{owner.name}' has no option '{name}'", location, nearest(name, options)
        )
    return option


def _option(owner: Pass, name: str, text: str | None, location: Location) -> tuple[str, Any]:
    option = _option_named(owner, name, location)
    if not option.has_text:
        hint = f"write irtool.apply(program, '{owner.name}', {option.parameter}=...)"
        raise UsageError(f"the option '{name}' can only be given from Python", location, hint)
    words = [word[1:-1] if word[0] in "\"'" else word for word in re.findall(_WORD, text or "")]
    try:
        if text is None and option.type is not bool:
            raise ValueError
        return option.parameter, _PARSERS[option.type][1](["true"] if text is None else words)
    except (ValueError, KeyError):
        raise UsageError(f"the option is written {name}=<{option.form}>", location) from None
