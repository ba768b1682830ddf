import pytest

from ecp_tools.pipeline import scan, tasks
from ecp_tools.reading import chunks
from ecp_tools.sessions import waves


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def as_if_large(monkeypatch):
    """Give a small input a large one's treatment: chunks, waves, scratch files, the fast path."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(tasks, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(scan, "_TASKS_WITHOUT_WORKERS", 0)
    monkeypatch.setattr(waves, "WAVE_ACTIONS", 4)


@pytest.fixture(params=["small", "large"])
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("as_if_large")
