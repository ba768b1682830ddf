"""Usage: archive.py LEDGER ARCHIVE DATE. Move the sessions that ended before a UTC date.

An agent's sessions move only up to the first that ended later, so both files keep whole chains.
"""

import json
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

ledger, archive = Path(sys.argv[1]), Path(sys.argv[2])
cut = datetime.fromisoformat(sys.argv[3]).replace(tzinfo=UTC).timestamp() * 1000

if ledger.suffix in (".gz", ".zst", ".zstd", ".xz", ".bz2"):
    sys.exit(f"{ledger} is compressed. Unpack it, archive that file, and pack it again")

old, kept, agents_past_the_cut = [], [], set()
for line in filter(bytes.strip, ledger.read_bytes().splitlines()):
    summary = json.loads(line)
    if summary["session_end"] >= cut:
        agents_past_the_cut.add(summary.get("agent"))
    (kept if summary.get("agent") in agents_past_the_cut else old).append(line + b"\n")

# The archive grows first, so that a crash can only leave a session in both files.
with archive.open("ab") as file:
    file.writelines(old)
shorter = ledger.with_name(f"{ledger.name}.new")
shorter.write_bytes(b"".join(kept))
shutil.copymode(ledger, shorter)
shorter.replace(ledger)
print(f"{len(old)} sessions moved to {archive}, {len(kept)} kept")
