"""Writes a call as an action record. Only the fields that are named here can leave an import."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from importlib.util import find_spec

from ecp_tools.importing.calls import Call, Lack, Outcome, Usage
from ecp_tools.importing.values import NS_PER_MS
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.errors import EcpError
from ecp_tools.model.times import to_datetime
from ecp_tools.protocol.actions import IMPORT_REVISION, MODEL_CALL, PROVIDER_ERROR
from ecp_tools.protocol.canonical import utf8
from ecp_tools.protocol.hashing import hash_text

_NO_MODEL = "(no model)"
_UNKNOWN_SERVICE = "unknown_service"  # OpenTelemetry's own default
_DIGEST_OF_NOTHING = sha256().digest()
_DECIMALS = 9  # a summary keeps billionths of a dollar


@dataclass(slots=True)
class Recorder:
    """The options of one import, and the counts of the calls so far."""

    agent_name: str | None
    agent_from: str | None
    estimate_cost: bool
    actions: Counter[str] = field(default_factory=Counter)
    lacking: Counter[Lack] = field(default_factory=Counter)
    estimated: int = 0
    unpriced: Counter[str] = field(default_factory=Counter)

    def record(self, call: Call) -> JsonObject:
        """Count a call, and return its record."""
        self.actions[call.action] += 1
        for lack in self._lacks(call):
            self.lacking[lack] += 1
        return record_of(call, self.agent_name, self._estimate(call))

    def _lacks(self, call: Call) -> Iterator[Lack]:
        if self.agent_from and not call.caller.chosen_agent:
            yield Lack.AGENT_FROM
        if call.hides_failures:
            yield Lack.FAILURES
        if call.action == MODEL_CALL and not call.outcome.failed:
            if call.usage is None:
                yield Lack.TOKENS
            if not call.outcome.has_finish_reason:
                yield Lack.FINISH_REASON

    def _estimate(self, call: Call) -> float | None:
        if not self.estimate_cost or call.usage is None or call.cost_usd is not None:
            return None
        cost = estimated_cost(call, call.usage)
        if cost is None:
            self.unpriced[call.model or _NO_MODEL] += 1
        else:
            self.estimated += 1
        return cost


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
    flags = {"retried": outcome.retried, "incomplete": outcome.cut_off}
    return [flag for flag, is_set in flags.items() if is_set]


def require_prices() -> None:
    """Refuse to start without the optional package."""
    if find_spec("genai_prices") is None:
        raise EcpError(
            "--estimate-cost needs the package genai-prices; run `pip install genai-prices`"
        )


def estimated_cost(call: Call, usage: Usage) -> float | None:
    """Price a call as of its own time, or return None if its model has no known price."""
    import genai_prices

    # The model that answered is the one that is billed.
    known = _known_model(call.response_model, call.provider) or _known_model(
        call.requested_model, call.provider
    )
    if known is None:
        return None
    model, provider = known
    tokens = genai_prices.Usage(
        input_tokens=usage.tokens_in,
        output_tokens=usage.tokens_out,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
    )
    moment = to_datetime(call.start_ns // NS_PER_MS)
    price = genai_prices.calc_price(
        tokens, model, provider_id=provider, genai_request_timestamp=moment
    )
    return float(round(price.total_price, _DECIMALS))


@lru_cache(maxsize=1024)
def _known_model(model: str | None, provider: str | None) -> tuple[str, str | None] | None:
    """Return the name and the provider under which a model has a price."""
    import genai_prices

    for name, provider_id in _spellings(model, provider) if model else ():
        try:
            genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider_id)
        except LookupError:
            continue
        return name, provider_id
    return None


def _spellings(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Try the stated provider first. It may be only the API's style, as "openai" often is."""
    if provider:
        yield model, provider.lower()
    yield model, None
    yield model.rpartition("/")[2], None
    if "anthropic." in model:  # Claude Code does not say that it runs on Bedrock
        yield model, "aws"
