"""Words what a seal covers, and how a ledger stands to it."""

from ecp_tools.api.audit import AuditedSeal
from ecp_tools.api.seal import SealResult
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS
from ecp_tools.reports import phrases

HINT = (
    "The ledger is not as it was sealed, so do not rely on these sessions. An edit causes this, "
    "and so do a late record and archiving. The ledger's keeper should audit the sessions against "
    "their logs, and seal the period again only if they are right."
)


def what_was_sealed(result: SealResult) -> str:
    """Say how many sessions a new seal holds, and how many it leaves out."""
    sealed = f"Sealed {counted(result.sessions, 'session')}, {_period(result.period)}."
    if not result.unsettled:
        return sealed
    left_out = counted(result.unsettled, "session")
    return (
        f"{sealed} Left out {left_out} that ended within --settle, as late records may still come."
    )


def standing(seal: AuditedSeal) -> str:
    """Say what one seal shows of the ledger."""
    if seal.period is None:
        return "was not signed by the given key, or was changed since. It proves nothing."
    counts = [f"{counted(seal.intact, 'session')} as sealed"]
    if seal.went_on:
        counts.append(
            f"{seal.went_on:,} grown outside the period, and checked by daily totals only"
        )
    if seal.changes:
        counts.append(f"{len(seal.changes):,} changed")
    if seal.is_last_day_open:
        counts.append(
            "sealed before the period's last day was over, so that day's totals may have grown"
        )
    return f"covers {_period(seal.period)}: {'; '.join(counts)}."


def _period(period: tuple[int, int]) -> str:
    start, end = period
    until = phrases.day_and_time(end) if (end + 1) % DAY_MS else phrases.day(end)
    return f"{phrases.day(start)} to {until}" if start else f"everything up to {until}"
