"""Holding all that the analysis of sizes claims against one run of a program."""

import numpy as np

import irtool
from irtool.ir.analysis.same_shape import required_equalities
from irtool.ir.analysis.size_analysis import SizeAnalysis
from irtool.ir.core.sizes import Symbol, as_atom, is_symbolic, size_of, substitute
from irtool.ir.core.types import tensors


class _Auditor:
    """An observer. A symbol gets its number from the value that it is named after."""

    def __init__(self, inputs):
        self.numbers = {
            Symbol(name, axis): n
            for name, x in inputs.items()
            for axis, n in enumerate(np.shape(x))
        }
        self.checked = 0

    def enter(self, op, operands):
        for value, data in zip(op.operands, operands):
            if value is not None and not value.mutable:
                self.check(value, data)

    def leave(self, op, results):
        for value, data in zip(op.results, results):
            self.check(value, data)

    def check(self, value, data):
        arrays = data if type(data) is list else [data]
        if not tensors(value.type) or any(array is None for array in arrays):
            return
        fact = SizeAnalysis.around(value).fact(value)
        claims = []
        for shape, array in zip(fact.sizes.shapes, arrays, strict=True):
            if isinstance(shape, Symbol):
                self.numbers[shape] = self.numbers.get(shape) if shape.owner is not value else None
                known = self.numbers[shape] = self.numbers[shape] or array.shape
                assert known == array.shape, f"{value} has {array.shape}, not {known}"
            else:
                claims += zip(shape, array.shape, strict=True)
        if fact.sizes.elements is not None:
            elements = [n for array in arrays for n in array.ravel().tolist()]
            claims += zip(fact.sizes.elements, elements, strict=True)
        for size, actual in reversed(claims):
            atom = as_atom(size)
            if isinstance(atom, Symbol) and (atom.owner is value or atom not in self.numbers):
                self.numbers[atom] = actual
        for size, actual in [*claims, *((size_of(a), n) for a, n in fact.equalities.items())]:
            self.hold(size, actual, value)

    def hold(self, size, other, where):
        found = [substitute(n, self.numbers) for n in (size, other)]
        if not any(map(is_symbolic, found)):
            assert found[0] == found[1], f"{where}: {size} is {found[0]}, not {other} ({found[1]})"
            self.checked += is_symbolic(size)


def check_claims(program, inputs):
    """Run it. Gives how many symbolic claims were held against real sizes."""
    auditor = _Auditor(inputs)
    irtool.run(program, inputs, observer=auditor)
    for a, b in required_equalities(program):
        auditor.hold(a, b, "a required equality")
    return auditor.checked
