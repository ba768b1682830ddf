"""Runs the command line as `python -m ecp_tools`."""

from ecp_tools.cli.main import main

if __name__ == "__main__":
    main()
