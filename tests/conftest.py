import pytest

from ecp_tools.model import sizes
from ecp_tools.model.times import DAY_MS


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def as_if_large(monkeypatch):
    """Give a small input a large one's treatment: chunks, slices, scratch files, the fast path."""
    tiny = {
        "BLOCK_BYTES": 1000,
        "CHUNK_BYTES": 3000,
        "CACHED_CHUNK_BYTES": 1000,
        "BATCH_BYTES": 3000,
        "ACTIONS_PER_SLICE": 4,
        "TASKS_WITHOUT_WORKERS": 0,
        "TRACE_BYTES_WITHOUT_WORKERS": 0,
    }
    for name, size in tiny.items():
        monkeypatch.setattr(sizes, name, size)


@pytest.fixture(params=["small", "large"])
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("as_if_large")


@pytest.fixture
def after_the_captures(monkeypatch):
    """A ledger leaves out records from the future, whatever this machine's clock says."""
    monkeypatch.setattr("ecp_tools.api.run.DAY_MS", 100_000 * DAY_MS)


def pytest_make_parametrize_id(val, argname):
    """Keep test names short, and the same in every process: gzip data holds the time."""
    is_bulky = isinstance(val, bytes) or (isinstance(val, str) and len(val) > 200)
    return argname if is_bulky else None
