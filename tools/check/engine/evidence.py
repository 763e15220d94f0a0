"""What shows a fault, and the folder in which it is handed to someone else."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from irtool.dialects.formats.archives import save_arrays
from irtool.dialects.formats.compact.printer import print_compact
from irtool.dialects.formats.output import PathLike
from irtool.ir import Array, IRError
from irtool.ir.core.diagnostics import Diagnostic, listing, note, whole_file
from irtool.ir.core.program import Program
from irtool.tools.check.engine.values import Trial, is_state

_MOST_ELEMENTS_SHOWN = 6


@attrs.frozen(eq=False)
class Evidence:
    inputs: Mapping[str, Array]  # of the whole that was checked
    programs: Mapping[str, Program] = attrs.Factory(dict)  # the smallest that show it, by file name
    operands: Mapping[str, Array] | None = None  # their inputs, if they are not the whole
    write_reproducer: Callable[[Path], None] | None = None  # `reproduce.py`, and what it reads


def inputs_note(program: Program, trial: Trial) -> list[Diagnostic]:
    """Parameters and an optimizer's state are left out, since they would crowd out the data."""
    declared = program.inputs
    shown = [
        f"{name}={_brief(array)}"
        for name, array in trial.inputs.items()
        if name in declared and name not in program.weights and not is_state(declared[name])
    ]
    seed = f", and the seed {trial.seed}" if any(op.is_random for op in program.walk()) else ""
    return [note(f"with the inputs {listing(shown, 6)}{seed}", None)] if shown else []


def _brief(array: Array) -> str:
    shape = "x".join(map(str, array.shape))
    if array.size > _MOST_ELEMENTS_SHOWN:
        return f"({shape})"
    text = np.array2string(array, precision=4, separator=",")
    return f"{' '.join(text.split())} ({shape or 'scalar'})"


def require_vacant(folder: PathLike) -> None:
    """For a command to ask before it starts on work that may take long."""
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        hint = "name a new or an empty folder for the report"
        raise IRError("this exists already", whole_file(folder), hint)
    if not Path(folder).absolute().parent.is_dir():
        raise IRError("there is no such folder", whole_file(Path(folder).parent))


def write_folder(
    folder: PathLike, text: str, data: Mapping[str, Any], evidence: Evidence | None
) -> None:
    """The files are made in a draft, and moved out of it once all are complete."""
    target = Path(folder)
    try:
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".irtool-", dir=target) as name:
            draft = Path(name)
            (draft / "report.txt").write_text(text + "\n", "utf-8")
            (draft / "report.json").write_text(json.dumps(data, indent=2) + "\n", "utf-8")
            if evidence is not None:
                _write_evidence(evidence, draft)
            files = sorted(draft.iterdir())
            for file in files:
                if os.path.lexists(taken := target / file.name):
                    raise IRError("this exists already", whole_file(taken), "name another folder")
            for file in files:
                file.rename(target / file.name)
    except OSError as error:
        raise IRError(f"cannot write it: {error.strerror}", whole_file(folder)) from None


def _write_evidence(evidence: Evidence, folder: Path) -> None:
    save_arrays(evidence.inputs, str(folder / "inputs.npz"))
    weights: dict[str, Array] = {}
    for name, program in evidence.programs.items():
        (folder / f"{name}.ir").write_text(print_compact(program), "utf-8")
        weights |= program.weights.present()
    if evidence.operands is not None:
        save_arrays({**weights, **evidence.operands}, str(folder / "operands.npz"))
    if evidence.write_reproducer:
        evidence.write_reproducer(folder)
