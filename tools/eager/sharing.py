"""The link from a captured program's weights back to the tensors that they were copied from.

It goes by the identity of the array. Clones and passes hand arrays on as they are, so they keep
the link, while a weight that someone has replaced or derived has none.
"""

import weakref

from irtool.ir.core.diagnostics import Source
from irtool.ir.core.program import WEIGHT_UPDATERS, Program
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.state import to_array

_ORIGINS: dict[int, Tensor] = {}
_CAPTURED = weakref.WeakSet[Source]()


def add_weight(program: Program, name: str, tensor: Tensor) -> None:
    array = program.weights[name] = to_array(tensor)
    _ORIGINS[id(array)] = tensor
    weakref.finalize(array, _ORIGINS.pop, id(array))
    _CAPTURED.add(program.location.source)


def follow_training(program: Program) -> None:
    """From now on, this program and its relatives use the present values of linked tensors."""
    WEIGHT_UPDATERS[program.location.source] = _update


def _update(program: Program) -> None:
    for name, tensor in origins(program).items():
        if to_array(tensor).tobytes() != program.weights[name].tobytes():
            add_weight(program, name, tensor)


def origins(program: Program) -> dict[str, Tensor]:
    """For each weight that has a link, its tensor."""
    weights = program.weights.items()
    return {name: _ORIGINS[id(array)] for name, array in weights if id(array) in _ORIGINS}


def had_links(program: Program) -> bool:
    return program.location.source in _CAPTURED
