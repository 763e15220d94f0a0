"""`python -m irtool`."""

import sys

from irtool.tools.cli import main_of_process

sys.exit(main_of_process())
