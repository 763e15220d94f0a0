"""The numbers, words, dtypes and ops that a rule's code mentions.

A condition such as `x.shape[1] % 16 == 0` holds for few programs, and they are near what it names.
"""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import attrs

from irtool.ir import DType, OpDef
from irtool.ir.ops.registry import qualified, registry
from irtool.ir.rewrite.patterns import Literal, descendants
from irtool.ir.rewrite.rules import Rule

T = TypeVar("T")

_DEEPEST = 4  # helpers of helpers, and tables within tables
_LIBRARIES = {"irtool", "numpy", *sys.stdlib_module_names}


@attrs.frozen(slots=False)
class Mentions:
    numbers: tuple[float, ...]
    lists: tuple[tuple[int, ...], ...]
    words: tuple[str, ...]  # strings, and the names of variables and fields
    dtypes: tuple[DType, ...]
    ops: tuple[OpDef, ...]  # that it may look for behind its operands

    @cached_property
    def integers(self) -> list[int]:
        """Each whole number, and its neighbours."""
        whole = (int(number) for number in self.numbers if number % 1 == 0)
        return list(dict.fromkeys(n + step for n in whole for step in (0, 1, -1)))

    @cached_property
    def reals(self) -> list[float]:
        """Each number, and some on both sides of it."""
        found: list[float] = []
        for n in self.numbers:
            found += [n, n / 2, n * 1.5, -n] if n else [0, 0.25, -0.25]
        return list(dict.fromkeys(map(float, found)))


def mentions_of(rule: Rule) -> Mentions:
    sources: list[Any] = [rule.when, rule.replacement]
    if rule.pattern:
        for root in rule.pattern.roots:
            for node in descendants(root):
                if isinstance(node, Literal):
                    sources.append(node.literal)
    items = [item for source in sources for item in _items(source, _DEEPEST)]
    words = dict.fromkeys(item for item in items if isinstance(item, str))
    numbers = (item for item in items if type(item) in (int, float) and math.isfinite(item))
    lists = (item for item in items if isinstance(item, tuple) and {*map(type, item)} == {int})
    dtypes = [item for item in items if isinstance(item, DType)]
    dtypes += [DType[word] for word in words if word in DType.__members__]
    ops = _ops(list(_items(rule.when, _DEEPEST))) or _ops(items)
    return Mentions(_once(numbers), _once(lists), _once(words), _once(dtypes), _once(ops))


def ops_of(rule: Rule) -> list[OpDef]:
    """Those of its pattern."""
    if rule.pattern is None:
        return list(rule.roots or ())
    nodes = (node for root in rule.pattern.roots for node in descendants(root))
    return [node.op.definition for node in nodes if node.op]


def _ops(items: list[Any]) -> list[OpDef]:
    """A word such as `shape` is taken for an op only in code that looks at ops."""
    words = [item for item in items if isinstance(item, str)]
    if "op" not in words:
        return []
    named = (registry.get(name) for word in words for name in (qualified(word), f"builtin.{word}"))
    return [*(item for item in items if isinstance(item, OpDef)), *filter(None, named)]


def _once(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _items(item: Any, depth: int) -> Iterator[Any]:
    """It, and what it holds or refers to."""
    yield tuple(item) if isinstance(item, list) else item
    if depth:
        for part in _parts(item):
            yield from _items(part, depth - 1)


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return [*item, *item.values()]
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, partial):
        return [item.func, *item.args, *item.keywords.values()]
    if not isinstance(item, FunctionType):
        return []
    written = list(_written(item.__code__))
    words = [word for word in written if isinstance(word, str)]
    referred = [*map(item.__globals__.get, words), *(item.__defaults__ or ())]
    for cell in item.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            referred.append(cell.cell_contents)
    for holder in [each for each in referred if not _is_library(each, item)]:
        fields = getattr(holder, "__dict__", {})  # of a module of helpers, or of some settings
        referred += [fields[word] for word in words if word in fields]
    return [*written, *(each for each in referred if not _is_library(each, item))]


def _written(code: CodeType) -> Iterator[Any]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _written(constant) if isinstance(constant, CodeType) else [constant]


def _is_library(item: Any, caller: FunctionType) -> bool:
    """Is it a library's module, class or function, such as `splat`? Its numbers say nothing."""
    if not isinstance(item, ModuleType | FunctionType | type):
        return False
    home = item.__name__ if isinstance(item, ModuleType) else item.__module__ or ""
    return home != caller.__module__ and home.partition(".")[0] in _LIBRARIES
