"""Regenerates the listings at the end of profiles.toml from the genai-prices package.

Run it with the newest data:

    uv run --upgrade --with genai-prices crates/model-wire/scripts/update_prices.py
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path

from genai_prices import types
from genai_prices.data import providers

PROFILES = Path(__file__).resolve().parent.parent / "profiles.toml"
HEADER = "\n[listings]\n"

# A model whose provider is unknown gets the first listing with its name, so these come first.
PREFERRED_SELLERS = [
    "anthropic",
    "openai",
    "x-ai",
    "mistral",
    "deepseek",
    "moonshotai",
    "zhipuai",
    "minimax",
    "cohere",
    "meta",
    "google",
    "openrouter",
    "aws",
]

# Our name for each rate, and the name in genai-prices.
RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}

# The suffixes that model-wire removes from a name before it tries again: a date and a revision.
SNAPSHOT = re.compile(r"([-@]20\d\d-?\d\d-?\d\d)?(-v\d+(:\d+)+)?$")

Rate = Decimal | types.TieredPrices | None


def main() -> None:
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    source = (
        f"genai-prices {version('genai-prices')} (MIT, https://github.com/pydantic/genai-prices)"
    )
    lines = [f"# From {source}, on {today:%Y-%m-%d}."]
    # Hugging Face routes a request to any of several sellers, so none of their prices is certain.
    sellers = [seller for seller in providers if not seller.id.startswith("huggingface_")]
    # This line is not only a comment: model-wire checks each profile's `sellers` against it.
    lines.append(f"# Sellers: {' '.join(sorted(seller.id for seller in sellers))}")
    for seller in sorted(sellers, key=rank):
        listings = without_snapshots(dict(listings_of(seller, today)))
        for name, listing in sorted(listings.items()):
            lines.append(f"{seller.id}.{json.dumps(name)} = {listing}")

    rows, _ = PROFILES.read_text(encoding="utf-8").split(HEADER)
    PROFILES.write_text(rows + HEADER + "\n".join(lines) + "\n", encoding="utf-8")
    print(f"Wrote {len(lines) - 1} listings to {PROFILES}")


def rank(seller: types.Provider) -> tuple[int, str]:
    is_preferred = seller.id in PREFERRED_SELLERS
    return PREFERRED_SELLERS.index(seller.id) if is_preferred else len(PREFERRED_SELLERS), seller.id


def listings_of(seller: types.Provider, today: datetime) -> Iterator[tuple[str, str]]:
    """Yields each name that the seller knows, with its listing as an inline TOML table.

    genai-prices also matches names by their start, which would give an unknown model the price of
    an older one. So only the names that its rules spell out are listed.
    """
    for model in seller.models:
        fields = [f"context_window = {model.context_window}"] if model.context_window else []
        if steps := price_steps(highest_price(model, today), is_free=model.id.endswith(":free")):
            fields.append(f"prices = [{', '.join(steps)}]")
        for name in {model.id, *names_in(model.match)}:
            if fields and name[-1].isalnum() and seller.find_model(name) is model:
                yield name.lower().removeprefix("~"), f"{{ {', '.join(fields)} }}"


def without_snapshots(listings: dict[str, str]) -> dict[str, str]:
    """Lists each model under its general name, and a snapshot of it only if that differs."""
    kept: dict[str, str] = {}
    # A general name sorts before its snapshots, so its own listing wins if it has one.
    for name, listing in sorted(listings.items()):
        if kept.setdefault(SNAPSHOT.sub("", name, count=1), listing) != listing:
            kept[name] = listing
    return kept


def names_in(rule: types.MatchLogic) -> Iterator[str]:
    match rule:
        case types.ClauseOr(or_=rules):
            for inner in rules:
                yield from names_in(inner)
        case (
            types.ClauseEquals(equals=name)
            | types.ClauseStartsWith(starts_with=name)
            | types.ClauseEndsWith(ends_with=name)
            | types.ClauseContains(contains=name)
        ):
            yield name


def highest_price(model: types.ModelInfo, today: datetime) -> types.ModelPrice:
    """Ignores discounts for some hours of the day, so that a budget is never exceeded."""
    prices = [model.get_prices(today + timedelta(hours=hour)) for hour in range(24)]
    return max(prices, key=lambda price: rate_above(getattr(price, "input_mtok", None), 0) or 0)


def price_steps(price: types.ModelPrice, is_free: bool) -> list[str]:
    """Returns an inline table for each size of request, or none if tokens do not decide the cost."""
    if is_free:
        return ["{ input = 0, output = 0 }"]
    rates: dict[str, Rate] = {ours: getattr(price, theirs, None) for ours, theirs in RATES.items()}
    if rates["input"] is None or not rates["output"] or getattr(price, "requests_kcount", None):
        return []

    tiered = [rate for rate in rates.values() if isinstance(rate, types.TieredPrices)]
    steps = []
    for above in sorted({0} | {tier.start for rate in tiered for tier in rate.tiers}):
        fields = [f"above = {above}"] if above else []
        for name, rate in rates.items():
            if (dollars := rate_above(rate, above)) is not None:
                fields.append(f"{name} = {round(dollars, 9).normalize():f}")
        steps.append(f"{{ {', '.join(fields)} }}")
    return steps


def rate_above(rate: Rate, input_tokens: int) -> Decimal | None:
    """Returns the rate for a request with more than `input_tokens` tokens."""
    if not isinstance(rate, types.TieredPrices):
        return rate
    reached = [tier.price for tier in rate.tiers if tier.start <= input_tokens]
    return reached[-1] if reached else rate.base


if __name__ == "__main__":
    main()
