"""Tokens and dollars."""

from typing import Any

from msgspec import Struct

from tallymark.core.values import part


class Tokens(Struct, frozen=True):
    """What a call used. The cached tokens are among the input tokens."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    billed: float | None = None
    """The cost, if the provider gives it."""


def read_tokens(usage: Any) -> Tokens | None:
    """Read a reply's usage, as any provider or framework spells it."""
    if not (used := int(part(usage, "prompt_tokens", "input_tokens") or 0)):
        if not part(usage, "cache_read_input_tokens", "cache_creation_input_tokens"):
            return None
    written = int(part(usage, "completion_tokens") or part(usage, "output_tokens") or 0)
    cost = part(usage, "cost")  # OpenRouter
    billed = float(cost) if isinstance(cost, int | float) else None
    read, stored = (int(part(usage, f"cache_{k}_input_tokens") or 0) for k in ("read", "creation"))
    if (read or stored) and part(usage, "prompt_tokens") is None:  # not among Anthropic's input
        return Tokens(used + read + stored, written, read, stored, billed)
    details = part(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    return Tokens(
        used,
        max(written, int(part(usage, "total_tokens") or 0) - used),  # Gemini's reasoning
        int(part(details or usage, "cached_tokens", "cache_read", "cache_read_tokens") or 0),
        int(part(details or usage, "cache_creation", "cache_write_tokens") or 0),
        billed,
    )


class ModelCall(Struct, frozen=True, omit_defaults=True):
    """One call to a model.

    Attributes:
        model: The model, as `provider:model`.
        input_tokens: The tokens that it read. `output_tokens` are those that it wrote.
        cost: The price in US dollars, or `None` if that is not known.
        judge: Whether a scorer made the call, and not the agent.
    """

    model: str
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    judge: bool = False
    """Whether a scorer made the call, rather than the agent."""
    cached: bool = False
    """Whether the judge cache answered, so that no call went out."""
    estimated: bool = False
    """Whether no reply came, so that the tokens and the cost are an estimate."""


def total_cost(costs: list[float | None]) -> float | None:
    """Return the sum of some costs, or `None` if any is unknown."""
    return None if None in costs else sum(filter(None, costs), 0.0)


class Usage(Struct):
    """What the agent, or the judges, used over a run.

    Attributes:
        calls: The model calls that went out. `cached` counts those that the judge cache answered.
        input_tokens: The tokens that were read. `output_tokens` are those that were written.
        cost: The total in US dollars, or `None` if any part is unknown. `known_cost` is the rest.
        models: The models that were called.
    """

    calls: int = 0
    cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known_cost: float = 0.0
    priced: int = 0
    unpriced: int = 0
    """`priced` and `unpriced` count trials for the agent, and calls for the judges."""
    models: list[str] = []
    estimated: int = 0
    """The calls that got no reply, and count at an estimate."""

    @property
    def cost(self) -> float | None:
        """US dollars, or `None` if any part of that is unknown."""
        return None if self.unpriced else round(self.known_cost, 12)

    def add_call(self, call: ModelCall) -> None:
        """Count a call and its tokens."""
        self.calls += not call.cached
        self.cached += call.cached
        self.estimated += call.estimated
        self.input_tokens += call.input_tokens
        self.output_tokens += call.output_tokens
        if call.model not in self.models:
            self.models = sorted([*self.models, call.model])

    def add_cost(self, cost: float | None) -> None:
        """Count an amount, known or not."""
        self.known_cost += cost or 0.0
        self.priced += cost is not None
        self.unpriced += cost is None
