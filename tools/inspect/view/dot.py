"""A graph in the language of Graphviz."""

from collections.abc import Iterator

from irtool.tools.inspect.view.graph import Graph, Node

_HEADER = """digraph program {
graph [fontname=monospace fontsize=11 style=rounded color="#aab3c0" labelloc=t
       label="rounded: input or output, dashed: backward, double border: in place"]
node [fontname=monospace fontsize=11 shape=box]
edge [color="#7d8898" arrowsize=0.6]"""
_COLOURS = {
    "op": ("#e9f1fd", "#4676c0"),
    "input": ("#f5f6f8", "#8a94a3"),
    "output": ("#e7f6ec", "#2f855a"),
    "backward": ("#fff1e0", "#c2620e"),
    "in place": ("#fbe9f3", "#b0307a"),
}


def to_dot(graph: Graph) -> str:
    nodes = [node for inner in graph.nested() for node in inner.nodes]
    edges = [f"n{source.id} -> n{node.id}" for node in nodes for source in node.sources]
    ends = [(region.nodes[-1], node) for node in nodes for region in node.regions if region.nodes]
    edges += [
        f"n{end.id} -> n{node.id} [style=dotted]"
        for end, node in ends
        if end.op and end.op.definition.terminator
    ]
    return "\n".join([_HEADER, *_nodes(graph), *edges, "}\n"])


def _nodes(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        if node.regions:
            yield f'subgraph cluster_{node.id} {{ label=""'
        if node.kind != "port":
            yield _node(node)
        for index, region in enumerate(node.regions):
            yield from (
                f"subgraph cluster_{node.id}_{index} {{ label={region.label}",
                *_nodes(region),
                "}",
            )
        if node.regions:
            yield "}"


def _node(node: Node) -> str:
    lines = [node.title + node.operands, *node.details]
    label = "\\n".join(
        line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines
    )
    fill, colour = _COLOURS["backward" if node.backward else node.kind]
    if node.in_place:
        fill, colour = _COLOURS["in place"]
    style = "filled" + ",rounded" * (node.kind != "op") + ",dashed" * node.backward
    looks = f'style="{style}" fillcolor="{fill}" color="{colour}" peripheries={1 + node.in_place}'
    return f'n{node.id} [label="{label}" {looks}]'
