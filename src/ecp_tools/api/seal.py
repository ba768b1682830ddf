"""Offers `ecp seal` as a function, and opens seals for an audit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import chain
from typing import Unpack

from ecp_tools.api.inputs import read_ledger
from ecp_tools.api.run import CommandRun, Options, Result, name_of_input
from ecp_tools.ledger import seals
from ecp_tools.model.actions import DEFAULT_SETTLE, PublicKey
from ecp_tools.model.errors import EcpError
from ecp_tools.model.findings import quote
from ecp_tools.model.text import counted
from ecp_tools.model.times import days_between, duration_ms, format_duration
from ecp_tools.protocol.signatures import read_envelope, write_envelope
from ecp_tools.reading.discovery import discover
from ecp_tools.reading.files import StrPath, read_text, user_path
from ecp_tools.reading.keys import load_signing_key


@dataclass(frozen=True, slots=True, kw_only=True)
class SealResult(Result):
    """A seal, and what it covers."""

    envelope: str = field(repr=False)
    """The DSSE envelope as JSON text, to be saved."""
    period: tuple[int, int]
    """The first and the last millisecond that are sealed."""
    sessions: int
    unsettled: int
    """The sessions of the period that were left out, since late records may still join them."""


def seal(
    ledger: StrPath,
    *,
    signing_key: StrPath,
    since: date | datetime | timedelta | None = None,
    until: date | datetime | timedelta | None = None,
    settle: timedelta = DEFAULT_SETTLE,
    **options: Unpack[Options],
) -> SealResult:
    """Sign the summaries of the sessions that have records in some UTC days.

    `signing_key` is an Ed25519 private key in PEM: its file, or its text. Sessions that ended
    within `settle` of now are left out.
    """
    run = CommandRun(options)
    days, settle_ms = days_between(since, until), duration_ms("settle", settle)
    private_key, stored = load_signing_key(signing_key), discover(ledger)
    summaries = chain.from_iterable(read_ledger(stored, run).histories.values())
    run.require_no_failing_warnings()
    selected, unsettled = seals.seal_of_days(summaries, days, run.now, settle_ms)
    advice = "Wait, or if all records are in, give --settle 0s"
    if selected.period.start > selected.period.end:
        raise EcpError(f"the period has not settled yet: late records may still come. {advice}")
    if unsettled:
        recent = f"{counted(unsettled, 'session')} of the period ended in the last"
        lack = f"nothing to seal: {recent} {format_duration(settle_ms)}. {advice}"
        run.require_some(selected.summaries, lack, hint="")
    run.require_some(selected.summaries, f"{name_of_input(stored)} has no session in the period")
    envelope = write_envelope(seals.PAYLOAD_TYPE, seals.write_payload(selected), private_key)
    if len(envelope) > seals.MAX_SEAL_BYTES:
        raise EcpError("the seal would be over the limit of 1 GiB; seal a shorter period")
    return SealResult(
        envelope=envelope,
        period=(selected.period.start, selected.period.end),
        sessions=len(selected.summaries),
        unsettled=unsettled,
        not_counted=run.not_counted(),
        findings=run.log.findings(),
    )


def open_seal(path: StrPath, keys: Sequence[PublicKey]) -> seals.Seal | None:
    """Read a seal, or return None if none of the keys has signed it."""
    name = user_path(path)
    if len(text := read_text(name, seals.MAX_SEAL_BYTES)) > seals.MAX_SEAL_BYTES:
        raise EcpError(f"{name} is over the limit of 1 GiB for a seal")
    try:
        envelope = read_envelope(text)
        if not envelope.is_signed_by([key.raw for key in keys]):
            return None
        if envelope.payload_type != seals.PAYLOAD_TYPE:
            raise ValueError(f"its payloadType is {quote(envelope.payload_type)}")
        return seals.read_payload(envelope.payload)
    except (ValueError, RecursionError) as error:
        raise EcpError(f"{name} is not a seal as `ecp seal` writes it: {error}") from error
