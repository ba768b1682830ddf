"""Reports where a record's hash and signature fail to vouch for it."""

from collections.abc import Iterator

from ecp_tools.model import rules
from ecp_tools.model.actions import HashStatus, JsonObject
from ecp_tools.model.findings import Problem
from ecp_tools.protocol.hashing import HashOutcome, hash_text
from ecp_tools.protocol.mistakes import mistake_behind
from ecp_tools.protocol.signatures import Keyring, is_signature
from ecp_tools.protocol.variants import value_at


def hash_problems(record: JsonObject, digest: bytes, outcome: HashOutcome) -> Iterator[Problem]:
    """Yield a problem for a hash that does not recompute as section 5 says.

    `digest` is the record's fingerprint.
    """
    status, detail = outcome
    if status is HashStatus.VERIFIED and detail:
        yield other_spelling(detail)
    elif status is HashStatus.PARTIAL:
        yield Problem(rules.HASH_PARTIAL, detail, "is not covered by the record's hash")
    elif status is HashStatus.UNVERIFIABLE:
        yield Problem(rules.HASH_UNVERIFIABLE, "chain.hash", f"cannot be verified: {detail}")
    # A hash that is missing or no string is the schema's to report.
    elif status is HashStatus.FAILED and isinstance(stated := value_at(record, "chain.hash"), str):
        message = f"does not match the record, which hashes to {hash_text(digest)}"
        if mistake := mistake_behind(record, stated):
            message += f"; it is the hash of the record's JSON {mistake}"
        yield Problem(rules.HASH_MISMATCH, "chain.hash", message)


def other_spelling(language: str) -> Problem:
    """Warn of a hash that is right for the JSON of one language's SDK."""
    message = f"verified over the {language} SDK's JSON, which differs from section 5's"
    return Problem(rules.SDK_DIALECT, "chain.hash", message)


def signature_problems(
    record: JsonObject, status: HashStatus, keyring: Keyring | None
) -> Iterator[Problem]:
    """Yield the reason why the keys, if any were given, do not vouch for a record (ruling 10)."""
    if keyring is None:
        return
    signature, agent = record.get("sig"), record.get("agent")
    if not is_signature(signature):
        yield Problem(rules.UNSIGNED_RECORD, "sig", "the record is not signed")
    elif status not in (HashStatus.VERIFIED, HashStatus.PARTIAL):
        yield _bad("signs only the hash, and the hash does not vouch for the record's content")
    elif fault := keyring.why_not_signed(str(agent), signature, record["chain"]["hash"]):
        yield _bad(fault)


def _bad(message: str) -> Problem:
    return Problem(rules.BAD_SIGNATURE, "sig", message)
