"""Writes a call as an action record. Only the fields that are named here can leave an import."""

from hashlib import sha256

from ecp_tools.importing.calls import Call, Outcome, Usage
from ecp_tools.importing.values import NS_PER_MS
from ecp_tools.model.actions import JsonObject
from ecp_tools.protocol.actions import IMPORT_REVISION, PROVIDER_ERROR
from ecp_tools.protocol.canonical import utf8
from ecp_tools.protocol.hashing import hash_text

_UNKNOWN_SERVICE = "unknown_service"  # OpenTelemetry's own default
_DIGEST_OF_NOTHING = sha256().digest()


def record_of(call: Call, agent_name: str | None, estimated_cost: float | None) -> JsonObject:
    """Return a call's record. `agent_name` overrides whatever the source says."""
    caller, usage = call.caller, call.usage or Usage()
    chosen_agent = agent_name or caller.chosen_agent
    is_estimated = estimated_cost is not None
    digests = {"input": call.in_digest, "output": call.out_digest}
    meta = {
        "model": call.model,
        "tool": call.tool,
        "tokens_in": usage.tokens_in,
        "tokens_out": usage.tokens_out,
        "latency_ms": _latency_ms(call),
        "cost_usd": estimated_cost if is_estimated else call.cost_usd,
        "cost_estimated": is_estimated or None,
        "flags": _flags(call.outcome),
        "session_id": caller.session_id,
        "version": caller.agent_version or caller.release or caller.service_version,
        "source": call.source,
        "no_content": [side for side, digest in digests.items() if digest is None] or None,
        # A run that adds a name or a price must replace the record of one that did not.
        IMPORT_REVISION: 4 * call.revision + 2 * bool(chosen_agent) + is_estimated,
    }
    return {
        "ecp": "1.0",
        "id": "rec_" + sha256(utf8(call.key)).hexdigest()[:16],
        "ts": call.start_ns // NS_PER_MS,
        "agent": chosen_agent
        or caller.agent
        or caller.workflow
        or caller.service
        or _UNKNOWN_SERVICE,
        "action": call.action,
        "in_hash": hash_text(call.in_digest or _DIGEST_OF_NOTHING),
        "out_hash": hash_text(call.out_digest or _DIGEST_OF_NOTHING),
        "meta": {name: value for name, value in meta.items() if value is not None},
    }


def _latency_ms(call: Call) -> int | None:
    if call.end_ns is None or call.end_ns < call.start_ns:
        return None
    return round((call.end_ns - call.start_ns) / NS_PER_MS)


def _flags(outcome: Outcome) -> list[str]:
    """Give a failed call one negative flag, since each would cost it a point of delivery."""
    if outcome.failed:
        return ["error", PROVIDER_ERROR] if outcome.provider_failed else ["error"]
    return ["retried"] * outcome.retried + ["incomplete"] * outcome.cut_off
