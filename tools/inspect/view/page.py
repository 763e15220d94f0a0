"""One HTML file that shows a program as text and as a graph, at each step of a pipeline."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from irtool.dialects.formats.compact.printer import compact_lines
from irtool.ir.core.diagnostics import printable
from irtool.ir.core.graph import Operation
from irtool.ir.core.printer import kept_names, print_lines
from irtool.ir.core.program import Program
from irtool.passes.pipeline import Stage
from irtool.tools.inspect.view.graph import graph_of
from irtool.tools.inspect.view.svg import asset, legend_svg, to_svg

Lines = list[tuple[str, Operation | None]]


class Page:
    """Starts with the program as it is. As an instrument, it gains a step for each pass."""

    def __init__(self, program: Program) -> None:
        self._title = printable(Path(program.location.source.name).name)
        self._steps: list[dict[str, Any]] = []
        # The step before: each op's state, and the text in each form.
        self._states: Mapping[Operation, object] = {}
        self._forms: dict[str, Lines] = {}
        self._add("input", program)

    @contextmanager
    def __call__(self, stage: Stage, program: Program) -> Iterator[None]:
        yield
        self._add(stage.text, program)

    def __str__(self) -> str:
        steps = json.dumps(self._steps, separators=(",", ":"))
        steps = steps.replace("<", "\\u003c")  # so that no name can end the script
        parts = {"style": asset("page.css"), "script": asset("page.js"), "legend": legend_svg()}
        return Template(asset("page.html")).substitute(
            parts, title=escape(self._title), steps=steps
        )

    def _add(self, name: str, program: Program) -> None:
        forms = {
            "full": print_lines(program.block),
            "compact": compact_lines(program, kept_names(program.block)),
        }
        states = {op: (op.definition, op.operands, op.attributes) for op in program.walk()}
        graph, numbers = graph_of(program), {op: number for number, op in enumerate(states)}
        nodes = [node for inner in graph.nested() for node in inner.nodes if node.kind != "port"]
        ids = {node: numbers[node.op] if node.op else len(numbers) + node.id for node in nodes}
        # A constant has no node, and a block argument no op, but an op may read either.
        reads = {ids[node]: {ids[source] for source in node.sources} for node in nodes}
        for op, number in numbers.items():
            reads.setdefault(number, set()).update(
                numbers[v.op] for v in op.operands if v is not None and v.op
            )
        self._steps.append(
            {
                "name": printable(name),
                "lines": list(self._rows("full", forms, states, numbers)),
                "compact": list(self._rows("compact", forms, states, numbers)),
                "reads": {number: sorted(sources) for number, sources in reads.items()},
                "parents": {
                    number: numbers[op.parent] for op, number in numbers.items() if op.parent
                },
                "homes": {numbers[op]: ids[node] for node in nodes for op in node.weights},
                "svg": to_svg(graph, ids),
            }
        )
        self._states, self._forms = states, forms

    def _rows(
        self,
        form: str,
        forms: dict[str, Lines],
        states: Mapping[Operation, object],
        numbers: dict[Operation, int],
    ) -> Iterator[tuple[str, int | None, str]]:
        """Each line, its op, and what the pass did to it.

        An erased op follows the last op before it that is still shown.
        """
        shown = {op for _, op in forms[form]}
        erased: dict[Operation | None, list[str]] = defaultdict(list)
        anchor = None
        for text, op in self._forms.get(form, ()):
            if op is not None and op in shown:
                anchor = op
            elif op is not None and op not in states:
                erased[anchor].append(printable(text))
        opening = 1 if form == "full" else 0  # the program's brace
        yield from ((text, None, "") for text, _ in forms[form][:opening])
        yield from ((line, None, "erased") for line in erased.pop(None, ()))
        for text, op in forms[form][opening:]:
            if op is None:
                yield printable(text), None, ""
                continue
            change = ""
            if self._steps and self._states.get(op) != states[op]:
                change = "changed" if op in self._states else "added"
            yield printable(text), numbers[op], change
            yield from ((line, None, "erased") for line in erased.pop(op, ()))
