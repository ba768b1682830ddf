"""Checks what a proof package says about its records (ruling 21).

The records themselves go through the same checks as those of a log.
"""

from collections.abc import Iterator
from itertools import zip_longest

from ecp_tools.checks.content import content_problems
from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Problem, quote
from ecp_tools.model.rules import Severity
from ecp_tools.protocol.actions import content_hashes_of
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.dialects import identify
from ecp_tools.protocol.signatures import Keyring, dids_of, is_signature, is_signed_by
from ecp_tools.protocol.variants import value_at


def package_problems(package: JsonObject, keyring: Keyring | None) -> Iterator[Problem]:
    """Find where a package that fits the schema contradicts itself, or the given keys."""
    yield from _second_copy_problems(package)
    yield from _count_problems(package["summary"], package["entries"])
    did, key = package["agent"]["did"], _key_of(package)
    if did not in dids_of(key):
        yield _inconsistent("agent.did", f"is not that of agent.public_key, {dids_of(key)[0]}")
    if keyring and not keyring.keys_for(did):
        yield Problem(rules.BAD_SIGNATURE, "agent.did", keyring.why_no_key_for(did))


def entry_problems(entry: JsonObject, package: JsonObject) -> Iterator[Problem]:
    """Find what is wrong with the content and the session of one entry."""
    record, content, status = entry["record"], entry.get("content"), entry["content_status"]
    dialect = identify(record)
    if (content is not None) != (status == "included"):
        has = "has no content" if content is None else "has content"
        yield _inconsistent("content_status", f"is {quote(status)}, but the entry {has}")
    if content is not None:
        for problem in content_problems(content, *content_hashes_of(record, dialect)):
            yield problem._replace(field=f"content.{problem.field}")
    session_id, field = package["summary"].get("session_id"), dialect.detail_field("session_id")
    if session_id and value_at(record, field) != session_id:
        yield _inconsistent(field, f"is not the package's session, {quote(session_id)}")


def own_key_problems(package: JsonObject) -> Iterator[Problem | None]:
    """Yield for each entry what is wrong with its signature, by the key in the package.

    That key may be outdated, so a failure is an error only where it signed the agent's other
    records.
    """
    key, records = _key_of(package), [entry["record"] for entry in package["entries"]]
    verified = [
        is_signed_by(key, record["sig"], str(value_at(record, "chain.hash")))
        if is_signature(record.get("sig"))
        else None
        for record in records
    ]
    is_key_in_use = any(verified)
    for record, is_verified in zip(records, verified, strict=True):
        is_error = is_key_in_use and record.get("agent") == package["agent"]["did"]
        severity = Severity.ERROR if is_error else Severity.WARNING
        message = "was not made by the key in the package"
        problem = Problem(rules.BAD_SIGNATURE, "sig", message, severity=severity)
        yield problem if is_verified is False else None


def _second_copy_problems(package: JsonObject) -> Iterator[Problem]:
    copies = zip_longest(package["entries"], package["records"]) if "records" in package else ()
    for index, (entry, copy) in enumerate(copies):
        if canonical_json(entry) != canonical_json(copy):
            yield _inconsistent(f"records[{index}]", f"is not the same as entries[{index}]")


def _count_problems(summary: JsonObject, entries: list[JsonObject]) -> Iterator[Problem]:
    statuses = [entry["content_status"] for entry in entries]
    counts = {
        "total_records": len(entries),
        "content_included": statuses.count("included"),
        "content_redacted": statuses.count("redacted"),
        "chain_verified": sum(entry["chain_hash_verified"] for entry in entries),
    }
    for name, count in counts.items():
        if summary[name] != count:
            message = f"is {summary[name]}, but the entries give {count}"
            yield _inconsistent(f"summary.{name}", message)


def _key_of(package: JsonObject) -> bytes:
    return bytes.fromhex(package["agent"]["public_key"])


def _inconsistent(field: str, message: str) -> Problem:
    return Problem(rules.INCONSISTENT_PACKAGE, field, message)
