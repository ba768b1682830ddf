"""Starts the command line, as `ecp` or as `python -m ecp_tools`."""

import gc
from typing import NoReturn


def start() -> NoReturn:
    """Load the program and run it."""
    gc.disable()  # loading leaves no garbage, and looking for some takes a tenth of a short run
    from ecp_tools.cli.main import main

    main()


if __name__ == "__main__":
    start()
