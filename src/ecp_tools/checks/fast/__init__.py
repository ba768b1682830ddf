"""Checks the records of a large input quickly, a block at a time.

It can only accept. Whatever it declines takes the ordinary path, so it changes no result.
"""

from ecp_tools.checks.fast.blocks import check_fast

__all__ = ["check_fast"]
