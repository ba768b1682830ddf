"""Sets how much work is done at a time. These sizes change speed and memory, and never a result.

They are looked up when used, so that a test can give a small input a large one's treatment.
"""

BLOCK_BYTES = 1 << 18
"""One read of a file."""
CHUNK_BYTES = 4 << 20
"""The records that a worker checks at once."""
CACHED_CHUNK_BYTES = 1 << 20
"""The records that a cache knows by one hash. A log that grows has its last chunk checked again."""
BATCH_BYTES = 1 << 20
"""The traces that a worker reads at once."""
FILE_OVERHEAD_BYTES = 1000
"""What a file adds to a task beside its size, so that tiny ones fill a task too."""
ACTIONS_PER_SLICE = 2000
"""The actions that are summarized at once: few enough to stay in the processor's cache."""
IDS_PER_PASS = 100_000
"""The ids or links that one pass over all records looks for."""

TASKS_WITHOUT_WORKERS = 2
TRACE_BYTES_WITHOUT_WORKERS = 4 << 20
DAYS_WITHOUT_WORKERS = 1000
