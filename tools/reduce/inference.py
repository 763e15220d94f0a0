"""Shrinking a model on which a pass of Paddle Inference fails, to a report that can be filed."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import attrs

from irtool.ir import IRError
from irtool.ir.core.diagnostics import handling, whole_file
from irtool.ir.core.program import Program
from irtool.tools.backends.paddle import reproduce
from irtool.tools.backends.paddle.inference import export
from irtool.tools.numerics.inference import Checker, Culprit, Trial
from irtool.tools.numerics.report import Report
from irtool.tools.reduce.shrinking import reduce


def reduce_inference(
    checker: Checker, program: Program, on_progress: Callable[[Program, int], None] | None = None
) -> tuple[Trial, Culprit]:
    """The smallest model that the same pass breaks in the same way, with inputs that show it."""
    report = Report()
    failure = checker.find(program, report)
    if failure is None:
        message = "no pass of Paddle Inference fails on this program, so there is nothing to keep"
        raise IRError(message, program.location, notes=report.gaps)
    culprit = checker.culprit(failure)
    best, _ = checker.shortest(failure, culprit)
    # A candidate keeps the sizes that failed, for the inputs that it still has.
    shapes = {name: array.shape for name, array in failure.trial.inputs.items()}

    def interesting(candidate: Program) -> bool:
        nonlocal best
        source = attrs.evolve(checker.source, shapes=shapes).for_inputs(candidate.inputs)
        try:
            with handling(lambda _: None):
                for trial in attrs.evolve(checker, source=source).trials(candidate):
                    if trial.problem(failure.kind, culprit.after) is None:
                        continue
                    if culprit.name and trial.problem(failure.kind, culprit.before):
                        return False
                    best = trial
                    return True
        except IRError:  # the edit has left a program that does not run
            pass
        return False

    reduce(best.program, interesting, on_progress)
    return best, culprit


def require_vacant(folder: Path) -> None:
    if folder.exists() or folder.is_symlink():
        raise IRError("this exists already", whole_file(folder), "name a new folder for the report")
    if not folder.parent.is_dir():
        raise IRError("there is no such folder", whole_file(folder.parent))


def write_report(trial: Trial, culprit: Culprit, folder: Path) -> None:
    """A new folder with the model, its inputs and a script that shows the fault without irtool."""
    settings = {
        "pass": culprit.name or "any pass",
        "before": attrs.asdict(culprit.before),
        "after": attrs.asdict(culprit.after),
    }
    try:
        with tempfile.TemporaryDirectory(prefix=".irtool-", dir=folder.parent) as root:
            draft = Path(root, "report")
            draft.mkdir()
            export(trial.program, trial.inputs, draft)
            (draft / "model.ir").write_text(str(trial.program), "utf-8")
            (draft / "settings.json").write_text(json.dumps(settings, indent=2), "utf-8")
            shutil.copyfile(reproduce.__file__, draft / "reproduce.py")
            draft.rename(folder)
    except OSError as error:
        raise IRError(f"cannot write it: {error.strerror}", whole_file(folder)) from None
