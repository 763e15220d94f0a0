"""The flag --partitioned of `run` and `diff`."""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program
from irtool.ir.interpreter.machine import Observer
from irtool.ir.interpreter.run import convert_inputs
from irtool.passes.transforms.specialize import fix_sizes
from irtool.tools.backends.interface import REFERENCE
from irtool.tools.backends.paddle.ranks import launched_position, started
from irtool.tools.backends.ranks.ranks import Arrays, Ranks
from irtool.tools.backends.ranks.reading import load_rank, without_collectives
from irtool.tools.backends.ranks.simulation import simulate
from irtool.tools.check.engine.inputs import InputSource
from irtool.tools.check.engine.report import Report
from irtool.tools.check.ranks import Runner, diff_ranks
from irtool.tools.cli import common


def run(
    arguments: argparse.Namespace, new_observer: Callable[[], Observer | None]
) -> Arrays | None:
    """The global outputs; None in a launched process but the first."""
    _require_backend(arguments, arguments.backend)
    if arguments.ranks:
        if arguments.params or arguments.fetch:
            raise UsageError("--params and --fetch take one program", hint="use --inputs")
        ranks = _read_ranks(arguments, [arguments.file, *arguments.ranks])
        source, inputs = _inputs(arguments, ranks.interface())
        weights = {name for program in ranks.programs.values() for name in program.weights}
        inputs = {k: v for k, v in inputs.items() if k in source.given or k not in weights}
    else:
        program = without_collectives(common.read_and_transform(arguments))
        source, inputs = _inputs(arguments, program)
        ranks = Ranks.of_mesh_program(_with_sizes(program, inputs))
    if arguments.backend == REFERENCE:
        observers = {rank: observer for rank in ranks.programs if (observer := new_observer())}
        return ranks.gather(simulate(ranks, inputs, source.seed, source.limits, observers))
    with started(ranks) as cluster:
        outputs = cluster.run(inputs, source.seed)
    return None if outputs is None else ranks.gather(outputs)


def diff(arguments: argparse.Namespace) -> Report:
    _require_backend(arguments, arguments.against or REFERENCE)
    paths = [arguments.other, *arguments.ranks] if arguments.other else []
    if arguments.each_dump or len(paths) == 1:
        hint = "write `diff SINGLE RANK0 RANK1 --partitioned`, or `diff MESH --partitioned`"
        raise UsageError("--partitioned needs the programs of all ranks, or of none", hint=hint)
    program = without_collectives(common.read_and_transform(arguments))
    source = common.input_source(arguments, program)
    if paths:
        ranks = _read_ranks(arguments, paths)
    else:
        program = _with_sizes(program, source.draw(program))
        ranks = Ranks.of_mesh_program(program)
    if arguments.against is None:
        return diff_ranks(program, ranks, source, arguments.tolerance)
    if launched_position(len(ranks.programs)) is not None:
        raise UsageError("diff starts its ranks itself, and not under paddle.distributed.launch")
    return diff_ranks(program, ranks, source, arguments.tolerance, _in_paddle)


@contextmanager
def _in_paddle(ranks: Ranks) -> Iterator[Runner]:
    with started(ranks, repair=False) as cluster:
        yield cluster.run


def _require_backend(arguments: argparse.Namespace, backend: str) -> None:
    if backend not in (REFERENCE, "paddle") or arguments.device != "cpu":
        raise UsageError("--partitioned runs ranks with NumPy or with Paddle, on the CPU")


def _inputs(
    arguments: argparse.Namespace, program: Program
) -> tuple[InputSource, Mapping[str, Any]]:
    source = common.input_source(arguments, program)
    return source, source.draw(program) if arguments.random_inputs else source.given


def _read_ranks(arguments: argparse.Namespace, paths: Sequence[str]) -> Ranks:
    with common.reading(arguments):
        loaded = [load_rank(path, rank, arguments.dump) for rank, path in enumerate(paths)]
    for program, _ in loaded:
        common.transform(program, arguments)
    return Ranks.of_programs([program for program, _ in loaded], [rings for _, rings in loaded])


def _with_sizes(program: Program, inputs: Mapping[str, Any]) -> Program:
    """Shards have static shapes, so the program takes those of its inputs."""
    declared = program.inputs
    arrays = convert_inputs(program, declared, inputs)
    shapes = {name: x.shape for name, x in arrays.items() if not declared[name].type.static}
    if not shapes:
        return program
    fixed = program.clone()
    fix_sizes(fixed, shapes)
    return fixed
