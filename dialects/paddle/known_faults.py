"""What Paddle 3.3.1 is known to get wrong, and the way round each fault.

The table is known_faults.toml. The audits take their hints from it, the page of differences is
made from it, and a test holds it against `irtool check-ops`. No entry decides a verdict.
"""

import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

import attrs

from irtool.ir import Operation, TensorType, Value
from irtool.ir.autodiff.conjugation import is_complex
from irtool.ir.core.diagnostics import Diagnostic
from irtool.ir.core.program import stop_flag
from irtool.ir.core.regions import links
from irtool.ir.core.traits import Loop
from irtool.ir.core.types import INTEGER, DType

Kind = Literal["wiring", "absent", "kernel", "value", "failure", "prim"]
HEADINGS: dict[Kind, str] = {
    "wiring": "Backward passes that are built wrongly",
    "absent": "Gradients that are left out",
    "kernel": "Wrong derivatives",
    "value": "Wrong results",
    "failure": "Crashes and errors",
    "prim": "Only under prim",
}
IN_WIRING: Sequence[Kind] = ("wiring", "absent")  # of the backward ops that Paddle builds
IN_KERNELS: Sequence[Kind] = ("kernel", "value")

Aspect = Literal[
    "plain",
    "half",
    "complex",
    "integer",
    "empty",
    "long",
    "ties",
    "range",
    "broadcast",
    "dynamic",
    "frozen",
]
"""What `check-ops` has changed of a sample. "dynamic" stands for sizes of -1."""


@attrs.frozen
class KnownFault:
    ops: str  # the short names of the forward ops
    kind: Kind
    fault: str
    way_round: str
    when: Sequence[str] = ()  # each is the name of a condition, and its arguments
    always: bool = False  # whatever the inputs are
    seen: str = ""  # how `check-ops` finds it in each op, as ORDER:ASPECT, one way or another
    unseen: str = ""  # the ops in which it does not
    erratic: bool = False  # whether it does depends on the machine

    @property
    def orders(self) -> set[int]:
        """Those of the derivatives that are wrong."""
        seen = {int(way.partition(":")[0]) for way in self.seen.split()}
        return seen or {0 if self.kind == "value" else 1}

    def names(self, op: str) -> bool:
        """A fault of an op is one of its in-place form too."""
        short = op.removeprefix("pd_op.")
        return not {short, short.removesuffix("_")}.isdisjoint(self.ops.split())

    def fits(self, op: Operation) -> bool:
        conditions = map(str.split, self.when)
        return self.names(op.name) and all(CONDITIONS[c](op, *rest) for c, *rest in conditions)

    def note(self) -> Diagnostic:
        message = f"this is a known fault of Paddle: {self.fault}"
        return Diagnostic("note", message, None, self.way_round)


def _operands(op: Operation, names: Iterable[str] = ()) -> list[Value]:
    """Those that are present, of some or of all."""
    named = [op.operands[op.definition.operand_index[name]] for name in names]
    return [value for value in named or op.operands if value is not None]


def _types(op: Operation, names: Iterable[str] = ()) -> list[TensorType]:
    return [value.type for value in _operands(op, names) if isinstance(value.type, TensorType)]


def _is_set(op: Operation, *names: str) -> bool:
    return any(op.params.get(name) and op.params[name] is not DType.Undefined for name in names)


def _starts_from_constant(loop: Operation) -> bool:
    pairs = (link.sources for link in links(loop))
    return any(stop_flag(initial) and stop_flag(yielded) is False for initial, yielded in pairs)


def _passes_carried_on(loop: Operation) -> bool:
    arguments = loop.regions[0].arguments
    return any(link.sources[1] in arguments for link in links(loop))


def _nests(op: Operation) -> bool:
    nest = [inner for inner in op.walk() if inner.regions]
    return len(nest) > 1 and any(inner.definition.has(Loop) for inner in nest)


CONDITIONS: dict[str, Callable[..., bool]] = {
    "frozen": lambda op, *names: any(map(stop_flag, _operands(op, names))),
    "trained": lambda op, name: False in map(stop_flag, _operands(op, [name])),
    "has": lambda op, name: bool(_operands(op, [name])),
    "lacks": lambda op, name: not _operands(op, [name]),
    "set": _is_set,
    "scalar": lambda op, name: any(type.dims == () for type in _types(op, [name])),
    "batched": lambda op: any(len(type.dims or ()) > 2 for type in _types(op)),
    "empty": lambda op: any(0 in (type.dims or ()) for type in _types(op)),
    "complex": lambda op: any(map(is_complex, op.operands)),
    "integer": lambda op: any(type.dtype in INTEGER for type in _types(op)[:1]),
    "dtype": lambda op, name: any(type.dtype.name == name for type in _types(op)),
    "starts_from_constant": _starts_from_constant,
    "passes_carried_on": _passes_carried_on,
    "nests": _nests,
}

OVERWRITTEN = KnownFault(
    "",
    "wiring",
    "the static graph does not notice a write to a tensor that the backward pass reads",
    "use the op that is not in place, or write to a clone; --pass=check-inplace lists such writes",
)

_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
FAULTS = [KnownFault(**entry) for entry in _TABLE["fault"]]


def notes_on(
    forward: Operation, kinds: Sequence[Kind], order: int | None = None
) -> list[Diagnostic]:
    """On the known faults of an op and its derivatives, or of one order. Order 0 is the op."""
    found = (fault for fault in FAULTS if fault.kind in kinds and fault.fits(forward))
    return [fault.note() for fault in found if order is None or order in fault.orders]


def unseen_faults(forward: Operation) -> list[Diagnostic]:
    """Notes on the kernels that Paddle would get wrong, for a check that does not run them."""
    found = (fault for fault in FAULTS if fault.always and fault.fits(forward))
    start, hint = f"Paddle's kernel for {forward.name} is suspect", "check it with --backend=paddle"
    return [
        Diagnostic("note", f"{start}: {fault.fault}", forward.location, hint) for fault in found
    ]


def lacks_gradient_in_paddle(op: Operation) -> bool:
    return any(fault.kind == "absent" and fault.fits(op) for fault in FAULTS)


def faults_seen_as(op: str, order: int, aspect: Aspect, prim: bool) -> list[KnownFault]:
    """The entries that `check-ops` finds in this way."""
    found = (fault for fault in FAULTS if f"{order}:{aspect}" in fault.seen.split())
    return [fault for fault in found if fault.names(op) and (fault.kind == "prim") == prim]


def markdown_tables() -> str:
    lines = []
    for kind, heading in HEADINGS.items():
        lines += [f"### {heading}", "", "| ops | fault | way round |", "|---|---|---|"]
        for fault in (fault for fault in (OVERWRITTEN, *FAULTS) if fault.kind == kind):
            found = fault.ops.split() if fault.seen else []
            marks = dict.fromkeys(set(found) - set(fault.unseen.split()), " ✓")
            ops = ", ".join(f"`{name}`{marks.get(name, '')}" for name in fault.ops.split())
            cells = (text.replace("*", "\\*") for text in (fault.fault, fault.way_round))
            lines.append(f"| {ops or 'any in-place op'} | {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)
