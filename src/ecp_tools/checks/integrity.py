"""Reports where a record's hash and signature fail to vouch for it."""

from collections.abc import Iterator

from ecp_tools import rules
from ecp_tools.findings import Problem, quote
from ecp_tools.model import HashStatus, JsonObject
from ecp_tools.protocol.dialects import UNSIGNED
from ecp_tools.protocol.hashing import HashOutcome
from ecp_tools.protocol.signatures import Keyring, is_signed_by
from ecp_tools.protocol.variants import value_at


def hash_problems(record: JsonObject, outcome: HashOutcome) -> Iterator[Problem]:
    """Yield a problem for a hash that does not recompute as section 5 says."""
    status, detail = outcome
    if status is HashStatus.VERIFIED and detail:
        message = f"verified over the {detail} SDK's JSON, which differs from section 5's"
        yield Problem(rules.SDK_DIALECT, "chain.hash", message)
    elif status is HashStatus.PARTIAL:
        yield Problem(rules.HASH_PARTIAL, detail, "is not covered by the record's hash")
    elif status is HashStatus.UNVERIFIABLE:
        yield Problem(rules.HASH_UNVERIFIABLE, "chain.hash", f"cannot be verified: {detail}")
    # A hash that is missing or no string is the schema's to report.
    elif status is HashStatus.FAILED and isinstance(value_at(record, "chain.hash"), str):
        yield Problem(rules.HASH_MISMATCH, "chain.hash", "does not match the record's content")


def signature_problems(
    record: JsonObject, status: HashStatus, keyring: Keyring | None
) -> Iterator[Problem]:
    """Yield the reason why the keys, if any were given, do not vouch for a record (ruling 10)."""
    if keyring is None:
        return
    signature, agent = record.get("sig"), record.get("agent")
    if not isinstance(signature, str) or signature in ("", UNSIGNED):
        yield Problem(rules.UNSIGNED_RECORD, "sig", "the record is not signed")
    elif status not in (HashStatus.VERIFIED, HashStatus.PARTIAL):
        yield _bad("signs only the hash, and the hash does not vouch for the record's content")
    elif not (keys := keyring.keys_for(str(agent))):
        yield _bad(f"none of the given keys may sign for agent {quote(agent)}")
    elif not any(is_signed_by(key, signature, record["chain"]["hash"]) for key in keys):
        yield _bad(f"was not made by a key given for agent {quote(agent)}")


def _bad(message: str) -> Problem:
    return Problem(rules.BAD_SIGNATURE, "sig", message)
