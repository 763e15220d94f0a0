"""A layered layout, after Sugiyama: ranks, then places within each rank, then edge routes.

Regions are laid out first, so that to the graph around it an op with regions is only a large node.
"""

import unicodedata
from bisect import bisect, insort
from collections import defaultdict
from itertools import pairwise

import attrs

from irtool.ir.core.program import collector_paused
from irtool.tools.inspect.view.graph import Edge, Graph, Node

CHARACTER, LINE, PADDING = 6.7, 14, 9  # for the 11px monospace font of graph.css
LABEL = 40  # room for the name of a region
_SPACING = 16  # between the boxes of a rank
_RANK_GAP, _WIDEST_RANK_GAP = 24, 74
_SLANT = 10  # an edge gets one unit of height for so many that it goes sideways
_ARROW, _ARROW_SPACING = 5, 18
_ARROW_SPREAD = 0.7  # the share of a node's width on which edges arrive
_LANE_BOXES, _LANE_BOXES_PER_NODE = 500, 2  # the room for edges that cross ranks
_LOOSE, _LANE = 0.05, 8  # how hard the end of a path holds its place, and how hard a lane does
_SWEEPS = 8

Point = tuple[float, float]


@attrs.define(eq=False)
class Box:
    """A node, a region, or where edges cross a rank. `x` is its middle, and `y` its top."""

    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    rank: int = 0
    # Each neighbour, and the offset from its x at which it would have this box.
    above: list[tuple["Box", float]] = attrs.Factory(list)
    below: list[tuple["Box", float]] = attrs.Factory(list)

    @property
    def left(self) -> float:
        return self.x - self.width / 2


def text_width(text: str) -> float:
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return CHARACTER * (len(text) + wide)


def card_size(node: Node) -> Point:
    """Of the node's own text, without its regions."""
    if node.kind == "port":
        return 0, 0
    width = max(map(text_width, [node.title + node.operands, *node.details]))
    margins = PADDING * (2 if node.kind == "op" else 3)
    return width + margins, LINE * (1 + len(node.details)) + PADDING


class Layout:
    """Nodes and edges are placed relative to their graph, and a region relative to its op."""

    def __init__(self, root: Graph) -> None:
        self.boxes: dict[Node | Graph, Box] = {}
        # The points are to be joined by curves that start and end downwards.
        self.routes: dict[Edge, list[Point]] = {}
        self.far: set[Edge] = set()  # drawn behind the nodes, with no room made for them
        # Where edges enter an op with regions, from its left side.
        self._entries: dict[Node, float] = {}
        with collector_paused():
            for graph in reversed(root.nested()):
                self._graph(graph)

    def _node(self, node: Node) -> Box:
        width, height = card_size(node)
        if not node.regions:
            return Box(width, height)
        self._entries[node] = PADDING + width / 2
        width += 2 * PADDING
        for region in node.regions:
            box = self.boxes[region]
            box.x, box.y = width + box.width / 2, PADDING
            self._entries |= {
                port: width + self.boxes[port].x for port in region.nodes if port.kind == "port"
            }
            width, height = width + box.width + PADDING, max(height, box.height)
        return Box(width, height + 2 * PADDING)

    def _entry(self, edge: Edge) -> float:
        """From the middle of the target."""
        entry = self._entries.get(edge.port or edge.target)
        return 0 if entry is None else entry - self.boxes[edge.target].width / 2

    def _graph(self, graph: Graph) -> None:
        boxes = self.boxes
        boxes.update({node: self._node(node) for node in graph.nodes})
        layers: list[list[Box]] = [[] for _ in range(self._rank(graph))]
        for node in graph.nodes:
            layers[boxes[node].rank].append(boxes[node])
        lanes = self._lanes(graph, layers)
        _arrange(layers)
        everything = [box for layer in layers for box in layer]
        leftmost = min((box.left for box in everything), default=0)
        shift = (LABEL if graph.label else PADDING) - leftmost
        for box in everything:
            box.x += shift
        bands = _stack(layers)
        width = max((box.left + box.width for box in everything), default=LABEL) + PADDING
        boxes[graph] = Box(width, (bands[-1][1] if bands else LINE) + PADDING)
        self._route(graph, lanes, bands)

    def _rank(self, graph: Graph) -> int:
        """Put each node as high as it can be, or beside its users if its edges get no longer."""
        boxes = self.boxes
        sources, targets = defaultdict(set), defaultdict(set)
        for edge in graph.edges:
            sources[edge.target].add(edge.source)
            targets[edge.source].add(edge.target)
        first = int(any(node.kind == "port" for node in graph.nodes[:1]))
        for node in graph.nodes:
            highest = first * (node.kind != "port")
            boxes[node].rank = max(
                (boxes[source].rank + 1 for source in sources[node]), default=highest
            )
        for node in reversed(graph.nodes):
            if targets[node] and len(sources[node]) <= len(targets[node]) and node.kind != "port":
                boxes[node].rank = min(boxes[target].rank for target in targets[node]) - 1
        return max((boxes[node].rank + 1 for node in graph.nodes), default=0)

    def _lanes(self, graph: Graph, layers: list[list[Box]]) -> dict[Node, list[Box]]:
        """Make room for edges in the ranks that they cross. Those from one node share a lane.

        A gradient reads most of the forward pass from afar, which would take quadratic room.
        So the longest edges get none.
        """
        lanes = {node: [self.boxes[node]] for node in graph.nodes}
        room = _LANE_BOXES + _LANE_BOXES_PER_NODE * len(graph.nodes)
        spans = {e: self.boxes[e.target].rank - self.boxes[e.source].rank for e in graph.edges}
        for edge, span in sorted(spans.items(), key=lambda item: item[1]):
            lane, target = lanes[edge.source], self.boxes[edge.target]
            room -= span - 1
            if room < 0 and span > 1:
                self.far.add(edge)
                continue
            while len(lane) < span:
                lane.append(Box(rank=lane[-1].rank + 1))
                layers[lane[-1].rank].append(lane[-1])
                _link(lane[-2], lane[-1], 0)
            _link(lane[span - 1], target, self._entry(edge))
        return lanes

    def _route(self, graph: Graph, lanes: dict[Node, list[Box]], bands: list[Point]) -> None:
        arriving: dict[Node, list[Edge]] = defaultdict(list)
        for edge in graph.edges:
            source, target = self.boxes[edge.source], self.boxes[edge.target]
            bottom = source.y if edge.source.kind == "port" else source.y + source.height
            route = [(source.x, bottom), (source.x, bands[source.rank][1])]
            if edge not in self.far:
                for box in lanes[edge.source][1 : target.rank - source.rank]:
                    route += [(box.x, y) for y in bands[box.rank]]
            self.routes[edge] = route
            arriving[edge.port or edge.target].append(edge)
        for end, edges in arriving.items():
            target, width = self.boxes[edges[0].target], card_size(end)[0]
            step = min(_ARROW_SPACING, _ARROW_SPREAD * width / len(edges))
            depth = PADDING * (2 if end.kind == "port" else bool(end.regions))
            for index, edge in enumerate(sorted(edges, key=lambda edge: self.routes[edge][-1][0])):
                x = target.x + self._entry(edge) + step * (index - (len(edges) - 1) / 2)
                self.routes[edge] += [(x, bands[target.rank][0] - _ARROW), (x, target.y + depth)]


def _link(upper: Box, lower: Box, entry: float) -> None:
    upper.below.append((lower, entry))
    lower.above.append((upper, -entry))


def _preferred_x(box: Box, neighbours: list[tuple[Box, float]], straight: bool) -> float:
    """The mean of the neighbours or, to keep lines straight, their median."""
    if straight:  # a weight that hangs on an op does not pull it aside
        linked = [link for link in neighbours if len(link[0].above) + len(link[0].below) > 1]
        neighbours = linked or neighbours
    if straight and not box.width:  # a lane follows the rest of its lane
        neighbours = [link for link in neighbours if not link[0].width] or neighbours
    places = sorted([other.x + offset for other, offset in neighbours]) or [box.x]
    if straight:
        return (places[len(places) // 2] + places[(len(places) - 1) // 2]) / 2
    return sum(places) / len(places)


def _arrange(layers: list[list[Box]]) -> None:
    """Sweep up and down, pulling boxes to their neighbours, to settle order and then places."""
    for layer in layers:
        _pack(layer, [0.0] * len(layer))
    orders = []
    for sweep in range(_SWEEPS):
        _sweep(layers, down=sweep % 2 == 0, ordering=True)
        orders.append((sum(map(_crossings, layers)), [list(layer) for layer in layers]))
    layers[:] = min(reversed(orders), key=lambda order: order[0])[1]
    for sweep in range(_SWEEPS + 1):
        _sweep(layers, down=sweep % 2 == 0, ordering=False)


def _sweep(layers: list[list[Box]], down: bool, ordering: bool) -> None:
    for layer in layers if down else reversed(layers):
        preferred = {}
        for box in layer:
            near, other = (box.above, box.below) if down else (box.below, box.above)
            preferred[box] = _preferred_x(box, near or other, straight=not ordering)
        if ordering:
            layer.sort(key=preferred.__getitem__)
        _pack(layer, [preferred[box] for box in layer])


def _crossings(layer: list[Box]) -> int:
    """The pairs of edges that leave a rank in one order, and arrive in the other."""
    ends: list[float] = []
    count = 0
    for box in layer:
        for end in sorted([other.x + offset for other, offset in box.below]):
            count += len(ends) - bisect(ends, end)
            insort(ends, end)
    return count


def _pack(layer: list[Box], preferred: list[float]) -> None:
    """The nearest places that keep the boxes in order and apart (pool adjacent violators)."""
    offsets = [0.0]
    for left, right in pairwise(layer):
        gap = _SPACING if left.width or right.width else _SPACING / 2
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + gap)
    # Each pool has a weighted sum of preferred places, the weight, and a count of boxes.
    pools: list[tuple[float, float, int]] = []
    for box, x, offset in zip(layer, preferred, offsets):
        weight = (1.0 if box.above and box.below else _LOOSE) * (1 if box.width else _LANE)
        total, count = weight * (x - offset), 1
        while pools and pools[-1][0] / pools[-1][1] > total / weight:
            last = pools.pop()
            total, weight, count = total + last[0], weight + last[1], count + last[2]
        pools.append((total, weight, count))
    starts = (total / weight for total, weight, count in pools for _ in range(count))
    for box, start, offset in zip(layer, starts, offsets):
        box.x = start + offset


def _stack(layers: list[list[Box]]) -> list[Point]:
    """The top and the bottom of each rank. Edges that go far sideways get more room."""
    bands: list[Point] = []
    for layer in layers:
        travel = max(
            (abs(other.x + offset - box.x) for box in layer for other, offset in box.above),
            default=0,
        )
        gap = min(_RANK_GAP + travel / _SLANT, _WIDEST_RANK_GAP)
        top = bands[-1][1] + gap if bands else PADDING
        height = max((box.height for box in layer), default=0)
        for box in layer:
            box.y = top + (height - box.height) / 2
        bands.append((top, top + height))
    return bands
