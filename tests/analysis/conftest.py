import pytest

from tests.analysis.fleet import Job


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)
