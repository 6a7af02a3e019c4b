"""Our own spans, in the GenAI conventions."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeVar, cast, overload

from tallymark.core.describing import describe_error
from tallymark.core.errors import UsageError
from tallymark.core.values import as_text, data_only
from tallymark.tracing.state import state
from tallymark.tracing.switch import tracer

F = TypeVar("F", bound=Callable[..., Any])
TracedKind = Literal["agent", "tool", "retriever", "other"]

_OPERATIONS = {"agent": "invoke_agent", "tool": "execute_tool", "retriever": "retrieval"}
_current: ContextVar[Any] = ContextVar("span", default=None)


class Span:
    """An open span. If nothing is being traced, it is false and its methods do nothing."""

    def __init__(self, span: Any = None) -> None:
        self._span = span if span is not None and span.is_recording() else None
        self.trace_id = self._span and f"{span.get_span_context().trace_id:032x}"

    def __bool__(self) -> bool:
        return self._span is not None

    def set(self, attributes: dict[str, Any]) -> None:
        """Add attributes that are not content."""
        if self._span is not None:
            self._span.set_attributes({k: v for k, v in attributes.items() if v is not None})

    def content(self, name: str, value: Any) -> None:
        """Add content, as text or JSON, unless content is to be left out."""
        if self._span is not None and state.content:
            try:
                text = as_text(data_only(value))
            except (TypeError, ValueError, RecursionError):
                text = f"<{type(value).__name__}>"
            self._span.set_attribute(name, text)


@contextmanager
def span(name: str, attributes: dict[str, Any], *, starts: bool = False) -> Iterator[Span]:
    """Trace the enclosed code. Unless tracing is enabled, only one that `starts` begins a trace."""
    outer = _current.get()
    if (maker := tracer(starts or outer is not None)) is None:
        yield Span()
        return
    from opentelemetry import context, trace

    # The private tracer keeps out of the shared context, where it would overrule users' sampling.
    is_shared = maker is state.tracer
    parent = None
    if not is_shared:
        parent = trace.set_span_in_context(outer or trace.INVALID_SPAN, context.Context())
    made = maker.start_span(name, parent)
    token = _current.set(made)
    shared = is_shared and context.attach(trace.set_span_in_context(made))
    opened = Span(made)
    opened.set(attributes)
    try:
        yield opened
    except BaseException as error:
        said = describe_error(error)[0] if state.content else type(error).__name__
        made.set_status(trace.StatusCode.ERROR, said)
        raise
    finally:
        _current.reset(token)
        if shared:
            context.detach(shared)
        made.end()


@contextmanager
def outside_any_trace() -> Iterator[None]:
    """Let the enclosed code start traces of its own."""
    from opentelemetry import context, trace

    token = _current.set(None)
    shared = context.attach(trace.set_span_in_context(trace.INVALID_SPAN))
    try:
        yield
    finally:
        context.detach(shared)
        _current.reset(token)


@contextmanager
def step(kind: TracedKind, name: str, input: Any, *, starts: bool = False) -> Iterator[Span]:
    """Trace an agent, a tool, a retriever or any other function. `finish` takes what it returns."""
    operation = _OPERATIONS.get(kind)
    named = {f"gen_ai.{kind}.name": name} if kind in ("agent", "tool") else {}
    title = f"{operation} {name}" if operation else name
    with span(title, {"gen_ai.operation.name": operation, **named}, starts=starts) as opened:
        if kind == "tool":
            opened.content("gen_ai.tool.call.arguments", input)
        else:
            # Inside a list, text that looks like JSON is still read back as text.
            opened.content("tallymark.input", [input])
        yield opened


def finish(opened: Span, kind: TracedKind, output: Any) -> None:
    """Put what a `step` returned on its span."""
    if kind == "tool":
        opened.content("gen_ai.tool.call.result", output)
    elif kind == "retriever":
        documents = output if isinstance(output, list | tuple) else [output]
        opened.content("gen_ai.retrieval.documents", documents)
    else:
        opened.content("tallymark.output", [_returned(output)])


def _returned(output: Any) -> Any:
    return getattr(output, "output", getattr(output, "final_output", output))


@overload
def traced(function: F, /) -> F: ...


@overload
def traced(*, kind: TracedKind = "other", name: str | None = None) -> Callable[[F], F]: ...


def traced(function: Any = None, /, *, kind: TracedKind = "other", name: str | None = None) -> Any:
    """Trace each call of a function, sync or async, with its arguments and its result.

    Args:
        function: The function, when this is used as `@traced` with no arguments.
        kind: What it is: an `agent`, a `tool`, a `retriever` or `other`.
        name: The span's name, in place of the function's.

    Returns:
        A function that does the same, and is traced.

    Example:
        >>> traced(kind="agent")(lambda city: "rain")("Oslo")
        'rain'
        >>> load_trace("latest").output
        'rain'
    """
    if kind not in (*_OPERATIONS, "other"):
        raise UsageError(f"kind is agent, tool, retriever or other, not {kind!r}.")
    if function is None:
        return functools.partial(traced, kind=kind, name=name)
    is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if is_generator or not callable(function):
        raise UsageError(
            "@traced goes on a function that is not a generator; its options are keywords."
        )
    title, signature = name or function.__name__, inspect.signature(function)

    def begin(args: Any, kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        given = {key: value for key, value in given.items() if key not in ("self", "cls")}
        is_lone = len(given) == 1 and kind != "tool"
        return step(kind, title, next(iter(given.values())) if is_lone else given, starts=True)

    def call(*args: Any, **kwargs: Any) -> Any:
        with begin(args, kwargs) as opened:
            finish(opened, kind, output := function(*args, **kwargs))
            return output

    async def acall(*args: Any, **kwargs: Any) -> Any:
        with begin(args, kwargs) as opened:
            finish(opened, kind, output := await function(*args, **kwargs))
            return output

    wrapper = acall if inspect.iscoroutinefunction(function) else call
    return functools.wraps(function)(cast(Any, wrapper))


def record_guardrail(name: str, reason: str | None = None) -> None:
    """Record, on the current trace, that a guardrail has fired.

    Args:
        name: The guardrail's name.
        reason: Why it fired.
    """
    attributes = {"openinference.span.kind": "GUARDRAIL", "guardrail.triggered": True}
    with span(name, attributes) as opened:
        opened.content("tallymark.output", [reason])
