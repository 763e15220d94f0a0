"""Translating the ops of a program to the nodes of a graph.

Ops are visited in order. One that has a rule is given to it. If there is none, or the rule declines
or meets something that the runtime lacks, the op is replaced by its body or its formula, whose ops
are visited in turn. An op that has neither is noted, and the walk goes on, so that one error can
list all such ops.

A tensor becomes a `Tensor` or a `Complex`, and a vec a list. For arrays, see `rules/arrays.py`.
As in the interpreter, a rule computes half precision in float32, and each result is rounded once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from irtool.ir import HALF, Block, DType, Operation, TensorType, Type, Value, VecType
from irtool.ir.core.diagnostics import NotStaticError, note
from irtool.ir.core.opdef import Function
from irtool.ir.core.signature import Form, call
from irtool.ir.core.traits import MovesElements
from irtool.ir.core.types import COMPLEX, ArrayType, tensors
from irtool.ir.ops.constants import constant
from irtool.ir.ops.tables import NamedRules
from irtool.passes.transforms.decompose import next_expansion, replace_by
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.kernels import UnsupportedError, element_type
from irtool.tools.backends.onnx.pairs import PART_DTYPES, Complex, any_constant, converted
from irtool.tools.backends.onnx.plugins import PLUGIN_RULES
from irtool.tools.backends.onnx.tensor import Tensor

_SUPPLIED = ("graph", "op", "wanted", "converter")

RULES = NamedRules("ONNX rule", lambda _: _SUPPLIED)
"""An op's results, built on `graph`. The last ones may be left out if they are seldom used."""
COMPLEX_RULES = NamedRules("ONNX rule", lambda _: _SUPPLIED)
"""The same, for an op that has a complex operand or result."""
RULES.inherited = COMPLEX_RULES.inherited = False
rule = RULES.define

_MAX_NOTES = 50


class Converter:
    """It changes the program that it reads."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values: dict[Value, Any] = {}
        self.stacks: dict[Any, Tensor] = {}  # their present contents: see `rules/control.py`
        self.refused: dict[tuple[str, str], list[Operation]] = {}  # by name and reason
        self._origins: dict[Operation, Operation] = {}  # for an op of an expansion

    def block(self, block: Block) -> list[Any]:
        """Translate its ops, and give what its terminator yields."""
        outer = self.graph.source
        op = block.first
        while op is not None:
            definition, previous = op.definition, op.previous
            if definition.output_name and (marked := op.operands[0]) is not None:
                self.values |= dict.fromkeys(op.results, self.values[marked])
            elif not (definition.input_name or definition.terminator):
                self._visit(op)
            done = previous if op.block is None else op  # go on with its replacement, if any
            op = done.next if done else block.first
        self.graph.source = outer
        yielded = block.terminator.operands if block.terminator else ()
        return [self.values[value] for value in yielded if value is not None]

    def _visit(self, op: Operation) -> None:
        """Translate the op, or expand it, or note why neither can be done."""
        origin = self.graph.source = self._origins.get(op, op)
        try:
            for dtype in _dtypes(op) - COMPLEX:
                element_type(dtype)
            reason = self._translate(op)
            if reason is None:
                return
            if (body := next_expansion(op)) is not None:
                self._origins |= dict.fromkeys(replace_by(op, body, keep_rule=False), origin)
                return
        except (UnsupportedError, NotStaticError) as error:
            reason = error.diagnostics[0].message.removeprefix(f"{op.name}: ")
        if origin is not op:
            reason = f"it needs {op.name}, and {reason}"
        self.refused.setdefault((origin.name, reason), []).append(origin)
        self.values |= {result: self.placeholder(result.type) for result in op.results}

    def _translate(self, op: Operation) -> str | None:
        """Bind the op's results, or say why no rule can."""
        if self._fold(op):
            return None
        reason, tables = "ONNX has no such op", [PLUGIN_RULES, RULES]
        if _dtypes(op) & COMPLEX:
            reason, tables = "ONNX has no such op for complex numbers", [COMPLEX_RULES]
        if not op.definition.known:
            reason = "irtool does not know it"
        nodes = self.graph.body.nodes
        for table in tables:
            if op.definition in table:
                start = len(nodes)
                try:
                    if self._apply(table[op.definition], op):
                        return None
                except (UnsupportedError, NotStaticError) as error:
                    reason = error.diagnostics[0].message
                del nodes[start:]
        return reason

    def _fold(self, op: Operation) -> bool:
        """Bind the results if they are small constants, or empty."""
        used = [result for result in op.results if result.uses]
        if not used or op.has_effects or op.regions:
            return False
        arrays = list(map(_known_data, used))
        if any(array is None for array in arrays):
            return False
        for result, array in zip(used, arrays):
            self.values[result] = any_constant(self.graph, array)
        return True

    def _apply(self, rule: Function, op: Operation) -> bool:
        definition = op.definition
        wanted = tuple(bool(result.uses) for result in op.results)
        supplied = {"graph": self.graph, "op": op, "wanted": wanted, "converter": self}

        def argument(name: str) -> Any:
            if name in supplied:
                return supplied[name]
            index = definition.operand_index[name]
            if definition.variadic and index == len(definition.operands) - 1:
                return [self._operand(op, later) for later in range(index, len(op.operands))]
            return self._operand(op, index)

        returned = call(rule, argument, op.params)
        if returned is NotImplemented:
            return False
        results = returned if isinstance(returned, tuple) else (returned,)
        if any(wanted[len(results) :]):
            return False
        for value, found in zip(op.results, results):
            if value.uses:
                self.values[value] = _conformed(op, found, value.type)
        return True

    def _operand(self, op: Operation, index: int) -> Any:
        """In the form that its kernel gets it: a list of integers is one int64 tensor."""
        value, form = op.operands[index], op.definition.operand(index).form
        if value is None:
            return None
        found = self.values[value]
        if form is Form.INTS and isinstance(found, list):
            return self.graph.vector(found)
        if form is Form.INTS:
            return found.cast(DType.int64).reshape([value.tensor.size if value.type.static else -1])
        if form is Form.INT:
            return found.cast(DType.int64).reshape([])
        if form is Form.NUMBER:
            return _widened(found).reshape([])
        return found if form is Form.ANY or op.definition.has(MovesElements) else _widened(found)

    def placeholder(self, type: Type) -> Any:
        """Something of a type, with no data."""
        if isinstance(type, VecType):
            return list(map(self.placeholder, type.elements))
        if isinstance(type, ArrayType):
            return [self.graph.fresh(type.dtype, is_sequence=True), self.graph.fresh(DType.bool)]
        if isinstance(type, TensorType):
            part = self.graph.fresh(PART_DTYPES.get(type.dtype, type.dtype)).with_dims(type.dims)
            return Complex(part, part) if type.dtype in COMPLEX else part
        return None

    def require_complete(self) -> None:
        """Raise one error for all the ops that were refused."""
        if not self.refused:
            return
        notes = []
        for (name, reason), ops in self.refused.items():
            others = len(set(ops)) - 1
            more = f" (and {others} more)" if others else ""
            notes.append(note(f"{name}{more}: {reason}", ops[0].location))
        names = ", ".join(sorted({name for name, _ in self.refused}))
        hint = "irtool.split separates them from the rest, and irtool.onnx_rule adds a translation"
        raise UnsupportedError(
            f"these ops cannot be translated to ONNX: {names}", None, hint, notes[:_MAX_NOTES]
        )


def _dtypes(op: Operation) -> set[DType]:
    values = [value for value in op.operands if value is not None]
    values += [result for result in op.results if result.uses]
    return {tensor.dtype for value in values for tensor in tensors(value.type)}


def _known_data(value: Value) -> Any:
    if not isinstance(value.type, TensorType) or not value.type.static:
        return None
    return constant(value) if value.type.size else np.zeros(value.shape, value.dtype.numpy)


def _widened(found: Any) -> Any:
    if isinstance(found, list):
        return list(map(_widened, found))
    return found.cast(DType.float32) if found.dtype in HALF else found


def _conformed(op: Operation, found: Any, type: Type) -> Any:
    if isinstance(type, VecType):
        return [_conformed(op, *pair) for pair in zip(found, type.elements, strict=True)]
    if not isinstance(type, TensorType):
        return found
    if not isinstance(found, Tensor | Complex):
        raise op.error(f"its ONNX rule returned {found!r}, which is not a tensor of the graph")
    return converted(found, type.dtype).with_dims(type.dims)


def leaves(found: Any) -> Iterator[Tensor]:
    """The tensors and sequences in some translated values."""
    if isinstance(found, Tensor):
        yield found
    elif found is None:
        raise UnsupportedError("ONNX cannot pass a stack on as a value")
    else:
        for part in found:
            yield from leaves(part)


def rebuilt(like: Any, parts: Iterator[Tensor]) -> Any:
    """The inverse of `leaves`."""
    if isinstance(like, Tensor):
        return next(parts).with_dims(like.dims)
    inner = [rebuilt(part, parts) for part in like]
    return Complex(*inner) if isinstance(like, Complex) else inner
