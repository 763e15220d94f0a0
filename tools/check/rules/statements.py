"""The statements of a rule's function. One that ran for no program has not been checked."""

import ast
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from irtool.ir.core.opdef import Function
from irtool.ir.rewrite.rules import Rule

_SIMPLE = (ast.Return, ast.Assign, ast.AugAssign, ast.Expr)


def statements_of(rule: Rule, peers: Sequence[Rule]) -> list[range]:
    """The lines of each that leads to a replacement. A lambda has no statements.

    None is owed if other rules have the same function, since it may be there for one of those.
    """
    code = rule.replacement.__code__
    if any(peer is not rule and peer.replacement.__code__ is code for peer in peers):
        return []
    try:
        lines, _ = inspect.findsource(code)
        module = ast.parse("".join(lines))
    except (OSError, SyntaxError):  # it was typed at a prompt, say
        return []
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if (node.name, first) == (code.co_name, code.co_firstlineno):
                return list(_statements(node.body, is_branch=False))
    return []


def _statements(block: Sequence[Any], is_branch: bool = True) -> Iterator[range]:
    if not block or (is_branch and _declines(block[-1])):
        return
    for node in block:
        if isinstance(node, _SIMPLE):
            is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if not (is_docstring or _declines(node)):
                yield range(node.lineno, (node.end_lineno or node.lineno) + 1)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                yield from _statements(case.body)
        elif isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
            yield from _statements(node.body)
            yield from _statements(getattr(node, "orelse", ()))


def _declines(node: ast.stmt) -> bool:
    if isinstance(node, ast.Return):
        return node.value is None or isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Raise)


@contextmanager
def tracing(function: Function) -> Iterator[set[int]]:
    """Gives a set that receives the lines of the function as they run."""
    lines: set[int] = set()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code is not function.__code__:
            return None
        lines.add(frame.f_lineno)
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(outer)
