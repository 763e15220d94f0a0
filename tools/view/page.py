"""One HTML file that shows a program as text and as a graph, at each step of a pipeline."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from irtool.ir.core.diagnostics import printable
from irtool.ir.core.graph import Operation
from irtool.ir.core.printer import print_lines
from irtool.ir.core.program import Program
from irtool.passes.pipeline import Stage
from irtool.tools.view.graph import graph_of
from irtool.tools.view.svg import asset, legend_svg, to_svg


class _Seen(NamedTuple):
    """An op as it was at one step."""

    line: str
    state: object


class Page:
    """Starts with the program as it is. As an instrument of `run_stages`, it gains a step for each pass."""

    def __init__(self, program: Program) -> None:
        self._title = printable(Path(program.location.source.name).name)
        self._steps: list[dict[str, Any]] = []
        self._seen: dict[Operation, _Seen] = {}
        self._add("input", program)

    @contextmanager
    def __call__(self, stage: Stage, program: Program) -> Iterator[None]:
        yield
        self._add(stage.text, program)

    def __str__(self) -> str:
        steps = json.dumps(self._steps, separators=(",", ":")).replace(
            "<", "\\u003c"
        )  # no name can end the script
        parts = {"style": asset("page.css"), "script": asset("page.js"), "legend": legend_svg()}
        return Template(asset("page.html")).substitute(
            parts, title=escape(self._title), steps=steps
        )

    def _add(self, name: str, program: Program) -> None:
        lines = [(printable(text), op) for text, op in print_lines(program.block)]
        seen = {
            op: _Seen(text, (op.definition, op.operands, op.attributes)) for text, op in lines if op
        }
        graph, numbers = graph_of(program), {op: number for number, op in enumerate(seen)}
        nodes = [node for inner in graph.nested() for node in inner.nodes if node.kind != "port"]
        ids = {node: numbers[node.op] if node.op else len(numbers) + node.id for node in nodes}
        # A constant has no node, and a block argument no op, but each is something that an op reads.
        reads = {ids[node]: {ids[source] for source in node.sources} for node in nodes}
        for op, number in numbers.items():
            reads.setdefault(number, set()).update(
                numbers[v.op] for v in op.operands if v is not None and v.op
            )
        self._steps.append(
            {
                "name": printable(name),
                "lines": list(self._rows(lines, seen, numbers)),
                "reads": {number: sorted(sources) for number, sources in reads.items()},
                "parents": {
                    number: numbers[op.parent] for op, number in numbers.items() if op.parent
                },
                "homes": {numbers[op]: ids[node] for node in nodes for op in node.weights},
                "svg": to_svg(graph, ids),
            }
        )
        self._seen = seen

    def _rows(
        self,
        lines: list[tuple[str, Operation | None]],
        seen: dict[Operation, _Seen],
        numbers: dict[Operation, int],
    ) -> Iterator[tuple[str, int | None, str]]:
        """Each line, its op, and what the pass did to it. An erased op follows the last op left before it."""
        erased: dict[Operation | None, list[str]] = defaultdict(list)
        anchor = None
        for op, before in self._seen.items():
            if op in seen:
                anchor = op
            else:
                erased[anchor].append(before.line)
        for text, line_op in lines:
            if line_op is None:
                yield text, None, ""
            elif self._steps and line_op not in self._seen:
                yield text, numbers[line_op], "added"
            else:
                changed = bool(self._steps) and self._seen[line_op].state != seen[line_op].state
                yield text, numbers[line_op], "changed" * changed
            yield from ((line, None, "erased") for line in erased.pop(line_op, ()))
