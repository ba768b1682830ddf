"""Checks what an anchor receipt shows without a look at the blockchain (ruling 24)."""

from collections.abc import Iterator
from typing import NamedTuple

from ecp_tools.checks.batches import Batch
from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Problem, quote
from ecp_tools.protocol.merkle import Sibling, root_by_proof


class Receipt(NamedTuple):
    """The server's word that a batch was anchored, alone or as a leaf of a super-batch."""

    batch_merkle_root: str
    agent_did: str
    record_count: int
    attestation_uid: str
    super_merkle_root: str | None
    inclusion_proof: tuple[Sibling, ...]


def read_receipt(document: JsonObject) -> Receipt:
    """Read a receipt that fits the schema."""
    proof = document.get("inclusion_proof", ())
    return Receipt(
        document["batch_merkle_root"],
        document["agent_did"],
        int(document["record_count"]),
        document["attestation_uid"],
        document.get("super_merkle_root"),
        tuple(Sibling(step["hash"], step["position"]) for step in proof),
    )


def receipt_problems(receipt: Receipt) -> Iterator[Problem]:
    """Find where a receipt contradicts itself."""
    if receipt.attestation_uid.startswith("stub_"):
        yield Problem(rules.STUB_ANCHOR, "attestation_uid", "is a stub: nothing was anchored")
    root = root_by_proof(receipt.batch_merkle_root, receipt.inclusion_proof)
    if receipt.super_merkle_root not in (None, root):
        message = f"leads from batch_merkle_root to {root}, and not to super_merkle_root"
        yield Problem(rules.MERKLE_MISMATCH, "inclusion_proof", message)


def differences_from_batch(receipt: Receipt, batch: Batch) -> Iterator[Problem]:
    """Find where a receipt contradicts the batch with its root."""
    for field in ("agent_did", "record_count"):
        claim, fact = getattr(receipt, field), getattr(batch, field)
        if fact not in (None, claim):
            message = f"is {quote(claim)}, but the batch with this root has {quote(fact)}"
            yield Problem(rules.INCONSISTENT_BATCH, field, message)
