"""How this process traces."""

from collections.abc import Callable
from typing import Any

from tallymark.messages.traces.step import Step


class _State:
    tracer: Any = None
    """Set by `enable_tracing`."""
    processor: Any = None
    content = True
    is_disabled = False
    private: tuple[Any, Any] | None = None
    """The tracer and processor for our own spans, where tracing was never set up."""
    outlet: Callable[[list[Step]], None] | None = None
    """Takes this process's spans in place of any store."""


state = _State()
