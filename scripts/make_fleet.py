"""Write the synthetic demo fleet: `python -m scripts.make_fleet`.

Three made-up agents work one session a day for 30 days. On day 11, support-bot starts moving its
traffic to a smaller model that fails more often.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from random import Random
from typing import Any

FOLDER = Path(__file__).parents[1] / "fixtures" / "fleet"
FIRST_DAY = datetime(2026, 3, 1, 9, tzinfo=UTC)
DAYS = 30
FAILURE_RATES = {"support-bot": 0.05, "code-reviewer": 0.04, "researcher": 0.11}
SMALL_MODEL_FAILURE_RATE = 0.27


def small_model_share(agent: str, day: int) -> float:
    return min(1.0, max(0, day - 9) / 14) if agent == "support-bot" else 0.0


def digest(text: str) -> str:
    return "sha256:" + sha256(text.encode()).hexdigest()


def flags(rng: Random, failure_rate: float) -> list[str]:
    failed = [("retried", "retried", "retried", "incomplete", "error")[int(rng.random() * 5)]]
    return (failed if rng.random() < failure_rate else []) + ["hedged"] * (rng.random() < 0.12)


def records(agent: str) -> Iterator[dict[str, Any]]:
    # Only Random.random is the same in every version of Python.
    rng = Random(f"fleet/{agent}")
    prev = "genesis"
    for day in range(DAYS):
        ts = int((FIRST_DAY + timedelta(days=day)).timestamp() * 1000)
        for step in range(20 + int(rng.random() * 10)):
            ts += 20_000 + int(rng.random() * 200_000)
            is_small = rng.random() < small_model_share(agent, day)
            name = f"synthetic/{agent}/{day}/{step}"
            record = {
                "ecp": "1.0",
                "id": "rec_" + digest(name)[-16:],
                "ts": ts,
                "agent": agent,
                "action": "llm_call",
                "in_hash": digest(f"{name}/in"),
                "out_hash": digest(f"{name}/out"),
                "meta": {
                    "model": "small" if is_small else "large",
                    "latency_ms": 300 + int(rng.random() * (900 if is_small else 2500)),
                    "flags": flags(
                        rng, SMALL_MODEL_FAILURE_RATE if is_small else FAILURE_RATES[agent]
                    ),
                    "session_id": f"synthetic-{day + 1:02}",
                },
                "chain": {"prev": prev, "hash": ""},
            }
            canonical = json.dumps(record | {"sig": ""}, sort_keys=True, separators=(",", ":"))
            yield record | {"chain": {"prev": prev, "hash": digest(canonical)}}
            prev = str(record["id"])


def log(agent: str) -> str:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records(agent))


if __name__ == "__main__":
    for name in FAILURE_RATES:
        (FOLDER / f"{name}.jsonl").write_text(log(name), encoding="utf-8", newline="\n")
