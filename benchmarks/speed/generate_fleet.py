"""Usage: generate_fleet.py OUTPUT. Write synthetic records of 1,000 agents, 60 sessions each.

One agent in twenty starts to fail more often halfway through.
"""

import json
import sys
from itertools import product
from pathlib import Path
from random import Random

AGENTS, SESSIONS, RECORDS = 1000, 60, 12
NO_CONTENT = "sha256:" + "0" * 64

rng = Random(1)
with Path(sys.argv[1]).open("w", encoding="utf-8") as output:
    for session, agent, step in product(range(SESSIONS), range(AGENTS), range(RECORDS)):
        failure_rate = 0.3 if agent % 20 == 0 and session >= SESSIONS // 2 else 0.08
        record = {
            "ecp": "1.0",
            "id": "rec_" + rng.randbytes(8).hex(),
            "ts": 1741766400000 + session * 86_400_000 + step * 1000,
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
        output.write(json.dumps(record) + "\n")
