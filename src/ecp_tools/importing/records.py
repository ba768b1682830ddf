"""Writes each item as a record. Only the fields that are named here can leave an import."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from importlib.util import find_spec

from ecp_tools.importing.calls import Call, Item, Lack, Outcome, Run, Score, Usage, Value
from ecp_tools.importing.values import MAX_NAME_LENGTH, NS_PER_MS, name_of, record_id, session_of
from ecp_tools.model.actions import IMPORT_REVISION, MERGED_IDS, RUN, SCORE, USAGE, JsonObject
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.times import to_datetime
from ecp_tools.protocol.actions import MODEL_CALL, PROVIDER_ERROR
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.hashing import hash_text

_NO_MODEL = "(no model)"
_DIGEST_OF_NOTHING = sha256().digest()
_MAX_MERGED_IDS = 1000  # a request that is retried without end must still fit in a record
_LAST_WORDS_OF_CONTENT = frozenset(
    {
        *("messages", "message", "prompt", "completion", "content", "text", "value", "input"),
        *("output", "arguments", "args", "result", "instructions", "system_instructions"),
    }
)
_NO_SELLERS = ("openai", "anthropic", "gcp.vertex.agent", "langchain", "litellm", "spring_ai")
"""What producers give as the provider when they know only the style of the API, or themselves."""
_PROVIDER_IDS = {"az": "azure", "x_ai": "x-ai", "gcp": "google", "togetherai": "together"}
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
class RecordWriter:
    """Writes items as records, and counts what those cannot say."""

    written: Counter[str] = field(default_factory=Counter)
    """The records, by their action or type."""
    lacking: Counter[Lack] = field(default_factory=Counter)
    estimated: int = 0
    unpriced: Counter[str] = field(default_factory=Counter)

    def line_of(self, item: Item, options: ImportOptions) -> bytes:
        """Count an item, and return its record as a line of JSON."""
        if isinstance(item, Call):
            for lack in _lacks(item, options):
                self.lacking[lack] += 1
            cost = self._estimate(item) if options.estimate_cost else None
            record = _call_record(item, options.agent_name, cost)
        elif isinstance(item, Run):
            record = _run_record(item, options.agent_name)
        else:
            assert isinstance(item, Score)
            record = _score_record(item)
        self.written[record.get("action") or record["type"]] += 1
        return canonical_json(record, sort_keys=False) + b"\n"

    def _estimate(self, call: Call) -> float | None:
        paid = [(each, each.usage) for each in (*call.attempts, call) if each.usage]
        if not paid or call.cost_usd is not None:
            return None
        total = 0.0
        for each, usage in paid:
            if (cost := None if each.tier else _estimated_cost(each, usage)) is None:
                model = each.model or _NO_MODEL
                self.unpriced[f"{model} at the tier {each.tier}" if each.tier else model] += 1
                return None
            total += cost
        self.estimated += 1
        return round(total, _DECIMALS)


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


def _call_record(call: Call, agent_name: str | None, estimated_cost: float | None) -> JsonObject:
    usage, is_estimated = _total_usage(call), estimated_cost is not None
    spending = {
        "model": call.model,
        "tokens_in": usage.tokens_in,
        "tokens_out": usage.tokens_out,
        "tokens_cached": usage.cache_read or None,
        "cost_usd": estimated_cost if is_estimated else call.cost_usd,
        "cost_estimated": is_estimated or None,
    }
    identity = _identity(call, agent_name)
    origin = _origin(call, agent_name, is_estimated=is_estimated)
    if call.action == USAGE:
        return {"ecp": "1.0", "type": USAGE, **identity, "meta": _stated(spending | origin)}
    digests = {"input": call.in_digest, "output": call.out_digest}
    details = {
        "response_model": call.response_model,
        "response_id": call.response_id,
        "tool": call.tool,
        "latency_ms": _duration_ms(call),
        "flags": _flags(call.outcome),
        "no_content": [side for side, digest in digests.items() if not digest] or None,
    }
    return {
        "ecp": "1.0",
        **identity,
        "action": call.action,
        "in_hash": hash_text(call.in_digest or _DIGEST_OF_NOTHING),
        "out_hash": hash_text(call.out_digest or _DIGEST_OF_NOTHING),
        "meta": _stated({**spending, **details, **origin}),
    }


def _run_record(run: Run, agent_name: str | None) -> JsonObject:
    record = {
        "ecp": "1.0",
        "type": RUN,
        **_identity(run, agent_name),
        "outcome": run.outcome.value,
        "reason": run.reason,
        "duration_ms": _duration_ms(run),
        "meta": _stated({"model": run.model, **_origin(run, agent_name)}),
    }
    return _stated(record)


def _score_record(score: Score) -> JsonObject:
    record = {
        "ecp": "1.0",
        "type": SCORE,
        "id": record_id(score.key),
        "ts": score.start_ns // NS_PER_MS,
        "name": score.name,
        "value": score.value,
        "label": score.label,
        "run_id": score.run_key and record_id(score.run_key),
        "record_id": score.call_key and record_id(score.call_key),
        "response_id": score.response_id,
        "trace_id": score.trace_id,
        "session_id": score.caller.session_id,
        "meta": {"source": score.source},
    }
    return _stated(record)


def _identity(item: Item, agent_name: str | None) -> JsonObject:
    """`agent_name` overrides whatever the source says."""
    return {
        "id": record_id(item.key),
        "ts": item.start_ns // NS_PER_MS,
        "agent": agent_name or item.caller.name,
    }


def _total_usage(call: Call) -> Usage:
    """Return all the tokens that are paid for, with those of thinking and of failed attempts."""
    if not (call.attempts or (call.usage and call.usage.thinking)):
        return call.usage or Usage()
    paid = [each.usage for each in (*call.attempts, call) if each.usage]
    given = [each.tokens_in for each in paid if each.tokens_in is not None]
    returned = [
        (each.tokens_out or 0) + each.thinking
        for each in paid
        if each.tokens_out is not None or each.thinking
    ]
    cached = sum(each.cache_read for each in paid)
    return Usage(sum(given) if given else None, sum(returned) if returned else None, cached)


def _origin(item: Item, agent_name: str | None, *, is_estimated: bool = False) -> JsonObject:
    caller = item.caller
    is_named = bool(agent_name or caller.chosen_agent)
    return {
        "session_id": session_of(caller.session_id),
        "version": caller.agent_version or caller.release or caller.service_version,
        "trace_id": item.trace_id,
        "run_id": item.run_key and record_id(item.run_key),
        "source": item.source,
        # An import that adds a name or a price must replace the record of one that did not.
        IMPORT_REVISION: 4 * item.revision + 2 * is_named + is_estimated,
        MERGED_IDS: (item.merged_keys and _merged_ids(item)) or None,
    }


def _stated(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


def _merged_ids(item: Item) -> list[str]:
    others = [key for key in dict.fromkeys(item.merged_keys) if key != item.key]
    return sorted(map(record_id, others[:_MAX_MERGED_IDS]))


def _duration_ms(item: Item) -> int | None:
    if item.end_ns is None or item.end_ns < item.start_ns:
        return None
    return round((item.end_ns - item.start_ns) / NS_PER_MS)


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
    names = (call.response_model, call.requested_model)
    known = next(filter(None, (_known_model(n, call.provider, call.is_local) for n in names)), None)
    if known is None:
        return None
    model, provider = known
    tokens = genai_prices.Usage(
        input_tokens=usage.tokens_in,
        output_tokens=(usage.tokens_out or 0) + usage.thinking,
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
def _known_model(
    model: str | None, provider: str | None, is_local: bool
) -> tuple[str, str | None] | None:
    """Return the name and the provider under which a model has a price."""
    import genai_prices

    for name, provider_id in _spellings(model, provider, is_local) if model else ():
        try:
            genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider_id)
        except LookupError:
            continue
        return name, provider_id
    return None


def _spellings(
    model: str, provider: str | None, is_local: bool
) -> Iterator[tuple[str, str | None]]:
    """Yield the names and providers to try. Only where none is stated may the name tell it."""
    seller = (provider or "").lower()
    prefix, _, name = model.lower().partition("/")
    if seller:
        yield from ((each, _provider_id(seller)) for each in (model, model.rpartition("/")[2]))
    if is_local or (seller and not seller.startswith(_NO_SELLERS)):
        return
    if name and prefix != "accounts":  # as in Fireworks' own names
        yield name, None if prefix == "models" else _provider_id(prefix)
    elif ":" not in model:  # a tag is Ollama's
        yield model, None
    if "anthropic." in model:  # Claude Code does not say that it runs on Bedrock
        yield model, "aws"


def _provider_id(provider: str) -> str:
    """Drop the API from a name such as "azure.ai.openai", "groq.chat" or "aws.bedrock"."""
    company = provider.partition(".")[0]
    return _PROVIDER_IDS.get(company, company)
