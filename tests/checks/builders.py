"""Builds sound packages, batches and receipts as the SDKs write them, for tests to damage."""

import base64
import json
from collections import Counter

from nacl.signing import SigningKey

from tests.support import FIXTURES, hashed, sealed

REAL = FIXTURES / "evidence"
REAL_KEY = REAL / "store" / "identity.json"
KEY, OTHER_KEY = SigningKey(bytes(32)), SigningKey(bytes([1]) * 32)


def public(key=KEY):
    return bytes(key.verify_key).hex()


def did(key=KEY):
    return "did:ecp:" + hashed(public(key))[7:39]


def private_pem(key=KEY):
    body = base64.b64encode(bytes.fromhex("302e020100300506032b657004220420") + bytes(key))
    return f"-----BEGIN PRIVATE KEY-----\n{body.decode()}\n-----END PRIVATE KEY-----\n"


def signature(text, key=KEY):
    return "ed25519:" + key.sign(text.encode()).signature.hex()


def signed(record, key=KEY):
    """The record with a right hash, and a signature."""
    record = sealed(record)
    return record | {"sig": signature(record["chain"]["hash"], key)}


def root_of(leaves):
    while len(leaves) > 1:
        padded = leaves + leaves[-1:] * (len(leaves) % 2)
        leaves = [hashed(padded[i] + padded[i + 1]) for i in range(0, len(padded), 2)]
    return leaves[0]


def batch(records, key=KEY, **fields):
    """A batch of chained records, as the Python SDK queues it."""
    root = root_of([each["chain"]["hash"] for each in records])
    flags = {each["id"]: each.get("meta", {}).get("flags", []) for each in records}
    return {
        "merkle_root": root,
        "agent_did": did(key),
        "record_count": len(records),
        "batch_ts": records[-1]["ts"] + 500,
        "sig": signature(root, key),
        "record_hashes": [
            {"id": each["id"], "hash": each["chain"]["hash"], "flags": flags[each["id"]]}
            | {"in_hash": each["in_hash"], "out_hash": each["out_hash"]}
            for each in records
            if each["id"].startswith("rec_")
        ],
        "flag_counts": dict(Counter(flag for own in flags.values() for flag in own)),
    } | fields


def receipt(anchored, **fields):
    """The receipt of a batch that was the third of three in a super-batch."""
    others, root = [hashed("first"), hashed("second")], anchored["merkle_root"]
    return {
        "event": "attestation.anchored",
        "agent_did": anchored["agent_did"],
        "batch_merkle_root": root,
        "record_count": anchored["record_count"],
        "attestation_uid": "0x5c1e",
        "on_chain": True,
        "super_merkle_root": root_of([*others, root]),
        "inclusion_proof": [
            {"hash": root, "position": "right"},
            {"hash": root_of(others), "position": "left"},
        ],
    } | fields


def package(records, contents=None, key=KEY):
    """A package of records. By default their content is what `support.record` hashed."""
    numbers = [int(each["id"].partition("_")[2], 16) for each in records]
    contents = contents or [{"input": f"in {n}", "output": f"out {n}"} for n in numbers]
    entries = [
        {"record": each, "chain_hash_verified": True, "content": own, "content_status": "included"}
        for each, own in zip(records, contents, strict=True)
    ][::-1]
    counts = dict.fromkeys(["total_records", "content_included", "chain_verified"], len(records))
    document = {
        "ecp_proof": "1.0",
        "agent": {"did": did(key), "public_key": public(key)},
        "summary": counts | {"content_redacted": 0, "session_id": None},
        "entries": entries,
        "records": entries,
    }
    return json.loads(json.dumps(document))


def not_checked(report):
    return {gap["kind"]: gap["count"] for gap in report["not_checked"]}


def errors(report):
    return {each["rule"] for each in report["findings"] if each["severity"] == "error"}
