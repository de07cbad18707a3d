"""What a model call costs, from the table that ships inside genai-prices. Nothing here uses the network."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from hookbus import Usage, now

from ._extras import needs

# Models that are newer than the table, each with one in it that has the same list prices. Opus 5.6 costs $4 and $20 for
# a million tokens, and $0.20 for cached input, by docs.sim.ai/models/anthropic/claude-opus-5-6 of 2026-12-21.
_PRICED_AS = {"claude-opus-5-6": "claude-opus-5-5"}
# A model's `provider` is OpenTelemetry's name. These are the ones that the table spells differently.
_PROVIDER_IDS = {
    "aws.bedrock": "aws",
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.vertex_ai": "google",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
}


def cost(model_id: str, usage: Usage, *, at: float | None = None, calls: int = 1) -> float:
    """The dollars for a usage, at the list prices of the Unix time `at`. An unknown model raises `LookupError`.

    Some models charge more for a long request, so the sum of several `calls` is priced by their average.
    """
    with needs("prices"):
        import genai_prices

    counts = {
        "input_tokens": usage.total_tokens - usage.output_tokens,  # There, input includes what was cached.
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "cache_write_1h_tokens": usage.cache_write_1h_tokens,
        "web_searches": usage.web_searches,
    }
    # Rounded down, since the table refuses parts that add up to more than their whole.
    shares = {name: Decimal(count * 10**6 // calls) / 10**6 for name, count in counts.items()}
    average = genai_prices.Usage(**shares)
    moment = datetime.fromtimestamp(now() if at is None else at, UTC)
    tier = {"service_tier": usage.tier, "speed": usage.tier} if usage.tier else None  # OpenAI's word, and Anthropic's.
    host = usage.provider and _PROVIDER_IDS.get(usage.provider, usage.provider)
    undated = re.sub(r"-\d{8}$", "", model_id)
    # With no provider the table goes by the model's maker. Bedrock's ids are found only under its name.
    for name, provider in (model_id, host), (_PRICED_AS.get(undated, model_id), None), (model_id, "aws"):
        with suppress(LookupError):
            price = genai_prices.calc_price(
                average, name, provider_id=provider, genai_request_timestamp=moment, price_context=tier
            )
            return float(price.total_price) * calls
    raise LookupError(f"genai-prices has no price for the model {model_id!r}.")
