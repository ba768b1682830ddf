"""Estimates what a model call cost, from the prices that come with `genai-prices`."""

from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec

from ecp_tools.importing.calls import Call, Usage
from ecp_tools.importing.values import NS_PER_MS
from ecp_tools.model.errors import EcpError
from ecp_tools.model.times import to_datetime

_DECIMALS = 9  # a summary keeps billionths of a dollar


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
