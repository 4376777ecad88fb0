import sys

from ndpool.cli import main

sys.exit(main())
