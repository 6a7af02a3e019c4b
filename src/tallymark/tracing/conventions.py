"""Reads a span's attributes, in the GenAI or the OpenInference conventions, into a `Step`."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from tallymark.core.values import as_text, decode, part, too_deep
from tallymark.messages.traces import Kind, Step
from tallymark.tracing.messages import from_span

Event = tuple[str, Mapping[str, Any]]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion", "llm"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent"), "agent"),
    **dict.fromkeys(("retrieval", "retriever"), "retriever"),
    "guardrail": "guardrail",
}
_INDEXED = re.compile(
    r"(llm\.(?:input_messages|output_messages|tools|request\.functions)|retrieval\.documents"
    r"|gen_ai\.(?:prompt|completion))\.(\d{1,6}(?:\.[^.]+){0,8})$"
)
_ADK = "gcp.vertex.agent."


def read_span(step: Step, attributes: dict[str, Any], events: Iterable[Event]) -> Step:
    """Fill in a step that has its ids and times, and an `error` if its status is one."""
    found = _Attributes(attributes)
    named = found.take("gen_ai.operation.name", "openinference.span.kind", "llm.request.type")
    step.kind = _KINDS.get(as_text(named).lower(), "other")
    if named is None and "gen_ai.request.model" in attributes:
        step.kind = "model"
    step.input = found.value("tallymark.input", "input")
    step.output = found.value("tallymark.output", "output")
    step.experiment = bool(found.take("tallymark.experiment"))
    if step.error is not None:
        raised = next((about for name, about in events if name == "exception"), {})
        said = (as_text(raised.get(key)) for key in ("exception.type", "exception.message"))
        step.error = step.error or ": ".join(filter(None, said)) or "error"
    elif kind := found.take("error.type"):
        step.error = as_text(kind)
    if step.kind == "model":
        _model(step, found)
    elif step.kind == "tool":
        _tool(step, found)
    elif step.kind == "retriever":
        if attributes.get("gen_ai.retrieval.documents") == "[]":
            step.output = []
        documents = found.listed("gen_ai.retrieval.documents", "retrieval.documents")
        step.documents = [_content(document) for document in documents]
        step.output = None if documents else step.output
    elif step.kind == "guardrail":
        step.fired = bool(found.take("guardrail.triggered")) or step.error is not None
    elif step.kind == "agent":
        step.subject = as_text(found.take("gen_ai.agent.name", "agent.name")) or step.name
        if (answer := found.take("final_result")) is not None:
            step.output = data(answer)
    step.attributes = attributes
    return step


def data(value: Any) -> Any:
    """Decode text that is a JSON list or object."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            decoded = decode(value)
            if value.count("{") + value.count("[") < 50 or not too_deep(decoded):
                return decoded
    return value


class _Attributes:
    """Hands out each attribute once, so that what is left can be kept as it is."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._left = attributes

    def take(self, *names: str) -> Any:
        for name in names:
            if (value := self._left.pop(name, None)) is not None:
                return value
        return None

    def number(self, *names: str) -> float | None:
        with suppress(TypeError, ValueError, OverflowError):
            if 0 <= (value := float(self.take(*names))) < 1e15:
                return value
        return None

    def tokens(self, new: str, old: str) -> int:
        """Return a count of tokens, under its current name or its older one."""
        usage = (f"gen_ai.usage.{new}_tokens", f"gen_ai.usage.{old}_tokens")
        return int(self.number(*usage, f"llm.token_count.{old}") or 0)

    def value(self, ours: str, theirs: str) -> Any:
        if isinstance(boxed := data(self.take(ours)), list) and boxed:
            return boxed[0]
        value = self.take(f"{theirs}.value")
        if self.take(f"{theirs}.mime_type") != "application/json":
            return value
        value = data(value)
        # A chain returns its whole state, of which only the answer is its output.
        return part(value, "answer") or value if theirs == "output" else value

    def listed(self, *names: str) -> list[Any]:
        """Return a list that is one attribute, or is spread over `name.0.key` and the like."""
        for name in names:
            if isinstance(whole := data(self._left.get(name)), list):
                del self._left[name]
                return whole
            tree: dict[str, Any] = {}
            for key in [key for key in self._left if key.startswith(name)]:
                if match := _INDEXED.match(key):
                    *path, leaf = match[2].split(".")
                    node = tree
                    for step in path:
                        if not isinstance(node.get(step), dict):
                            node[step] = {}
                        node = node[step]
                    node[leaf] = self._left.pop(key)
            if isinstance(items := _with_lists(tree), list):
                return items
        return []


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict) or not node:
        return node
    if all(key.isdecimal() and len(key) < 9 for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}


def _model(step: Step, found: _Attributes) -> None:
    provider = found.take("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
    model = found.take("gen_ai.request.model", "llm.model_name", "gen_ai.response.model")
    step.subject = ":".join(filter(None, map(as_text, (provider, model)))) or None
    step.messages = from_span(
        found.listed("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt")
    )
    if instructions := data(found.take("gen_ai.system_instructions")):
        key = "parts" if isinstance(instructions, list) else "content"
        step.messages = from_span([{"role": "system", key: instructions}]) + step.messages
    replies = found.listed("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
    step.reply = next(iter(from_span(replies)), None)
    step.input = None if step.messages else step.input
    step.output = None if step.reply else step.output
    offered = found.listed("gen_ai.tool.definitions", "llm.tools", "llm.request.functions")
    step.tools = [tool for tool in map(_definition, offered) if "name" in tool]
    step.input_tokens = found.tokens("input", "prompt")
    step.output_tokens = found.tokens("output", "completion")
    step.cost = found.number("operation.cost", "llm.cost.total")


def _definition(tool: Any) -> dict[str, Any]:
    tool = data(part(part(tool, "tool"), "json_schema")) or tool
    tool = part(tool, "function") or tool
    fields = {key: part(tool, key) for key in ("name", "description")}
    fields["parameters"] = data(part(tool, "parameters", "input_schema"))
    return {key: value for key, value in fields.items() if value is not None}


def _tool(step: Step, found: _Attributes) -> None:
    step.subject = as_text(found.take("gen_ai.tool.name", "tool.name")) or step.name
    step.call_id = as_text(found.take("gen_ai.tool.call.id", "tool.id", "tool_call.id")) or None
    arguments = found.take("gen_ai.tool.call.arguments", "tool_arguments", f"{_ADK}tool_call_args")
    result = found.take("gen_ai.tool.call.result", "tool_response", f"{_ADK}tool_response")
    step.input = data(step.input if arguments is None else arguments)
    step.output = step.output if result is None else result


def _content(document: Any) -> Any:
    document = part(document, "document") or document
    return part(document, "content", "page_content", "text") or document
