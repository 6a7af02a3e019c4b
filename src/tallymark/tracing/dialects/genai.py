"""OpenTelemetry's GenAI conventions, with their older names and pydantic-ai's additions."""

import ast
from contextlib import suppress
from typing import Any

from tallymark.core.usage import Tokens
from tallymark.core.values import part
from tallymark.messages.traces.step import Kind
from tallymark.tracing.attributes import Attributes, Facts, counted, data, first, listed

MARKS = (
    *("gen_ai.operation.name", "gen_ai.request.model", "gen_ai.response.model"),
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.name", "llm.request.type"),
)

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion", "llm"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent"), "agent"),
    **dict.fromkeys(("retrieval", "retriever", "vector_db_retrieve"), "retriever"),
    **dict.fromkeys(("guardrail", "guardrail_check"), "guardrail"),
    **dict.fromkeys(("embeddings", "embedding", "create_agent", "execute_task"), "other"),
}
_EMBEDDING = ("embeddings", "embedding")
_FRAMEWORKS = ("gcp.vertex.agent", "langchain", "langgraph", "strands-agents", "crewai")


def _usage(*names: str) -> tuple[str, ...]:
    return tuple(f"gen_ai.usage.{name}" for name in names)


_INPUT = _usage("input_tokens", "prompt_tokens")
_OUTPUT = _usage("output_tokens", "completion_tokens")
_TOTAL = (*_usage("total_tokens"), "llm.usage.total_tokens")
_READ = _usage(
    *("cache_read.input_tokens", "cache_read_input_tokens", "input_tokens.cached"),
    "details.cache_read_tokens",
)
_STORED = _usage(
    *("cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"),
    *("cache_write_input_tokens", "details.cache_write_tokens"),
)
_TIER = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")


def read(attributes: Attributes) -> Facts:
    """Read a span, or the event that has a call's details."""
    operation = str(first(attributes, "gen_ai.operation.name", "llm.request.type") or "").lower()
    kind = _KINDS.get(operation)
    if not operation and not attributes.keys() & {"openinference.span.kind", "mlflow.spanType"}:
        kind = "tool" if "gen_ai.tool.name" in attributes else "model"
    if kind == "tool":
        return Facts(
            kind=kind,
            name=attributes.get("gen_ai.tool.name"),
            call_id=attributes.get("gen_ai.tool.call.id"),
            input=first(attributes, "gen_ai.tool.call.arguments", "tool_arguments"),
            output=first(attributes, "gen_ai.tool.call.result", "tool_response"),
        )
    if kind == "retriever":
        query, found = attributes.get("gen_ai.retrieval.query.text"), "gen_ai.retrieval.documents"
        return Facts(kind=kind, input=query, documents=listed(attributes, found))
    provider = first(attributes, "gen_ai.provider.name", "gen_ai.system")
    facts = Facts(
        kind=kind,
        provider=None if provider in _FRAMEWORKS else provider,
        model=attributes.get("gen_ai.request.model"),
        answering_model=attributes.get("gen_ai.response.model"),
        tokens=_tokens(attributes, is_embedding=operation in _EMBEDDING),
        cost=first(attributes, "operation.cost", "gen_ai.usage.cost"),
        messages=data(attributes.get("gen_ai.input.messages")),
        replies=_without_reprs(data(attributes.get("gen_ai.output.messages"))),
    )
    if kind == "model":
        facts["messages"] = facts["messages"] or listed(attributes, "gen_ai.prompt")
        if facts["replies"] is None:
            facts["replies"] = listed(attributes, "gen_ai.completion")
        facts["instructions"] = data(attributes.get("gen_ai.system_instructions"))
        facts["tools"] = listed(attributes, "gen_ai.tool.definitions", "llm.request.functions")
        facts["choices"] = attributes.get("gen_ai.request.choice.count")
        facts["ending"] = data(attributes.get("gen_ai.response.finish_reasons"))
    elif kind == "agent":
        facts["name"] = attributes.get("gen_ai.agent.name")
        facts["output"] = data(attributes.get("final_result"))
    elif kind == "guardrail":
        facts["fired"] = first(attributes, "guardrail.triggered", "gen_ai.guardrail.triggered")
    elif kind is None and operation and facts["replies"]:
        facts["unread"] = f"the operation {operation[:40]!r}"
    return facts


def _tokens(attributes: Attributes, is_embedding: bool) -> Tokens | None:
    if (used := first(attributes, *_INPUT)) is None and not is_embedding:
        return None
    total = first(attributes, *_TOTAL)
    return counted(
        used or total if is_embedding else used,
        0 if is_embedding else first(attributes, *_OUTPUT),
        *(total, first(attributes, *_READ), first(attributes, *_STORED)),
        service_tier=first(attributes, *_TIER),
        audio_tokens=attributes.get("gen_ai.usage.details.input_audio_tokens"),
    )


def _without_reprs(replies: Any) -> Any:
    """The first instrumentation of OpenAI's Agents SDK gives the reprs of items as their text."""
    pieces = part(replies[0], "parts") if isinstance(replies, list) and replies else None
    for place, piece in enumerate(pieces if isinstance(pieces, list) else ()):
        text = part(piece, "content")
        if isinstance(text, str) and text.startswith(("ResponseReasoningI", "ResponseFunctionT")):
            with suppress(SyntaxError, ValueError, AttributeError, RecursionError, MemoryError):
                given: Any = ast.parse(text, mode="eval").body
                plain = (one for one in given.keywords if isinstance(one.value, ast.Constant))
                pieces[place] = {one.arg: one.value.value for one in plain}  # type: ignore[index]
    return replies
