import sys

from edgepacb.cli import main

sys.exit(main())
