"""The entry point of `python -m edgepacb`."""

import sys

from edgepacb.cli import main

sys.exit(main())
