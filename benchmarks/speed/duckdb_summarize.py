"""Usage: duckdb_summarize.py RECORDS OUTPUT.

Drops repeats, groups, digests, and totals by day, model and tool. It validates nothing.
"""

import json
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
FAILURE_FLAGS = ["retried", "incomplete", "error"]
PROVIDER_FLAGS = ["provider_error", "infra_error", "client_error", "http_4xx", "http_5xx"]
META = {
    **dict.fromkeys(["session_id", "model", "tool"], "VARCHAR"),
    **dict.fromkeys(["tokens_in", "tokens_out", "latency_ms"], "BIGINT"),
    "cost_usd": "DOUBLE",
    "flags": ["VARCHAR"],
}
SHAPE = json.dumps({"id": "VARCHAR", "agent": "VARCHAR", "ts": "BIGINT", "meta": META})
TOTALS = ", ".join(f"count_if(list_contains(flags, '{flag}')) AS {flag}_total" for flag in FLAGS)
QUERY = f"""
WITH parsed AS (
    SELECT from_json(json, '{SHAPE}') AS r, sha256(json::VARCHAR) AS fingerprint FROM lines
), actions AS (
    SELECT DISTINCT ON (r.id) r.agent AS agent, r.ts AS ts, unnest(r.meta), fingerprint
    FROM parsed
), sessions AS (
    SELECT agent, session_id, min(ts) AS session_start, max(ts) AS session_end,
        count(*) AS record_count, {TOTALS},
        sha256(string_agg(fingerprint, '' ORDER BY ts, fingerprint)) AS digest
    FROM actions GROUP BY agent, session_id
), breakdown_rows AS (
    SELECT agent, session_id, (
        ts // 86400000, model, tool, count(*),
        count_if(list_has_any(flags, {FAILURE_FLAGS})),
        count_if(list_has_any(flags, {PROVIDER_FLAGS})),
        sum(tokens_in), sum(tokens_out),
        count(latency_ms), sum(latency_ms), count(cost_usd), sum(cost_usd)
    ) AS totals
    FROM actions GROUP BY agent, session_id, ts // 86400000, model, tool
), breakdowns AS (
    SELECT agent, session_id, list(totals) AS breakdown FROM breakdown_rows GROUP BY ALL
)
FROM sessions JOIN breakdowns USING (agent, session_id) ORDER BY agent, session_start
"""


def quoted(path: str) -> str:
    return "'" + path.replace("'", "''") + "'"


records, output = sys.argv[1:]
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.execute("SET enable_progress_bar = false")
connection.execute(f"CREATE VIEW lines AS FROM read_ndjson_objects({quoted(records)})")
connection.execute(f"COPY ({QUERY}) TO {quoted(output)} (FORMAT json)")
