import pytest

from tests.support import DAY


@pytest.fixture
def after_the_captures(monkeypatch):
    """A ledger leaves out records from the future, whatever this machine's clock says."""
    monkeypatch.setattr("ecp_tools.api.run.DAY_MS", 100_000 * DAY)
