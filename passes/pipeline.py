"""Defining passes, and reading pipelines such as `vjp{wrt=x,w},decompose`."""

import inspect
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import attrs

from irtool.ir.core.diagnostics import Location, Source, UsageError, listing, nearest, remark
from irtool.ir.core.program import Program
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
        return _PARSERS[self.type][0]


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

    @property
    def built_in(self) -> bool:
        return registry.is_built_in(self.name, self)

    @property
    def options(self) -> dict[str, Option]:
        hints = typing.get_type_hints(self.function)
        options = {}
        for parameter in list(inspect.signature(self.function).parameters.values())[1:]:
            hint = hints.get(parameter.name, type(parameter.default))
            if type(None) in typing.get_args(hint):
                hint = typing.get_args(hint)[0]
            if hint not in _PARSERS or parameter.default is parameter.empty:
                raise TypeError(
                    f"the option '{parameter.name}' needs a default,"
                    " and the type bool, int, float, str or Names"
                )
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
    rules = list(rules)

    def rewrite(program: Program, *, explain: bool = False) -> Mapping[str, int]:
        fired = apply_rules(program, rules)
        for op in program.walk() if explain else ():
            for rule in rules:
                if op.definition in (rule.roots or ()):
                    remark(
                        f"the rule '{rule.name}' does not match: {rule.why_not(op)}", op.location
                    )
        return fired

    summary = doc or f"Apply the rules {listing(rule.name for rule in rules)}."
    option = "explain: say why each rule does not match the ops that are left"
    return define_pass(name, doc=f"{summary}\n\n{option}")(rewrite)


@attrs.frozen
class Stage:
    """One pass of a pipeline, with its options."""

    pass_: Pass
    options: Mapping[str, Any]
    text: str


Pipeline = str | Pass | Iterable[str | Pass | Stage]

_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s,{}"']+)"""
_STAGE = re.compile(r"""\s*([\w.-]+)\s*(?:\{((?>(?:"[^"]*"|'[^']*'|[^{}"'])*))\})?\s*(?:,|\Z)""")
_OPTION = re.compile(rf"([\w-]+)(?:=((?:{_WORD}(?>(?:,\s*{_WORD})*))?))?(?:\s+|\Z)")


def parse_pipeline(pipeline: Pipeline) -> list[Stage]:
    stages: list[Stage] = []
    for part in [pipeline] if isinstance(pipeline, str | Pass) else pipeline:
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
        stage = _STAGE.match(text, position)
        if stage is None:
            hint = "a pipeline is written a,b{key=value other=x,y},c"
            raise UsageError("this is not a pass", place(position), hint)
        name, braced = stage[1], stage[2] or ""
        if name not in registry:
            hint = nearest(name, registry)
            raise UsageError(f"there is no pass '{name}'", place(stage.start(1)), hint)
        found, options = registry[name], {}
        position = stage.end(2) - len(braced.lstrip())
        while position < stage.end(2):
            option = _OPTION.match(text, position, stage.end(2))
            if option is None:
                hint = "write key=value, with spaces between options"
                raise UsageError("this is not an option", place(position), hint)
            parameter, value = _option(found, option[1], option[2], place(position))
            if parameter in options:
                raise UsageError(f"the option '{option[1]}' is given twice", place(position))
            options[parameter], position = value, option.end()
        yield Stage(found, options, stage[0].strip().removesuffix(",").strip())
        position = stage.end()


def _option(owner: Pass, name: str, text: str | None, location: Location) -> tuple[str, Any]:
    options = owner.options
    option = options.get(name.replace("_", "-"))
    if option is None:
        raise UsageError(
            f"the pass '{owner.name}' has no option '{name}'", location, nearest(name, options)
        )
    words = [word[1:-1] if word[0] in "\"'" else word for word in re.findall(_WORD, text or "")]
    try:
        if text is None and option.type is not bool:
            raise ValueError
        return option.parameter, _PARSERS[option.type][1](["true"] if text is None else words)
    except (ValueError, KeyError):
        raise UsageError(f"the option is written {name}=<{option.form}>", location) from None
