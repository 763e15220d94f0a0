"""The passes, and the manager that runs them. Importing this package registers them all."""

import importlib
import pkgutil

import irtool.dialects  # noqa: F401 - passes build its ops

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
