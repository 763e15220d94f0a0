"""Count a program's arithmetic, the bytes that its ops read and write, and its peak memory.

x[0] stands for size 0 of the input x, and %7[0] for one that data decides. On a mesh, a row for
each rank shows the bytes of its inputs, its peak, and those that it hands to collective ops.

examples:
  irtool cost examples/dynamic_multiply.ir
  irtool cost examples/dynamic_multiply.ir --shape x=1x1x40 --shape y=3x2x40 --pass=vjp
"""

import argparse
from collections.abc import Sequence

from irtool.dialects.formats.text.reader import GlobalTypesError
from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir.core.diagnostics import listing, printable
from irtool.ir.core.program import Program
from irtool.ir.core.sizes import Symbol, format_size, is_symbolic
from irtool.passes.distributed.partition import Partition
from irtool.passes.distributed.placement import on_mesh
from irtool.passes.distributed.propagation import world_of
from irtool.passes.distributed.shards import marked_rank
from irtool.passes.transforms.specialize import fix_sizes
from irtool.tools.backends.ranks.reading import load_rank, with_local_types
from irtool.tools.cli import common
from irtool.tools.inspect.cost.estimate import Abbreviation, Cost, OpCost, Trips, estimate

_WIDEST_ALIGNED = 40


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_reading_flags(parser)
    common.add_pipeline_flag(parser)
    parser.add_argument(
        "--shape", action="append", default=[], metavar="NAME=2x3", help="the shape of an input"
    )
    parser.add_argument("--each", action="store_true", help="a row for each op, not for each kind")


def execute(arguments: argparse.Namespace) -> None:
    shapes = common.given_shapes(arguments, allow_unknown=True)
    try:
        program = common.read_and_transform(arguments)
    except GlobalTypesError:
        program, _ = load_rank(arguments.file, None, arguments.dump)
        common.transform(program, arguments)
    if shapes:
        fix_sizes(program, shapes)
    program.renumber()
    print(_report(estimate(program), arguments.each))
    if lines := _report_by_rank(program):
        print("", *lines, sep="\n")


def _report_by_rank(program: Program) -> list[str]:
    """For a program on a mesh, or that of one rank."""
    is_local = any(map(is_collective, program.walk())) or marked_rank(program, -1) >= 0
    if is_local and on_mesh(program):
        rank = min(world_of(program).processes)
        programs = {f"rank {rank}": with_local_types(program, rank)}
    elif is_local:
        programs = {"this rank": program}
    elif on_mesh(program):
        partition = Partition(program)
        programs = {f"rank {rank}": partition.of_rank(rank) for rank in partition.ranks}
    else:
        return []
    rows = [["bytes", "holds", "peak", "sends"]]
    for label, local in programs.items():
        cost = estimate(local)
        rows.append([label, _amount(cost.held), _peak(cost), _sum(cost.sent)])
    return _aligned(rows)


def _peak(cost: Cost) -> str:
    peaks = sorted(map(_amount, cost.peaks))
    peak = peaks[0] if len(peaks) == 1 else f"max({', '.join(peaks)})"
    return peak if cost.exact_peak else f"at most {peak}"


def _report(cost: Cost, each: bool) -> str:
    groups: dict[object, list[OpCost]] = {}
    for entry in cost.ops:
        groups.setdefault(entry.op if each else entry.op.name, []).append(entry)
    rows = [["op", "count", "FLOPs", "bytes"]]
    for entries in groups.values():
        op = entries[0].op
        prefix = f"{op.result} = " if each and op.results else ""
        rows.append(_row(prefix + op.name, entries))
    rows.append(_row("in all", cost.ops))
    lines = [*_aligned(rows), "", f"peak memory: {_peak(cost)} bytes"]
    lines += [f"{_amount(name)} = {_amount(size)}" for size, name in cost.legend.items()]
    uncounted = [entry.op.name for entry in cost.ops if None in (entry.flops, entry.bytes)]
    if uncounted:
        lines.append(f"?: not counted for {listing(dict.fromkeys(uncounted))}")
    if any(entry.bytes is None for entry in cost.ops):
        lines.append("tensors of unknown rank are left out of the peak")
    return "\n".join(map(printable, lines))


def _row(label: str, entries: Sequence[OpCost]) -> list[str]:
    columns = [entry.flops for entry in entries], [entry.bytes for entry in entries]
    return [label, str(len(entries)), *map(_sum, columns)]


def _sum(amounts: Sequence[int | None]) -> str:
    known = [amount for amount in amounts if amount is not None]
    if len(known) == len(amounts):
        return _amount(sum(known))
    return f"{_amount(sum(known))} + ?" if known else "?"


def _amount(size: int) -> str:
    return format_size(size, _name) if is_symbolic(size) else f"{size:,}"


def _name(symbol: Symbol) -> str:
    if isinstance(symbol.owner, Abbreviation):
        return f"s{symbol.owner.number}"
    if isinstance(symbol.owner, Trips):
        loop = symbol.owner.loop
        return f"trips({loop.result if loop.results else loop.location})"
    return "unknown" if symbol.nameless else str(symbol)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [min(max(map(len, column)), _WIDEST_ALIGNED) for column in zip(*rows)]
    return [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in rows
    ]
