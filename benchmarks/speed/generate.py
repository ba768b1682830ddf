"""Write synthetic, seeded, hash-chained ECP records: 50 agents, about 50 records a session.

Dialects: `spec` follows the spec to the letter; `sdk` is what the Python SDK's proxy writes (hashes
as links, reused session ids, flags outside section 3); `nested` is version 0.1; `anchored` is
`spec` with an anchor on every record. In `go` and `typescript`, a third of the costs are so small
that those SDKs spell them in their own way, and `typescript` has fractions of a millisecond too.
Signatures are random bytes of the right length.
"""

import argparse
import hashlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any

FLAG_RATES = {
    "retried": 0.04,
    "hedged": 0.15,
    "incomplete": 0.02,
    "high_latency": 0.06,
    "error": 0.02,
}
PRICES = [("claude-sonnet-4-6", 3, 15), ("gpt-4o", 2.5, 10), ("gpt-4o-mini", 0.15, 0.6)]
DIALECTS = ("spec", "sdk", "nested", "anchored", "go", "typescript")
canonical = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode


def javascript_json(record: dict[str, Any]) -> str:
    """JavaScript and Go write no exponent down to 1e-6, which is the smallest cost here."""
    return re.sub(r'(?<="cost_usd":)[\d.]+e-0\d', lambda n: f"{Decimal(n[0]):f}", canonical(record))


def as_typescript(record: dict[str, Any], fraction: float) -> dict[str, Any]:
    flat = {key: value for key, value in record.items() if key not in ("ecp", "meta")}
    latency = record["meta"]["latency_ms"] + round(fraction, 3)
    return flat | record["meta"] | {"id": record["id"][:16], "latency_ms": latency}


def records(count: int, dialect: str, longest_pause_ms: int = 400) -> Iterator[dict[str, Any]]:
    rng = Random(1)
    rates = FLAG_RATES | ({"streaming": 0.5} if dialect == "sdk" else {})

    def digits(size: int) -> str:
        return rng.randbytes(size).hex()

    agents = ["did:ecp:" + digits(16) for _ in range(50)]
    heads = dict.fromkeys(agents, "genesis")
    sessions: dict[str, str] = {}
    ts = 1741766400000
    for _ in range(count):
        agent = rng.choice(agents)
        ts += rng.randint(1, longest_pause_ms)
        if agent not in sessions or rng.random() < 0.02:
            sessions[agent] = ("sess_" if dialect == "sdk" else "task-") + digits(6)
        model, price_in, price_out = rng.choice(PRICES)
        tokens_in, tokens_out = rng.randint(5, 4000), rng.randint(1, 1500)
        action = rng.choice(["llm_call", "llm_call", "tool_call", "a2a_call"])
        hashes = {"in_hash": "sha256:" + digits(32), "out_hash": "sha256:" + digits(32)}
        meta = {
            "model": model,
            "tokens_in": tokens_in,
            "tokens_out": tokens_out,
            "latency_ms": rng.randint(80, 9000),
            "flags": [flag for flag, rate in rates.items() if rng.random() < rate],
            "cost_usd": round((tokens_in * price_in + tokens_out * price_out) / 1e6, 6),
            "session_id": sessions[agent],
        }
        is_javascript = dialect in ("go", "typescript")
        if is_javascript and model == "gpt-4o-mini":
            meta["cost_usd"] = rng.randint(1, 99) / 1e6
        record: dict[str, Any] = {"ecp": "1.0", "id": "rec_" + digits(8), "ts": ts, "agent": agent}
        if dialect == "nested":
            record |= {"ecp": "0.1", "step": {"type": action, **hashes, **meta}}
        else:
            record |= {"action": action, **hashes, "meta": meta}
        if dialect == "typescript":
            record = as_typescript(record, rng.uniform(0.001, 0.999))
        record |= {"chain": {"prev": heads[agent], "hash": ""}, "sig": ""}
        hashed = javascript_json(record) if is_javascript else canonical(record)
        record["chain"]["hash"] = "sha256:" + hashlib.sha256(hashed.encode()).hexdigest()
        record["sig"] = "ed25519:" * (dialect != "typescript") + digits(64)
        if dialect == "anchored":
            record["anchor"] = {
                "chain": "base",
                "tx": "0x" + digits(32),
                "batch": digits(8),
                "ts": ts,
            }
        heads[agent] = record["chain"]["hash"] if dialect == "sdk" else record["id"]
        yield record


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("output")
    parser.add_argument("--dialect", choices=DIALECTS, default="spec")
    parser.add_argument("--longest-pause-ms", type=int, default=400, help="between two records")
    options = parser.parse_args()
    generated = records(options.count, options.dialect, options.longest_pause_ms)
    with Path(options.output).open("w", encoding="utf-8") as output:
        output.writelines(json.dumps(record) + "\n" for record in generated)
