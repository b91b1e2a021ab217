import sys

from pinfold.cli.app import main

sys.exit(main())
