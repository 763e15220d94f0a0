"""The passes, and the manager that runs them. A new module here is found by itself."""

import irtool.dialects  # noqa: F401 - passes build its ops
from irtool.passes.pipeline import registry

registry.defer(__name__, __path__[0], first=["derivatives", "cleanup", "decompose"])
