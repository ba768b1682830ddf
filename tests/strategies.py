"""Hypothesis strategies, and the settings that keep property tests seeded and quick."""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.support import FIXTURES, loads

# ECP_FUZZ=N turns the same properties into a long, unseeded run of N examples each.
_FUZZ = int(os.environ.get("ECP_FUZZ", "0"))


def seeded(examples):
    return settings(
        max_examples=_FUZZ or examples,
        derandomize=not _FUZZ,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


any_text = st.text(st.characters(exclude_categories=()), max_size=8) | st.sampled_from(
    ['"', "\\u0022", "1e-7,", ".00001", "1e+16]", "\u2028", "\x7f", "\ud83d", "😀", "genesis"]
)
awkward_numbers = st.sampled_from(
    [1e-4, 9.9e-5, 1e-5, 1e-7, 1e15, 1e16, 1e21, -0.0, 5.0, 2**63, 2**64, -(2**63) - 1, 10**30]
)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | awkward_numbers
    | any_text
)
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)


def _real_documents():
    """A few lines from every dialect, and summaries."""
    files = [*FIXTURES.glob("conformance/dialects/*/*.jsonl"), FIXTURES / "formats/1/ledger.jsonl"]
    return [each for path in sorted(files) for each in loads(path.read_text("utf-8"))[:6]]


REAL_DOCUMENTS = _real_documents()
_KEYS = ["flags", "session_id", "meta", "step", "metadata", "anchor", "sig", "chain", "ecp", "type"]
_KEYS += ["confidence", "cost_usd", "duration_ms", "custom"]


@st.composite
def mutated_documents(draw):
    """A real record or summary with up to three fields removed, added or changed."""
    document = copy.deepcopy(draw(st.sampled_from(REAL_DOCUMENTS)))
    for _ in range(draw(st.integers(0, 3))):
        holders = [document, *(value for value in document.values() if isinstance(value, dict))]
        holder = draw(st.sampled_from(holders))
        key = draw(st.sampled_from([*holder, *holder, *_KEYS]))
        old = holder.pop(key, None)
        if draw(st.integers(0, 4)):
            near = (
                [old + "\n", old.upper(), old[:-1], old + "0", "٣" + old[1:]]
                if type(old) is str
                else []
            )
            times = [0, -1, 10**9, 10**10, 10**14, 1.5, 1772355600000.0]
            holder[key] = draw(st.sampled_from([*near, *times, {"flags": []}]) | json_values)
    return document
