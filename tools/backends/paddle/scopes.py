"""Putting weights into a scope of Paddle's, but never a stale copy over what was trained there.

Beside each weight that irtool puts into a scope or takes from it, it leaves a digest of that data.
If a program's weight still has the digest, the scope's variable descends from it, and is its owner.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from irtool.ir import Array, IRError
from irtool.ir.core.diagnostics import listing
from irtool.ir.core.program import Program

_DIGEST = "@IRTOOL_DIGEST"


def note_taken(program: Program, scope: Any) -> None:
    """The program's weights were just copied from the scope."""
    for name, array in program.weights.present().items():
        _set_digest(scope, name, _digest(program, array))


def put(program: Program, arrays: Mapping[str, Array], scope: Any, place: Any) -> None:
    """`arrays` are the program's weights, in Paddle's dtypes."""
    digests = {name: _digest(program, array) for name, array in arrays.items()}
    owned = [name for name in arrays if _data(scope, name + _DIGEST) == digests[name]]
    trained = {name for name in owned if _data(scope, name) not in (None, arrays[name].tobytes())}
    if trained and program.weights.derived:
        names = listing(map(repr, sorted(trained)))
        message = f"the program has weights that were computed before {names} changed in the scope"
        hint = "take the present weights with from_paddle and transform again, or give a new scope"
        raise IRError(message, program.location, hint)
    for name in arrays.keys() - trained:
        scope.var(name).get_tensor().set(np.array(arrays[name]), place)
        _set_digest(scope, name, digests[name])


def _digest(program: Program, array: Array) -> bytes:
    """Equal weights of an unrelated program, such as one that was loaded again, have another."""
    return hashlib.blake2b(array.tobytes(), key=program.weights.lineage.to_bytes(16)).digest()


def _set_digest(scope: Any, name: str, digest: bytes) -> None:
    import paddle

    array = np.frombuffer(digest, np.uint8)
    scope.var(name + _DIGEST).get_tensor().set(array, paddle.CPUPlace())


def _data(scope: Any, name: str) -> bytes | None:
    variable = scope.find_var(name)
    if variable is None or not variable.get_tensor()._is_initialized():
        return None
    return np.array(variable.get_tensor()).tobytes()
