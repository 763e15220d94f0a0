"""Sending the calls of a function that is written in C somewhere else, whoever holds it.

Paddle binds its ops to names all over its modules, and models keep them in attributes and tables.
No assignment reaches all of those. So the function object itself is changed: CPython calls
`method(self, args, kwargs)`, and with `PyObject_Call` as the method, that calls any `self`.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Function = Callable[..., Any]

_VARARGS_AND_KEYWORDS = 3
_CLASS_METHOD = 16


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Builtin(ctypes.Structure):
    """The start of CPython's PyCFunctionObject."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("method", ctypes.c_void_p),
        ("self", ctypes.c_void_p),
    )


_NEW_BUILTIN = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_CALL = ctypes.cast(ctypes.pythonapi.PyObject_Call, ctypes.c_void_p)
_methods: dict[str, _Method] = {}  # by name. They are never freed, since a call may be under way.
_retired: list[Function] = []


@contextmanager
def redirected(builtins: Iterable[tuple[Any, Callable[[Function], Function]]]) -> Iterator[None]:
    """Each builtin comes with a function that makes its stand-in from a copy of the original."""
    changed: list[tuple[_Builtin, int, int, Function, Any]] = []
    _retired.clear()
    try:
        for builtin, wrap in builtins:
            fields = _Builtin.from_address(id(builtin))
            method, owner = fields.method, fields.self
            if _Method.from_address(method).flags & ~_CLASS_METHOD != _VARARGS_AND_KEYWORDS:
                continue
            stand_in = wrap(_NEW_BUILTIN(method, owner, None))
            name = builtin.__name__
            if name not in _methods:
                _methods[name] = _Method(name.encode(), _CALL, _VARARGS_AND_KEYWORDS, None)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(stand_in))  # the collector counts on it
            changed.append((fields, method, owner, stand_in, builtin))
            fields.method, fields.self = ctypes.addressof(_methods[name]), id(stand_in)
        yield
    finally:
        for fields, method, owner, stand_in, _ in reversed(changed):
            fields.method, fields.self = method, owner
            _retired.append(stand_in)  # another thread may be in it
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(stand_in))
