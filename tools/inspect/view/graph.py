"""What is drawn of a program: a node for each op, and a nested graph for each region."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import attrs

from irtool.ir.core.attributes import BOOKKEEPING, format_attribute, to_attribute
from irtool.ir.core.diagnostics import printable
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.printer import kept_names
from irtool.ir.core.program import Program, input_name, output_name
from irtool.ir.core.signature import Form
from irtool.ir.core.traits import ControlFlow
from irtool.ir.core.types import NULL, TensorType, Type, VecType
from irtool.ir.ops.constants import constant

_LONGEST = 46  # characters in a line of a node
_LONGEST_JOINED = 34  # of attributes that share a line
_MOST_SETTINGS = 3  # lines of attributes
_MOST_RESULTS = 4
_MOST_ELEMENTS = 8  # of a constant that is written out

Kind = Literal["op", "input", "output", "port"]


@attrs.define(eq=False)
class Node:
    """An op, a block argument, a layer's weights, or a port, where a value enters a region."""

    id: int
    kind: Kind
    op: Operation | None = None
    title: str = ""
    operands: str = ""  # follows the title
    details: list[str] = attrs.Factory(list)
    backward: bool = False
    in_place: bool = False
    sources: list["Node"] = attrs.Factory(list)  # what defines its operands, at any depth
    regions: list["Graph"] = attrs.Factory(list)
    weights: list[Operation] = attrs.Factory(list)


@attrs.frozen(eq=False)
class Edge:
    """Joins two nodes of one graph. It goes on to `port` if a region reads the value."""

    source: Node
    target: Node
    origin: Node  # defines the value: the source, unless that is a port
    port: Node | None = None


@attrs.define(eq=False)
class Graph:
    label: str = ""
    nodes: list[Node] = attrs.Factory(list)  # each after those that it reads
    edges: list[Edge] = attrs.Factory(list)

    def nested(self) -> list["Graph"]:
        """This graph and all within it, each before its regions."""
        graphs = [self]
        for graph in graphs:
            graphs += [region for node in graph.nodes for region in node.regions]
        return graphs


def graph_of(program: Program) -> Graph:
    return _Drawer(program).root


def _reads(op: Operation) -> Iterator[Value]:
    return (value for user in op.walk() for value in user.operands if value is not None)


def backward_ops(program: Program) -> set[Operation]:
    """The ops that only gradients need, and those that depend on a gradient op or on a seed."""
    needs: dict[bool, set[Operation | None]] = {True: set(), False: set()}
    for op in reversed(list(program.block)):
        if (name := output_name(op)) is not None:
            needs["@GRAD" in name].add(op)
        for needed in needs.values():
            if op in needed:
                needed.update(value.op for value in _reads(op))
    only = needs[True] - needs[False] if needs[False] else set()
    found: set[Operation] = set()
    for op in program.walk():
        if op.definition.input_name:
            backward = "@GRAD" in (input_name(op.result) or "")
        else:
            tainted = op.parent in found or any(
                value is not None and value.op in found for value in op.operands
            )
            backward = tainted or op in only or op.name.rstrip("_").endswith("_grad")
        if backward:
            found.add(op)
            if op.definition.terminator and op.parent:
                found.add(op.parent)
    return found


def _short(text: str) -> str:
    text = printable(text[: 2 * _LONGEST])
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _type(type: Type) -> str:
    if isinstance(type, VecType):
        return f"[{', '.join(map(_type, type.elements))}]"
    if not isinstance(type, TensorType):
        return type.text
    sizes = ["*"] if type.dims is None else ["?" if n == -1 else str(n) for n in type.dims]
    shape = "\N{MULTIPLICATION SIGN}".join(sizes)
    return f"{shape} {type.dtype.value}{' on a mesh' * bool(type.placement)}".lstrip()


def _folded(value: Value) -> bool:
    """Is it a constant that can be written out where it is read?"""
    if value.op is None or value.op.operands or len(value.op.results) != 1 or not value.uses:
        return False
    data = constant(value)
    return data is not None and data.ndim <= 1 and data.size <= _MOST_ELEMENTS


def _layers(block: Block) -> list[list[Operation]]:
    """Weights grouped by the op that first reads them, if a row of them would be too long."""
    by_user = defaultdict(list)
    for op in block:
        if op.definition.input_name == "parameter_name" and op.result.uses:
            by_user[op.result.users[0]].append(op)
    return [weights for weights in by_user.values() if len(weights) > 2]


def _literal(value: Value, as_list: bool) -> str:
    data = constant(value)
    assert data is not None
    items = [
        f"{item:g}" if isinstance(item, float) else str(item) for item in data.ravel().tolist()
    ]
    return items[0] if len(items) == 1 and not as_list else f"[{','.join(items)}]"


def _settings(op: Operation) -> list[str]:
    """The attributes that tell the reader something."""
    defaults = {spec.name: to_attribute(spec.default) for spec in op.definition.attributes}
    lines: list[str] = []
    for name, value in op.attributes.items():
        if name not in BOOKKEEPING and defaults.get(name) != value:
            text = name if value is True else f"{name}={format_attribute(value)}"
            if lines and len(lines[-1]) + len(text) < _LONGEST_JOINED:
                lines[-1] += " " + text
            else:
                lines.append(text)
    if len(lines) > _MOST_SETTINGS:
        lines[_MOST_SETTINGS - 1] += " …"
    return lines[:_MOST_SETTINGS]


class _Drawer:
    def __init__(self, program: Program) -> None:
        self.names = kept_names(program.block)
        self.backward = backward_ops(program)
        self.count = 0
        self.root = Graph()
        self.definer: dict[Value, Node] = {}
        # What stands for a node in a graph: itself, or a port.
        self.within: dict[tuple[Graph, Node], Node] = {}
        self.around: dict[Graph, tuple[Graph, Node]] = {}  # of a region: its op's graph and node
        self.block(program.block, self.root)

    def add(
        self, graph: Graph, kind: Kind, values: list[Value], op: Operation | None = None
    ) -> Node:
        node = Node(self.count, kind, op)
        self.count += 1
        graph.nodes.insert(0 if kind == "port" else len(graph.nodes), node)
        self.within[graph, node] = node
        self.definer.update(dict.fromkeys(values, node))
        return node

    def block(self, block: Block, graph: Graph) -> None:
        for argument in block.arguments:
            node = self.add(graph, "input", [argument])
            node.title, node.details = _short(self.names[argument]), [_short(_type(argument.type))]
            node.backward = block.parent in self.backward
        for weights in _layers(block):
            node = self.add(graph, "input", [op.result for op in weights])
            node.title, node.weights = f"{len(weights)} weights", weights
            node.details = [
                _short(f"{input_name(op.result)} {self.typed(op.result)}") for op in weights
            ]
        for op in block:
            if not (op.results and (op.result in self.definer or _folded(op.result))):
                self.op(op, graph)

    def typed(self, value: Value) -> str:
        return f"{self.names[value]}: {_type(value.type)}"

    def op(self, op: Operation, graph: Graph) -> None:
        definition = op.definition
        kind: Kind = "output" if definition.output_name else "op"
        if definition.input_name:
            kind = "input"
        node = self.add(graph, kind, list(op.results), op)
        node.backward = op in self.backward
        node.in_place = op.write_count > 0 if definition.known else op.name.endswith("_")
        self.describe(node, op)
        sources = [self.definer[value] for value in op.operands if value in self.definer]
        node.sources = list(dict.fromkeys(sources))
        graph.edges += [Edge(self.reach(graph, origin), node, origin) for origin in node.sources]
        is_branch = definition.has(ControlFlow) and len(op.regions) == 2
        labels = ["then", "else"] if is_branch else ["body"] * len(op.regions)
        for label, region in zip(labels, op.regions):
            node.regions.append(inner := Graph(label))
            self.around[inner] = graph, node
            self.block(region, inner)

    def reach(self, graph: Graph, origin: Node) -> Node:
        """The node of `graph` with the value of `origin`. The first read makes the ports."""
        if (graph, origin) not in self.within:
            outer, owner = self.around[graph]
            port = self.within[graph, origin] = self.add(graph, "port", [])
            outer.edges.append(Edge(self.reach(outer, origin), owner, origin, port))
        return self.within[graph, origin]

    def describe(self, node: Node, op: Operation) -> None:
        results = [value for value in op.results if value.type is not NULL]
        if node.kind == "input":
            title, details = input_name(op.result), list(map(self.typed, results))
        elif node.kind == "output":
            title = output_name(op)
            details = [
                f"{self.operand(op, 0)}: {_type(value.type)}"
                for value in op.operands
                if value is not None
            ]
        else:
            title = op.name.removeprefix("pd_op.").removeprefix("builtin.").removeprefix("cf.")
            operands = [self.operand(op, index) for index in range(len(op.operands))]
            node.operands = _short(f"({', '.join(operands)})")
            used = [value for value in results if value.uses] or results
            shown = results if len(results) <= _MOST_RESULTS else used[: _MOST_RESULTS - 1]
            details = [*_settings(op), *map(self.typed, shown)]
            if len(shown) < len(results):
                details.append(f"and {len(results) - len(shown)} more")
        node.title, node.details = _short(title or '""'), list(map(_short, details))

    def operand(self, op: Operation, index: int) -> str:
        value = op.operands[index]
        if value is None:
            return "_"
        if value in self.definer:
            return self.names[value]
        return _literal(value, op.definition.operand(index).form is Form.INTS)
