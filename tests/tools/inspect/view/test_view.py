"""Drawing programs: what the graph holds, how it is laid out, and the page in a browser."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest
from programs import ROOT

import irtool
from irtool.tools.cli import main
from irtool.tools.inspect.view.graph import Node, graph_of
from irtool.tools.inspect.view.layout import Box, Layout

NESTED = [
    ROOT / "tests/data/paddle-3.3.1" / name for name in ("gradients.ir", "while_gradients.ir")
]
AWKWARD = "</script><img src=x>&lt;$x\\N\"'"
T = "tensor<2x3xf32>"


def text(name: str = "x") -> str:
    quoted = name.replace('"', '\\"')
    return f"""
    (%0) = "pd_op.data" () {{dtype:float32,name:"{quoted}",shape:[2,3]}} : () -> {T}
    (%1) = "pd_op.exp" (%0) {{}} : ({T}) -> {T}
    (%2) = "pd_op.relu_" (%1) {{}} : ({T}) -> {T}
    (%3) = "pd_op.full_int_array" () {{dtype:int64,value:[3,2]}} : () -> tensor<2xi64>
    (%4) = "pd_op.reshape" (%2, %3) {{}} : ({T}, tensor<2xi64>) -> tensor<3x2xf32>
    () = "builtin.shadow_output" (%4) {{output_name:"y"}} : (tensor<3x2xf32>) ->"""


def nodes(program: irtool.Program) -> dict[str, Node]:
    return {node.title: node for graph in graph_of(program).nested() for node in graph.nodes}


def view(source: Path | str, target: Path, *flags: str) -> int:
    if isinstance(source, str):
        (path := target.with_name("program.ir")).write_text(source, encoding="utf-8")
        source = path
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["irtool", "view", str(source), "-o", str(target), *flags])
        return main()


def labels(svg: str) -> list[str]:
    return [
        "".join(label.itertext()) for label in ElementTree.fromstring(svg).findall(".//{*}text")
    ]


def test_a_constant_is_written_in_its_user() -> None:
    found = nodes(irtool.parse(text()))
    assert list(found) == ["x", "exp", "relu_", "reshape", "y"]
    assert found["reshape"].operands == "(%2, [3,2])"
    assert found["reshape"].details == ["%4: 3\N{MULTIPLICATION SIGN}2 f32"]


def test_the_weights_of_a_layer_share_a_node() -> None:
    found = nodes(irtool.load(NESTED[0].with_name("signatures.ir")))
    assert found["4 weights"] in found["batch_norm_"].sources
    assert "batch_norm2d_0.b_0 %6: 4 f32" in found["4 weights"].details


def test_in_place_ops_are_told_apart() -> None:
    assert [title for title, node in nodes(irtool.parse(text())).items() if node.in_place] == [
        "relu_"
    ]


@pytest.mark.parametrize("pipeline", ["vjp", "vjp{seed=ones},decompose"])
def test_backward_ops_are_told_apart(pipeline: str) -> None:
    graph = graph_of(irtool.apply(irtool.parse(text()), pipeline))
    assert [node.title for node in graph.nodes if not node.backward] == [
        "x",
        "exp",
        "relu",
        "reshape",
        "y",
    ]
    assert graph.nodes[-1].backward


def overlap(a: Box, b: Box) -> bool:
    return (
        abs(a.x - b.x) < (a.width + b.width) / 2 and a.y < b.y + b.height and b.y < a.y + a.height
    )


@pytest.mark.parametrize("path", NESTED, ids=lambda path: path.stem)
def test_nodes_lie_apart_within_their_region_and_edges_lead_down(path: Path) -> None:
    root = graph_of(irtool.load(path))
    layout = Layout(root)
    assert len(root.nested()) > 2
    for graph in root.nested():
        frame, boxes = layout.boxes[graph], [layout.boxes[node] for node in graph.nodes]
        assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
        assert all(
            0 < box.left < frame.width - box.width and box.y + box.height < frame.height
            for box in boxes
        )
        for edge in graph.edges:
            heights = [y for _, y in layout.routes[edge]]
            assert heights == sorted(heights)


def test_a_deep_gradient_takes_linear_room() -> None:
    chain = [f'(%{i + 1}) = "pd_op.sin" (%{i}) {{}} : ({T}) -> {T}' for i in range(1200)]
    graph = graph_of(irtool.apply(irtool.parse("\n".join([text().split("\n")[1], *chain])), "vjp"))
    routes = Layout(graph).routes
    assert len(routes) == len(graph.edges)
    assert sum(map(len, routes.values())) < 30 * len(graph.nodes)


@pytest.mark.parametrize(
    ("name", "shown"), [(AWKWARD, AWKWARD), ("a\x01\nb", "a\\x01\\nb"), ("输入", "输入")]
)
def test_names_stay_text_in_svg(name: str, shown: str, tmp_path: Path) -> None:
    assert view(text(name), tmp_path / "g.svg") == 0
    assert {shown, "forward", "backward", "in place"} <= set(
        labels((tmp_path / "g.svg").read_text("utf-8"))
    )


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize(
    ("source", "label"), [(text(AWKWARD), AWKWARD), (NESTED[0], "else")], ids=["names", "regions"]
)
def test_graphviz_draws_the_dot_file(source: Path | str, label: str, tmp_path: Path) -> None:
    assert view(source, tmp_path / "g.dot") == 0
    drawn = subprocess.run(
        ["dot", "-Tsvg", tmp_path / "g.dot"], capture_output=True, encoding="utf-8", check=True
    )
    assert label in labels(drawn.stdout)


@pytest.mark.parametrize(
    ("name", "status"), [("g.svg", 0), ("g.html", 0), ("g.dot", 0), ("g.png", 2)]
)
def test_the_name_picks_the_format_even_with_no_ops(name: str, status: int, tmp_path: Path) -> None:
    assert view("{\n}", tmp_path / name) == status
    assert (tmp_path / name).exists() == (status == 0)


def test_a_program_shows_itself_in_a_notebook() -> None:
    assert "exp(%0)" in labels(irtool.parse(text())._repr_html_() or "")


@pytest.fixture
def page() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, faults = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(),
            [],
        )
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda request: request.url.startswith("file:") or faults.append(request)
        )
        yield page
    assert not faults


@pytest.mark.browser
def test_the_page_in_a_browser(page: Any, tmp_path: Path) -> None:
    def titles(marks: str) -> list[str]:
        return list(page.locator(f"#canvas .node{marks} .title").all_text_contents())

    assert view(text(AWKWARD), tmp_path / "g.html", "--pass=vjp,decompose") == 0
    page.goto((tmp_path / "g.html").as_uri())
    assert titles("") == [AWKWARD, "exp", "relu_", "reshape", "y"]
    assert page.locator("img").count() == 0

    page.locator("#canvas .node", has_text="reshape").click()
    assert (titles(".definition"), titles(".user")) == (["relu_"], ["y"])
    assert page.locator("#text .definition b").all_text_contents() == ["relu_"]
    page.get_by_label("Full text").check()
    assert page.locator("#text .definition b").all_text_contents() == [
        "pd_op.relu_",
        "pd_op.full_int_array",
    ]
    page.locator("#text b", has_text="full_int_array").click()
    assert titles(".user") == ["reshape"]

    page.fill("#search", "RELU")
    page.press("#search", "Enter")
    assert titles(".match") == titles(".selected") == ["relu_"]

    node = page.locator("#canvas .selected")
    before = node.bounding_box()
    page.mouse.move(1200, 300)
    page.mouse.down()
    page.mouse.move(1150, 300)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(before["x"] - 50, abs=1)
    page.click("#in")
    assert node.bounding_box()["width"] > before["width"]

    page.get_by_role("button", name="vjp").click()
    assert "exp_grad" in titles(".added") and "exp" not in titles(".added")
    page.keyboard.press("ArrowRight")
    assert "pd_op.exp_grad" in page.locator("#text .erased b").all_text_contents()
