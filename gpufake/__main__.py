"""`python -m gpufake`."""

import sys

from gpufake.cli import main

if __name__ == "__main__":
    sys.exit(main())
