"""Damages the captures in `fixtures/traces` and `fixtures/spans` at random, and imports them.

An import must not crash, leak content, or write a record that `ecp validate` faults. A failing
input is kept, and its seed is printed.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import ecp_tools

CAPTURES = Path(__file__).parents[1] / "fixtures" / "traces"
SOUND = CAPTURES / "otel-openai-v2" / "traces.jsonl"
CANARY = "CANARY-7f3a"
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 1e308, float("nan"), 2**63, 10**400, [], {}, [[]], [None], [{}]),
    *(
        "",
        " ",
        "0",
        "-1",
        "NaN",
        "\ud800",
        "\0",
        "x" * 300,
        "[]",
        "{}",
        "[1]",
        '{"id": {}}',
        "9" * 5000,
    ),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2026-01-01T00:00:00"),
    *({"arrayValue": {"values": [{}]}}, {"doubleValue": "Infinity"}, {"intValue": "-7"}),
]


def with_bytes_damaged(content: bytes, random: Random) -> bytes:
    damaged = bytearray(content)
    for _ in range(random.randint(1, 8)):
        start, length = random.randrange(len(damaged) + 1), random.choice([0, 1, 1, 4, 300])
        damaged[start : start + length] = random.randbytes(random.choice([0, 1, 1, 4]))
    return bytes(damaged[: random.choice([None, random.randrange(len(damaged) + 1)])])


def with_values_changed(content: bytes, random: Random) -> bytes:
    """Give fields odd values, or those of other fields with the same name, as ids get mixed up."""
    is_indented = content.startswith(b"{\n")
    texts = content.replace(b"}\n{", b"}\0{").split(b"\0") if is_indented else content.splitlines()
    documents = [json.loads(text) for text in texts]
    places = list(_places(documents))
    for holder, key in random.choices(places, k=random.choice([1, 5, 50])):
        other, other_key = random.choice([each for each in places if each[1] == key])
        like = other[other_key]
        # Content that is moved under the key of a name is rightly taken for one.
        can_swap = key != "key" and not isinstance(like, dict | list) and CANARY not in str(like)
        holder[key] = like if can_swap and random.random() < 0.4 else random.choice(ODD_VALUES)
    return "".join(json.dumps(each) + "\n" for each in documents).encode()


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def check(path: Path, random: Random, *, is_content_marked: bool) -> None:
    options = random.choice(
        [{}, {"agent_from": "cwd"}, {"agent_from": "type"}, {"estimate_cost": True}]
    )
    # A sound file beside it keeps a run from ending with "no calls".
    result = ecp_tools.import_records([path, SOUND], **options)
    text = "".join(result.lines())
    assert not is_content_marked or CANARY not in text + repr(result)
    (records := path.with_name("records.jsonl")).write_text(text, "utf-8")
    validation = ecp_tools.validate(records, allow_empty=True, ignore=["future-timestamp"])
    assert (validation.findings, validation.records) == ((), len(result)), validation.findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=time.time_ns())
    options = parser.parse_args()
    files = sorted(p for p in CAPTURES.rglob("*") if p.suffix in (".jsonl", ".pb", ".txt"))
    files += sorted(CAPTURES.with_name("spans").glob("*/*"))
    seed, deadline = options.seed, time.monotonic() + options.seconds
    with TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            random = Random(seed)
            file = random.choice(files)
            keeps_structure = file.suffix != ".pb" and random.random() < 0.7
            damage = with_values_changed if keeps_structure else with_bytes_damaged
            (path := Path(folder, file.name)).write_bytes(damage(file.read_bytes(), random))
            try:
                # Lost bytes can move the end of a prompt into a name.
                check(path, random, is_content_marked=keeps_structure)
            except Exception:
                Path(f"fuzz-{seed}").write_bytes(path.read_bytes())
                print(f"seed {seed} fails; its input is in fuzz-{seed}", file=sys.stderr)
                raise
            seed += 1
    print(f"{seed - options.seed:,} inputs passed")


if __name__ == "__main__":
    main()
