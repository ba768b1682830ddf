"""Writes a call as an action record. Only the fields that are named here can leave an import."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from importlib.util import find_spec

from ecp_tools.importing.calls import Call, Lack, Outcome, Usage, Value
from ecp_tools.importing.values import MAX_NAME_LENGTH, NS_PER_MS, name_of
from ecp_tools.model.actions import IMPORT_REVISION, MERGED_IDS, JsonObject
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.times import to_datetime
from ecp_tools.protocol.actions import MODEL_CALL, PROVIDER_ERROR
from ecp_tools.protocol.canonical import canonical_json, utf8
from ecp_tools.protocol.hashing import hash_text

_NO_MODEL = "(no model)"
_UNKNOWN_SERVICE = "unknown_service"  # OpenTelemetry's own default
_DIGEST_OF_NOTHING = sha256().digest()
_MAX_MERGED_IDS = 1000  # a request that is retried without end must still fit in a record
_LAST_WORDS_OF_CONTENT = frozenset(
    {
        *("messages", "message", "prompt", "completion", "content", "text", "value", "input"),
        *("output", "arguments", "args", "result", "instructions", "system_instructions"),
    }
)
_DECIMALS = 9  # a summary keeps billionths of a dollar


class ImportOptions(Value, frozen=True):
    """What the user has asked of an import."""

    agent_name: str | None = None
    agent_from: str | None = None
    estimate_cost: bool = False

    def require_valid(self) -> None:
        """Refuse options that contradict each other, cannot be met, or would leak content."""
        name, key = self.agent_name, self.agent_from
        if name is not None and key is not None:
            raise InvalidValueError("give --agent-name or --agent-from, not both")
        for option, value in (("--agent-name", name), ("--agent-from", key)):
            if value is not None and not (isinstance(value, str) and name_of(value) == value):
                raise InvalidValueError(
                    f"{option} must be a name of 1 to {MAX_NAME_LENGTH} characters"
                )
        if key and key.rpartition(".")[2] in _LAST_WORDS_OF_CONTENT:
            raise InvalidValueError(f"--agent-from {key} would copy content into the records")
        if self.estimate_cost and find_spec("genai_prices") is None:
            raise EcpError(
                "--estimate-cost needs the package genai-prices; run `pip install genai-prices`"
            )

    def prices(self) -> str | None:
        """Return the version of the prices, if they are used."""
        if not self.estimate_cost:
            return None
        import genai_prices

        return genai_prices.__version__


@dataclass(slots=True)
class Recorder:
    """Writes calls as records, and counts what those cannot say."""

    actions: Counter[str] = field(default_factory=Counter)
    lacking: Counter[Lack] = field(default_factory=Counter)
    estimated: int = 0
    unpriced: Counter[str] = field(default_factory=Counter)

    def line_of(self, call: Call, options: ImportOptions) -> bytes:
        """Count a call, and return its record as a line of JSON."""
        self.actions[call.action] += 1
        for lack in _lacks(call, options):
            self.lacking[lack] += 1
        cost = self._estimate(call) if options.estimate_cost else None
        return canonical_json(_record_of(call, options.agent_name, cost), sort_keys=False) + b"\n"

    def _estimate(self, call: Call) -> float | None:
        if call.usage is None or call.cost_usd is not None:
            return None
        cost = _estimated_cost(call, call.usage)
        if cost is None:
            self.unpriced[call.model or _NO_MODEL] += 1
        else:
            self.estimated += 1
        return cost


def record_id(key: str) -> str:
    """Return the id of the record of a call with this key."""
    return "rec_" + sha256(utf8(key)).hexdigest()[:16]


def _lacks(call: Call, options: ImportOptions) -> Iterator[Lack]:
    if options.agent_from and not call.caller.chosen_agent:
        yield Lack.AGENT_FROM
    if call.hides_failures:
        yield Lack.FAILURES
    if call.action == MODEL_CALL and not call.outcome.failed:
        if call.usage is None:
            yield Lack.TOKENS
        if not call.outcome.has_finish_reason:
            yield Lack.FINISH_REASON


def _record_of(call: Call, agent_name: str | None, estimated_cost: float | None) -> JsonObject:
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
        MERGED_IDS: _merged_ids(call) or None,
    }
    return {
        "ecp": "1.0",
        "id": record_id(call.key),
        "ts": call.start_ns // NS_PER_MS,
        "agent": agent_name or next(filter(None, caller.names), _UNKNOWN_SERVICE),
        "action": call.action,
        "in_hash": hash_text(call.in_digest or _DIGEST_OF_NOTHING),
        "out_hash": hash_text(call.out_digest or _DIGEST_OF_NOTHING),
        "meta": {name: value for name, value in meta.items() if value is not None},
    }


def _merged_ids(call: Call) -> list[str]:
    others = [key for key in dict.fromkeys(call.merged_keys) if key != call.key]
    return sorted(map(record_id, others[:_MAX_MERGED_IDS]))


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


def _estimated_cost(call: Call, usage: Usage) -> float | None:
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
