"""Scripts that show a fault with Paddle alone."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from irtool.dialects.formats.saved.lowering import lower
from irtool.ir.core.program import Program
from irtool.tools.backends.paddle.bridge import job_of, output_key
from irtool.tools.check.engine.values import Trial
from irtool.tools.saving import save

_STATIC = '''\
"""Run the one op in step.json, and print Paddle's results beside the expected ones."""

from pathlib import Path

import numpy as np
import paddle

here = Path(__file__).parent
paddle.enable_static()
program = paddle.static.Program()
paddle.base.core.deserialize_pir_program(str(here / "step.json"), program)
feed, expected = dict(np.load(here / "feed.npz")), np.load(here / "expected.npz")
found = paddle.static.Executor(paddle.CPUPlace()).run(program, feed)
for name, actual in zip(expected, found):
    print(f"Paddle gives\\n{actual}\\nand it should give\\n{expected[name]}")
'''


def static_reproducer(step: Program, trial: Trial) -> Callable[[Path], None]:
    def write(folder: Path) -> None:
        model = step.clone()
        lower(model, repair=False, keep_cuts=False)
        job = job_of(model, trial.inputs)
        save(model, folder / "step.json")
        expected = {output_key(i): y for i, y in enumerate(trial.run(step).values())}
        np.savez(folder / "feed.npz", **job.inputs)  # type: ignore[arg-type]
        np.savez(folder / "expected.npz", **expected)  # type: ignore[arg-type]
        (folder / "reproduce.py").write_text(_STATIC, "utf-8")

    return write
