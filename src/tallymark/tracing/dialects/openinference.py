"""OpenInference, which spreads a list of messages over many attributes."""

from typing import Any

from tallymark.core.values import as_text, part
from tallymark.messages.traces.step import Kind
from tallymark.tracing.attributes import Attributes, Facts, counted, data, first, listed

MARKS = ("openinference.span.kind", "input.value", "output.value")

_KINDS: dict[str, Kind] = {
    "LLM": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "RETRIEVER": "retriever",
    "GUARDRAIL": "guardrail",
    **dict.fromkeys(("CHAIN", "EMBEDDING", "RERANKER", "EVALUATOR", "PROMPT"), "other"),
}
_COUNTS = (
    *("prompt", "completion", "total"),
    *("prompt_details.cache_read", "prompt_details.cache_write"),
)
_HIDDEN = "__REDACTED__"


def read(attributes: Attributes) -> Facts:
    """Read a span. What its instrumentation was told to hide is not there."""
    if _HIDDEN in attributes.values():
        attributes = {name: value for name, value in attributes.items() if value != _HIDDEN}
    named = str(attributes.get("openinference.span.kind")).upper()
    about = as_text(attributes.get("metadata"))
    is_graph = '"ls_integration": "langgraph"' in about and '"langgraph_node"' not in about
    facts = Facts(
        kind="agent" if is_graph and named == "CHAIN" else _KINDS.get(named),
        name=first(attributes, "tool.name" if named == "TOOL" else "agent.name"),
        input=_value(attributes, "input"),
        output=_value(attributes, "output"),
        fired=attributes.get("guardrail.triggered"),
    )
    if isinstance(state := facts["output"], dict) and "messages" not in state and named != "TOOL":
        facts["output"] = state.get("answer") or state  # A chain returns all of its state.
    if named == "TOOL":
        facts["call_id"] = first(attributes, "tool.id", "tool_call.id")
        facts["call_id"] = facts["call_id"] or part(data(about), "lc_tool_call_id")
    elif named == "RETRIEVER":
        facts["documents"] = listed(attributes, "retrieval.documents")
    elif named in ("LLM", "EMBEDDING"):
        used, written, *others = (attributes.get(f"llm.token_count.{name}") for name in _COUNTS)
        heard = attributes.get("llm.token_count.prompt_details.audio")
        written = 0 if named == "EMBEDDING" else written
        facts |= Facts(
            provider=first(attributes, "llm.provider", "llm.system"),
            model=first(attributes, "llm.model_name", "embedding.model_name"),
            tokens=counted(used, written, *others, audio_tokens=heard),
            cost=attributes.get("llm.cost.total"),
            messages=_messages(listed(attributes, "llm.input_messages")),
            replies=_messages(listed(attributes, "llm.output_messages")),
            tools=listed(attributes, "llm.tools"),
            ending=attributes.get("llm.finish_reason"),
            choices=part(facts["input"], "n"),
        )
    return facts


def _value(attributes: Attributes, side: str) -> Any:
    value = attributes.get(f"{side}.value")
    return data(value) if attributes.get(f"{side}.mime_type") == "application/json" else value


def _messages(given: Any) -> Any:
    """Take each message, part and call out of the key that it is under."""
    if not isinstance(given, list):
        return given
    messages = [part(one, "message") or one for one in given]
    for message in (one for one in messages if isinstance(one, dict)):
        for name, key in (("contents", "message_content"), ("tool_calls", "tool_call")):
            if isinstance(message.get(name), list):
                message[name] = [part(one, key) or one for one in message[name]]
        if name := message.pop("function_call_name", None):
            arguments = message.pop("function_call_arguments_json", None)
            message["function_call"] = {"name": name, "arguments": arguments}
    return messages
