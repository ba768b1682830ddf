"""Turns simulated sessions into what the product reads: summaries, or the lines of a ledger."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

from benchmarks.monitor.scenarios import MAIN_MODEL, MINOR_MODEL, Session
from ecp_tools.model.actions import SessionKey
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import ModelTotals, OverallTotals, RecordsDigest, Summary
from ecp_tools.protocol.summary_json import with_links, write_in_full

# Well formed, but it stands for no records, so `ecp audit` cannot prove these ledgers.
_DIGEST = RecordsDigest(bytes(32), (sha256().digest(),), 1)


def summary_of(agent: str, session: Session) -> Summary:
    """Return a session's totals, with no breakdown but that by model."""
    records, failures = session.records, session.failures
    flags = {
        "retried": failures // 2,
        "error": failures - failures // 2,
        "hedged": session.hedged,
        "provider_error": session.provider_errors,
    }
    totals = Totals(
        records=records,
        tokens_in=session.tokens,
        timed_records=records if session.latency_us else 0,
        latency_us=session.latency_us,
        cost_nano_usd=session.cost_nano_usd,
        confidence_records=records if session.confidence_ppm else 0,
        confidence_ppm=session.confidence_ppm,
        confidence_delivered=records - failures if session.confidence_ppm else 0,
        flags={flag: count for flag, count in flags.items() if count},
    )
    minor = ModelTotals(session.minor_records, session.minor_failures)
    models = {
        MAIN_MODEL: ModelTotals(records - minor.records, failures - minor.failures),
        MINOR_MODEL: minor,
    }
    unsplit = OverallTotals(
        session.start, totals, {name: model for name, model in models.items() if model.records}
    )
    key = SessionKey(agent, f"s{session.start}")
    return Summary(key, Grouping(), session.start, session.start, 1, _DIGEST, unsplit=unsplit)


def ledger_lines(agent: str, sessions: Iterable[Session]) -> Iterator[str]:
    """Yield an agent's linked summaries."""
    previous = None
    for session in sessions:
        line = write_in_full(summary_of(agent, session))
        yield with_links(line, line.id, previous).to_json() + "\n"
        previous = line.id
