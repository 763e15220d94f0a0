"""A graph as SVG, with its own styles and background, so that it looks the same on any page."""

from collections.abc import Iterator, Mapping
from html import escape
from itertools import pairwise
from pathlib import Path

from irtool.ir.core.program import Program
from irtool.tools.inspect.view.graph import Edge, Graph, Node, graph_of
from irtool.tools.inspect.view.layout import LINE, PADDING, Layout, card_size

_MARGIN = 12
_LEGEND_HEIGHT = 40


def asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def in_notebook(program: Program) -> str:
    return f'<div style="max-height:640px;overflow:auto">{to_svg(graph_of(program))}</div>'


def to_svg(graph: Graph, ids: Mapping[Node, int] | None = None) -> str:
    """With `ids`, for a page, nodes and edges name their ops, and there is no legend."""
    layout = Layout(graph)
    key, key_width = _legend() if ids is None else ("", 0.0)
    box, top = layout.boxes[graph], _MARGIN + _LEGEND_HEIGHT * bool(key)
    width = max(box.width, key_width) + 2 * _MARGIN
    drawing = "\n".join(_Painter(layout, ids or {}).graph(graph))
    body = _moved((width - key_width) / 2, _MARGIN, key)
    body += _moved((width - box.width) / 2, top, drawing)
    return _document(width, box.height + top + _MARGIN, body)


def legend_svg() -> str:
    key, width = _legend()
    return _document(width + 4, LINE + PADDING + 4, _moved(2, 2, key))


def _document(width: float, height: float, body: str) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="irtool" {size} '
        f'viewBox="0 0 {width:.0f} {height:.0f}">\n'
        f"<style>\n{asset('graph.css')}</style>\n"
        f'<rect class="paper" {size} rx="8"/>\n{body}\n</svg>\n'
    )


def _legend() -> tuple[str, float]:
    parts, x = [], 0.0
    for node in (
        Node(0, "input", title="input"),
        Node(0, "op", title="forward"),
        Node(0, "op", title="backward", backward=True),
        Node(0, "op", title="in place", in_place=True),
        Node(0, "output", title="output"),
    ):
        parts.append(_moved(x, 0, _card(node)))
        x += card_size(node)[0] + PADDING
    return f'<g class="legend">{"".join(parts)}</g>', x - PADDING


def _moved(x: float, y: float, body: str) -> str:
    return f'<g transform="translate({x:.1f} {y:.1f})">{body}</g>'


def _card(node: Node, identity: str = "") -> str:
    """Besides their colours, backward ops are dashed, and in-place ops have a double border."""
    width, height = card_size(node)
    radius = 4 if node.kind == "op" else min(height / 2, 16)
    parts = [f'<rect width="{width:.1f}" height="{height}" rx="{radius}"/>']
    if node.in_place:
        parts.append(
            f'<rect x="2.5" y="2.5" width="{width - 5:.1f}" height="{height - 5}" rx="2"/>'
        )
    lines = [
        f'<tspan class="title">{escape(node.title)}</tspan>{escape(node.operands)}',
        *map(escape, node.details),
    ]
    parts += [
        f'<text x="{width / 2:.1f}" y="{LINE * row + 1}">{line}</text>'
        for row, line in enumerate(lines, 1)
    ]
    classes = f"node {node.kind}" + " backward" * node.backward + " in-place" * node.in_place
    return f'<g class="{classes}"{identity}>{"".join(parts)}</g>'


class _Painter:
    def __init__(self, layout: Layout, ids: Mapping[Node, int]) -> None:
        self.layout = layout
        self.ids = ids

    def identity(self, **nodes: Node) -> str:
        return "".join(
            f' data-{key}="{self.ids[node]}"' for key, node in nodes.items() if node in self.ids
        )

    def graph(self, graph: Graph) -> Iterator[str]:
        """Ops with regions are painted first, since edges lead into them."""
        yield from (self.node(node) for node in graph.nodes if node.regions)
        yield from map(self.edge, graph.edges)
        for node in graph.nodes:
            if not node.regions and node.kind != "port":
                yield self.node(node)

    def node(self, node: Node) -> str:
        box, body = self.layout.boxes[node], _card(node, self.identity(id=node))
        if node.regions:
            frame = (
                f'<rect class="frame" width="{box.width:.1f}" height="{box.height:.1f}" rx="8"/>'
            )
            body = frame + _moved(PADDING, PADDING, body) + "".join(map(self.region, node.regions))
        return _moved(box.left, box.y, body)

    def region(self, region: Graph) -> str:
        box = self.layout.boxes[region]
        frame = f'<rect class="region" width="{box.width:.1f}" height="{box.height:.1f}" rx="5"/>'
        label = f'<text class="label" x="6" y="{LINE}">{region.label}</text>'
        return _moved(box.left, box.y, "\n".join([frame, label, *self.graph(region)]))

    def edge(self, edge: Edge) -> str:
        route = self.layout.routes[edge]
        steps = [f"M{route[0][0]:.1f} {route[0][1]:.1f}"]
        for (x0, y0), (x1, y1) in pairwise(route):
            if abs(x1 - x0) >= 0.1:
                middle = (y0 + y1) / 2
                steps.append(f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}")
            elif steps[-1].startswith("V"):
                steps[-1] = f"V{y1:.1f}"
            else:
                steps.append(f"V{y1:.1f}")
        arrow = "" if edge.port else "m-3-5l3 5l3-5"
        classes = "edge" + " backward" * edge.origin.backward + " far" * (edge in self.layout.far)
        identity = self.identity(source=edge.origin, target=edge.target)
        return f'<path class="{classes}"{identity} d="{"".join(steps)}{arrow}"/>'
