"""Usage: duckdb_summarize.py RECORDS OUTPUT.

Drops repeats, groups, counts flags and digests; validates nothing.
"""

import sys

import duckdb

FLAGS = [
    "retried",
    "hedged",
    "incomplete",
    "high_latency",
    "error",
    "human_review",
    "a2a_delegated",
    "speed_anomaly",
]
SHAPE = (
    '{"id":"VARCHAR","agent":"VARCHAR","ts":"BIGINT",'
    '"meta":{"session_id":"VARCHAR","flags":["VARCHAR"]}}'
)
TOTALS = ", ".join(f"count_if(list_contains(flags, '{flag}')) AS {flag}_total" for flag in FLAGS)
QUERY = f"""
WITH parsed AS (
    SELECT from_json(json, '{SHAPE}') AS r, sha256(json::VARCHAR) AS fingerprint FROM lines
), actions AS (
    SELECT DISTINCT ON (r.id) r.agent AS agent, r.ts AS ts, r.meta.session_id AS session_id,
        r.meta.flags AS flags, fingerprint
    FROM parsed
)
SELECT agent, session_id, min(ts) AS session_start, max(ts) AS session_end,
    count(*) AS record_count, {TOTALS},
    sha256(string_agg(fingerprint, '' ORDER BY ts, fingerprint)) AS digest
FROM actions GROUP BY agent, session_id ORDER BY agent, session_start
"""


def quoted(path: str) -> str:
    return "'" + path.replace("'", "''") + "'"


records, output = sys.argv[1:]
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.execute("SET enable_progress_bar = false")
connection.execute(f"CREATE VIEW lines AS FROM read_ndjson_objects({quoted(records)})")
connection.execute(f"COPY ({QUERY}) TO {quoted(output)} (FORMAT json)")
