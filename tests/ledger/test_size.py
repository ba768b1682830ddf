"""A night's records fit in the memory that the ledger's database is given."""

from ecp_tools.ledger.database import scratch_database
from ecp_tools.ledger.tables import RECORDS


def test_many_rows_with_few_values_load_in_order():
    nothing = [None] * (len(RECORDS.columns) - 3)
    rows = (["bot", "", ts, *nothing] for ts in range(300_000))
    with scratch_database() as database:
        assert database.load("loaded", RECORDS.columns, rows) == 300_000
        assert database.count("FROM loaded WHERE ts != rowid") == 0
