"""Write synthetic, seeded, hash-chained ECP records: 50 agents, about 50 records a session.

Dialects: `spec` follows the spec to the letter; `sdk` is what the Python SDK's proxy writes (hashes
as links, reused session ids, flags outside section 3); `nested` is version 0.1. Signatures are
random bytes of the right length.
"""

import argparse
import hashlib
import json
from collections.abc import Iterator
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
canonical = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode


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
        record: dict[str, Any] = {"ecp": "1.0", "id": "rec_" + digits(8), "ts": ts, "agent": agent}
        if dialect == "nested":
            record |= {"ecp": "0.1", "step": {"type": action, **hashes, **meta}}
        else:
            record |= {"action": action, **hashes, "meta": meta}
        record |= {"chain": {"prev": heads[agent], "hash": ""}, "sig": ""}
        record["chain"]["hash"] = "sha256:" + hashlib.sha256(canonical(record).encode()).hexdigest()
        record["sig"] = "ed25519:" + digits(64)
        heads[agent] = record["chain"]["hash"] if dialect == "sdk" else record["id"]
        yield record


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("output")
    parser.add_argument("--dialect", choices=["spec", "sdk", "nested"], default="spec")
    parser.add_argument("--longest-pause-ms", type=int, default=400, help="between two records")
    options = parser.parse_args()
    generated = records(options.count, options.dialect, options.longest_pause_ms)
    with Path(options.output).open("w", encoding="utf-8") as output:
        output.writelines(json.dumps(record) + "\n" for record in generated)
