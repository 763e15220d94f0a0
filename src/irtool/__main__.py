"""`python -m irtool`."""

import sys

from irtool.tools.cli import main

sys.exit(main())
