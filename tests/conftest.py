import pytest

from ecp_tools.ledger import time_slices
from ecp_tools.pipeline import importing, scan, tasks
from ecp_tools.reading import batches, chunks


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def as_if_large(monkeypatch):
    """Give a small input a large one's treatment: chunks, slices, scratch files, the fast path."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(tasks, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(scan, "_TASKS_WITHOUT_WORKERS", 0)
    monkeypatch.setattr(batches, "BATCH_BYTES", 3000)
    monkeypatch.setattr(batches, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(importing, "BATCH_BYTES", 3000)
    monkeypatch.setattr(importing, "_BYTES_WITHOUT_WORKERS", 0)
    monkeypatch.setattr(time_slices, "ACTIONS_PER_SLICE", 4)


@pytest.fixture(params=["small", "large"])
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("as_if_large")


def pytest_make_parametrize_id(val, argname):
    """Keep test names short, and the same in every process: gzip data holds the time."""
    is_bulky = isinstance(val, bytes) or (isinstance(val, str) and len(val) > 200)
    return argname if is_bulky else None
