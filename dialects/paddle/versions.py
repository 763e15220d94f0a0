"""The versions of Paddle that irtool works with, and all that depends on which one is installed."""

import importlib.util
import re
from functools import cache
from pathlib import Path
from typing import Any

from irtool.ir.core.diagnostics import IRError

Version = tuple[int, int, int]

FORMATS: dict[Version, int] = {
    (3, 0, 0): 1,
    (3, 1, 0): 2,
    (3, 1, 1): 2,
    (3, 2, 0): 3,
    (3, 3, 0): 4,
    (3, 3, 1): 4,
}
"""Each release that changed the signatures of ops, with the version of the format that it saves."""

OLDEST, NEWEST = min(FORMATS), max(FORMATS)

RENAMED_OPS: dict[str, tuple[str, Version]] = {
    "pd_op.fused_rms_norm_quant": ("pd_op.rms_norm", (3, 3, 0)),
    "pd_op.fused_rms_norm_quant_grad": ("pd_op.rms_norm_grad", (3, 3, 0)),
}
"""By an op's name today: its old name, and the release that renamed it."""

_RANGE = f"{OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}"
_INSTALL = f'pip install "paddlepaddle>={OLDEST[0]},<{NEWEST[0]}.{NEWEST[1] + 1}" setuptools'
_FULL_VERSION = re.compile(r"""^full_version\s*=\s*['"]((\d+)\.(\d+)\.(\d+)[^'"]*)""", re.MULTILINE)


def installed_version() -> Version:
    """Raises IRError unless irtool works with it. This does not import Paddle."""
    spec = importlib.util.find_spec("paddle")
    if spec is None or spec.origin is None:
        raise IRError(
            "PaddlePaddle is not installed", hint=f"{_INSTALL}, as the extra [paddle] does"
        )
    return _version_in(Path(spec.origin).parent)


def target_release() -> Version:
    """The release for which programs are written: that of the installed Paddle, or the newest."""
    try:
        installed = installed_version()
    except IRError:
        return NEWEST
    return max(release for release in FORMATS if release <= installed)


def spelled(version: Version) -> str:
    return ".".join(map(str, version))


def serialize(program: Any, path: Path) -> None:
    """Have Paddle save a program of its own. Paddle 3.0 must be told which format it writes."""
    import paddle

    version = FORMATS[target_release()]
    paddle.base.core.serialize_pir_program(program, str(path), pir_version=version)


def inplace_map() -> Any:
    """The translator's record of which traced value has overwritten which."""
    package = "pir_dy2static" if target_release() < (3, 3, 0) else "dy2static"
    return importlib.import_module(f"paddle.jit.{package}.parameter_recorder")._global_inplace_map


@cache
def _version_in(package: Path) -> Version:
    """The package says it, whichever distribution (CPU, GPU, from source) put it there."""
    path = package / "version" / "__init__.py"
    found = _FULL_VERSION.search(path.read_text("utf-8")) if path.is_file() else None
    version = (int(found[2]), int(found[3]), int(found[4])) if found else None
    if version is None or not OLDEST[:2] <= version[:2] <= NEWEST[:2]:
        which = f"Paddle {found[1]}" if found else "a Paddle that states no version"
        hint = f"in another environment, {_INSTALL}; saved models and dumps need no Paddle"
        raise IRError(f"irtool works with Paddle {_RANGE}, but {package} is {which}", hint=hint)
    return version
