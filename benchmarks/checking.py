"""What a check costs, in CPU time, beside the work that it checks."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import irtool
from benchmarks.measure import Row, fastest, seconds
from irtool import Builder, DType, Program, TensorType, Value, pd
from irtool.tools.check.engine.inputs import InputSource

PASSES = "canonicalize,cse,decompose,canonicalize,dce"
_RESNET = Path(__file__).parent.parent / "examples/resnet18.ir"
_TOKENS, _WIDTH = 8, 16


def decoder(layers: int) -> Program:
    """Blocks of causal attention and a gelu network, with a batch of -1 and drawn weights."""
    program = Program()

    def weight(*shape: int) -> Value:
        return program.add_input(f"w{len(program.inputs)}", TensorType(shape, DType.float32))

    def linear(x: Value, width: int = _WIDTH) -> Value:
        return x @ weight(x.shape[-1], width) * 0.25 + weight(width)

    def normed(x: Value) -> Value:
        return pd.layer_norm(x, weight(_WIDTH), weight(_WIDTH), begin_norm_axis=2)

    with Builder(program.block):
        x = program.add_input("x", TensorType([-1, _TOKENS, _WIDTH], DType.float32))
        mask = pd.triu(pd.full(shape=[_TOKENS] * 2, value=-1e9, dtype=DType.float32), diagonal=1)
        for _ in range(layers):
            h = normed(x)
            scores = pd.matmul(linear(h), linear(h), transpose_y=True) * 0.25
            x = x + linear(pd.softmax(scores + mask) @ linear(h))
            x = x + linear(pd.gelu(linear(normed(x), 4 * _WIDTH)))
    program.add_outputs({"y": x})
    return program


def _passing(check: Callable[[], irtool.Report]) -> Callable[[], None]:
    def job() -> None:
        if not (report := check()):
            raise SystemExit(str(report))

    return job


def _ratio(
    work: str,
    job: Callable[[], object],
    peer: str,
    other: Callable[[], object],
    most: float,
    rounds: int = 3,
) -> Row:
    ours, theirs = fastest(rounds, job, other, clock=time.process_time)
    ratio = ours / theirs
    return Row(work, seconds(ours), peer, seconds(theirs), ratio, f"≤ {most}", ratio <= most)


def compare() -> Iterator[Row]:
    model = decoder(2)
    work = f"`--check-each` of five passes on {len(list(model.block))} ops"
    check = _passing(lambda: irtool.check_each(model, PASSES))
    yield _ratio(work, check, "the passes alone", lambda: irtool.apply(model, PASSES), 12)
    resnet = irtool.load(_RESNET)
    gradient = irtool.apply(resnet, "vjp{seed=ones}")
    inputs = InputSource().draw(gradient)
    check = _passing(lambda: irtool.gradcheck(resnet))
    run = lambda: irtool.run(gradient, inputs)  # noqa: E731
    yield _ratio("`gradcheck` of ResNet-18", check, "one run of its gradient", run, 100, rounds=1)


_CHECKS: dict[str, Callable[[Program], irtool.Report]] = {
    "gradcheck": irtool.gradcheck,
    "--check-each": lambda model: irtool.check_each(model, PASSES),
    "audit": lambda model: irtool.audit(irtool.apply(model, "vjp")),
}


def growth() -> Iterator[Row]:
    models = decoder(8), decoder(1)
    for name, check in _CHECKS.items():
        large, small = (_passing(partial(check, model)) for model in models)
        yield _ratio(f"`{name}` of 8 decoder layers", large, "irtool on 1", small, 14, rounds=1)
