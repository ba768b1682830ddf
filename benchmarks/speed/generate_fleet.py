"""Write synthetic, seeded records of many short sessions, oldest first.

One agent in twenty starts to fail more often halfway through.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

RECORDS_PER_SESSION = 12
START_MS, DAY_MS = 1741766400000, 86_400_000
NO_CONTENT = "sha256:" + "0" * 64


def records(agents: int, sessions: int, sessions_a_day: int) -> Iterator[dict[str, Any]]:
    rng = Random(1)
    for session, agent, step in product(range(sessions), range(agents), range(RECORDS_PER_SESSION)):
        failure_rate = 0.3 if agent % 20 == 0 and session >= sessions // 2 else 0.08
        yield {
            "ecp": "1.0",
            "id": "rec_" + rng.randbytes(8).hex(),
            "ts": START_MS + session * DAY_MS // sessions_a_day + step * 1000,
            "agent": f"agent-{agent}",
            "action": "llm_call",
            "in_hash": NO_CONTENT,
            "out_hash": NO_CONTENT,
            "meta": {
                "model": rng.choice(["large", "small"]),
                "flags": ["retried"] * (rng.random() < failure_rate),
                "session_id": f"task-{session}",
            },
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--sessions", type=int, default=60, help="of each agent")
    parser.add_argument("--sessions-a-day", type=int, default=1)
    options = parser.parse_args()
    with options.output.open("w", encoding="utf-8") as output:
        generated = records(options.agents, options.sessions, options.sessions_a_day)
        output.writelines(json.dumps(record) + "\n" for record in generated)
