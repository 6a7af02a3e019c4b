"""What a call costs."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.location import DEFAULT_PATH, Location, locate
from tallymark.core.price_table import find_listing, listed_price
from tallymark.core.scope import current_trial
from tallymark.core.settings import non_negative
from tallymark.core.usage import Tokens

Rates = dict[str, tuple[float, ...]]

_CATALOG_KEYS = ("input_per_1m", "output_per_1m", "cached_input_per_1m", "cache_write_per_1m")

_overrides: Rates = {}


def set_rate_overrides(rates: Mapping[str, Sequence[float]] | None) -> None:
    """Set the prices of models that have none, or that cost you something else.

    Args:
        rates: For the start of a model's name, `(input, output)` in US dollars for a million
            tokens, and perhaps the rates for reading and writing the prompt cache. These replace
            all earlier overrides, and `None` removes them.
    """
    global _overrides
    _overrides = {prefix: _rate(prefix, rate) for prefix, rate in (rates or {}).items()}


def rate_overrides() -> Rates:
    """Return what `set_rate_overrides` was last given."""
    return _overrides


def current_rates() -> Rates:
    """Return the user's catalog of prices, which a run reads once."""
    if (context := current_trial.get()) is None:
        return catalog_rates(None)
    if "rates" not in context.run.shared:
        context.run.shared["rates"] = catalog_rates(context.run.db)
    rates: Rates = context.run.shared["rates"]
    return rates


def price_of_another_library(
    name: str,
    tokens: Tokens | None,
    given: float | None,
    catalog: Rates | None = None,
    when: float | None = None,
) -> float | None:
    """Return the cost of a call that a framework made, and may have priced.

    `when` is the time of the call, in seconds since the epoch, if it was not made just now.
    """
    if given is not None:
        tokens = replace(tokens or Tokens(0, 0, is_complete=False), billed=given)
    catalog = current_rates() if catalog is None else catalog
    name, prices = find_listing(name)
    return price(name, prices, tokens, catalog, when)


def catalog_rates(db: Location) -> Rates:
    """Return the `pricing` block of the `models.json` that goes with a store."""
    named = os.environ.get("TALLYMARK_MODEL_CATALOG")
    store = DEFAULT_PATH if "://" in locate(db) else locate(db)
    path = named or os.path.join(os.path.dirname(store), "models.json")
    if not named and not os.path.isfile(path):
        return {}
    try:
        status = os.stat(path)
        return _read_catalog(os.path.abspath(path), status.st_mtime_ns, status.st_size)
    except (OSError, ValueError) as error:
        raise UsageError(f"Could not read the prices in {path}: {error}") from None


def price(
    name: str, prices: str | None, tokens: Tokens | None, catalog: Rates, when: float | None = None
) -> float | None:
    """Return what `provider:model` charges, or `None` if that is not known.

    `prices` is the provider's id in the bundled table, or `None` if it is self-hosted.
    """
    provider, _, model = name.partition(":")
    billed = None if tokens is None else tokens.billed
    counted = tokens if tokens is not None and tokens.is_complete else None
    for rates in (_overrides, catalog):
        if rates and (prefix := _longest_prefix(provider, model, tuple(rates))) is not None:
            return billed if counted is None else _at_rate(counted, rates[prefix])
    if billed is not None:
        return billed
    if prices is None:  # but Ollama passes these on to its hosted service
        return None if provider == "ollama" and model.endswith("cloud") else 0.0
    return None if counted is None else listed_price(prices, model, counted, when)


@lru_cache(maxsize=1024)
def _longest_prefix(provider: str, model: str, prefixes: tuple[str, ...]) -> str | None:
    own = {prefix.removeprefix(f"{provider}:"): prefix for prefix in prefixes}
    matches = [start for start in own if model.startswith(start)]
    return own[max(matches, key=len)] if matches else None


def _at_rate(tokens: Tokens, rate: tuple[float, ...]) -> float:
    uncached = max(0, tokens.input - tokens.cache_read - tokens.cache_write)
    counts = (uncached, max(0, tokens.output), tokens.cache_read, tokens.cache_write)
    return sum(n * dollars for n, dollars in zip(counts, rate, strict=True)) / 1e6


def _rate(prefix: str, rate: Any) -> tuple[float, ...]:
    if not isinstance(rate, list | tuple) or not 2 <= len(rate) <= 4:
        raise UsageError(f"The rate of {prefix!r} must be like (0.5, 2.0), not {rate!r}.")
    given = [*rate, None, None][:4]
    filled = given[:2] + [given[0] if dollars is None else dollars for dollars in given[2:]]
    names = (f"{key} of {prefix!r}" for key in _CATALOG_KEYS)
    return tuple(map(non_negative, names, filled))


@lru_cache(maxsize=8)
def _read_catalog(path: str, modified: int, size: int) -> Rates:
    with open(path, "rb") as file:
        document = json.load(file)
    pricing = document.get("pricing", {}) if isinstance(document, dict) else None
    if not isinstance(pricing, dict):
        raise ValueError('it must be like {"pricing": {"my-model": {"input_per_1m": 0.5, ...}}}.')
    for prefix, rate in pricing.items():
        if not isinstance(rate, dict) or not set(rate) <= set(_CATALOG_KEYS):
            raise ValueError(
                f"{prefix!r} must be an object with some of {', '.join(_CATALOG_KEYS)}."
            )
    return {p: _rate(p, [rate.get(key) for key in _CATALOG_KEYS]) for p, rate in pricing.items()}
