"""What OpenLLMetry adds to the GenAI conventions."""

from typing import Any

from tallymark.messages.traces.step import Kind
from tallymark.tracing.attributes import Attributes, Facts, called_with, data, decoded

MARKS = ("traceloop.span.kind", "traceloop.entity.input", "traceloop.entity.output")

_KINDS: dict[str, Kind] = {"workflow": "agent", "agent": "agent", "tool": "tool"}
_ABOUT_THE_CALL = frozenset({"tags", "metadata", "kwargs", "input_str"})


def read(attributes: Attributes) -> Facts:
    """Read a workflow, a task or a tool."""
    kind = _KINDS.get(str(attributes.get("traceloop.span.kind")))
    given = called_with(data(attributes.get("traceloop.entity.input")), is_tool=kind == "tool")
    return Facts(
        kind=kind,
        name=attributes.get("traceloop.entity.name"),
        input=_unwrapped(given, "inputs", "query", "input_str"),
        output=_unwrapped(decoded(attributes.get("traceloop.entity.output")), "outputs", "output"),
        call_id=attributes.get("traceloop.association.properties.lc_tool_call_id"),
    )


def _unwrapped(value: Any, *names: str) -> Any:
    """Under LangChain, a value comes with all else that the callback was given."""
    if isinstance(value, dict) and "kwargs" in value and value.keys() <= {*_ABOUT_THE_CALL, *names}:
        return next((value[name] for name in names if value.get(name) is not None), None)
    return value
