"""The fast path, which checks the records of a large input by the block.

It can only accept. Whatever it declines takes the ordinary path, so it changes no result.
"""

from ecp_tools.checks.fast.blocks import check_fast

__all__ = ["check_fast"]
