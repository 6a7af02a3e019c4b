"""Reads what agent frameworks and SDKs return, by its shape: none of them is imported."""

from collections.abc import Iterable
from typing import Any

from tallymark.core.chat import Chat, is_chat, part, read_call, read_chat, role_of, text_of
from tallymark.core.records import AgentResult
from tallymark.core.scope import current_ledger, record
from tallymark.core.usage import ModelCall
from tallymark.core.values import as_text, plain
from tallymark.models.exchange import Tokens

# The model's provider and name, what it used, and its cost if the framework knows that.
_Spent = tuple[Any, Any, Tokens | None, Any]


def recognise(reply: Any, input: Any) -> AgentResult | None:
    """Return a known kind of result as ours, and charge its model calls to the trial."""
    if callable(getattr(reply, "new_messages", None)) and hasattr(reply, "output"):
        return _pydantic_ai(reply)
    if hasattr(reply, "final_output") and hasattr(reply, "new_items"):
        return _openai_agents(reply)
    if hasattr(reply, "interrupts") and hasattr(reply, "value"):
        _refuse_paused(reply.interrupts)
        return recognise(reply.value, input) or AgentResult(reply.value)
    kind = part(reply, "object")
    if kind == "chat.completion":
        return _sdk(reply, [part(part(reply, "choices")[0], "message")], "openai")
    if kind == "response" and isinstance(part(reply, "output"), list):
        return _sdk(reply, part(reply, "output"), "openai")
    if part(reply, "type") == "message" and part(reply, "usage") is not None:
        return _sdk(reply, [reply], "anthropic")
    if isinstance(reply, dict) and _has_answer(reply.get("messages")):
        _refuse_paused(reply.get("__interrupt__"))
        result = _conversation(reply["messages"], input)
        if (output := part(reply, "structured_response", "output")) is not None:
            result.output = output
        return result
    if _has_answer(reply):
        return _conversation(reply, input)
    said = part(reply, "content", "tool_calls") is not None
    return _conversation([reply], None) if said and role_of(reply) == "assistant" else None


def _has_answer(messages: Any) -> bool:
    return is_chat(messages) and any(
        role_of(m) == "assistant" and part(m, "content", "tool_calls", "type") is not None
        for m in messages
    )


def _conversation(messages: Any, input: Any) -> AgentResult:
    """Read a list of messages, of which those that came in the input are not the agent's."""
    given: Any = input.get("messages") if isinstance(input, dict) else input
    said = [_gist(m) for m in given if role_of(m) != "system"] if is_chat(given) else []
    start = 0
    for start, message in enumerate([*messages, None]):  # noqa: B007
        if role_of(message) == "system":
            continue
        if not said or _gist(message) != said.pop(0):
            break
    new = read_chat(messages[start:])
    _charge(
        (
            part(about, "model_provider"),
            part(about, "model_name", "model"),
            _tokens(part(message, "usage_metadata")),
            None,
        )
        for message in messages[start:]
        if part(message, "usage_metadata")
        for about in [part(message, "response_metadata")]
    )
    turns = read_chat(messages).turns if len(messages) > 1 else None
    return AgentResult(new.answer, new.calls, messages=turns)


def _gist(message: Any) -> tuple[Any, ...]:
    return role_of(message), text_of(part(message, "content")) or ""


def _sdk(reply: Any, messages: Any, provider: str) -> AgentResult:
    _charge([(provider, part(reply, "model"), _tokens(part(reply, "usage")), None)])
    chat = read_chat(messages)
    parsed = part(reply, "output_parsed", "parsed_output") or part(
        messages and messages[0], "parsed"
    )
    return AgentResult(chat.answer if parsed is None else parsed, chat.calls)


def _pydantic_ai(reply: Any) -> AgentResult:
    chat, spent = Chat(), []
    waiting: dict[str, dict[str, Any]] = {}
    for message in reply.new_messages():
        if message.kind == "response":
            cost = part(message.usage, "cost")
            spent.append((message.provider_name, message.model_name, _tokens(message.usage), cost))
        for piece in message.parts:
            kind = piece.part_kind
            # Structured output arrives through a tool that the agent's author never wrote.
            if kind.endswith("tool-call") and not piece.tool_name.startswith("final_result"):
                chat.calls.append(waiting.setdefault(piece.tool_call_id, read_call(piece)))
            elif kind.endswith("tool-return") or kind == "retry-prompt":
                outcome = "error" if kind == "retry-prompt" else "output"
                waiting.pop(piece.tool_call_id, {})[outcome] = plain([piece.content])[0]
    _charge(spent)
    roles = {"user-prompt": "user", "text": "assistant"}
    turns = [
        {"role": roles[piece.part_kind], "content": text_of(piece.content) or ""}
        for message in reply.all_messages()
        for piece in message.parts
        if piece.part_kind in roles
    ]
    return AgentResult(reply.output, chat.calls, messages=turns)


def _openai_agents(reply: Any) -> AgentResult:
    _refuse_paused(getattr(reply, "interruptions", None))
    # The result does not say which model answered, so it is known only if all agents share one.
    models = {
        as_text(part(i.agent.model, "model") or _name(i.agent.model)) for i in reply.new_items
    }
    model = models.pop() if len(models) == 1 else None
    _charge(("openai", model, _tokens(response.usage), None) for response in reply.raw_responses)
    items = [item.raw_item for item in reply.new_items if role_of(item.raw_item)]
    turns = read_chat([item for item in reply.to_input_list() if role_of(item)]).turns
    return AgentResult(reply.final_output, read_chat(items).calls, messages=turns)


def _name(model: Any) -> str | None:
    return model if isinstance(model, str) else None


def _refuse_paused(interruptions: Any) -> None:
    if interruptions:
        raise RuntimeError("the agent paused for an approval; resume it, and return the result")


def _tokens(usage: Any) -> Tokens | None:
    used = part(usage, "input_tokens", "prompt_tokens")
    if not used:
        return None
    written = part(usage, "output_tokens", "completion_tokens") or 0
    if (read := part(usage, "cache_read_input_tokens")) is not None:  # not among Anthropic's input
        stored = part(usage, "cache_creation_input_tokens") or 0
        return Tokens(used + read + stored, written, read, stored)
    details = part(usage, "input_tokens_details", "prompt_tokens_details", "input_token_details")
    return Tokens(
        used,
        written,
        part(details or usage, "cached_tokens", "cache_read", "cache_read_tokens") or 0,
        part(details or usage, "cache_creation", "cache_write_tokens") or 0,
    )


def _charge(spent: Iterable[_Spent]) -> None:
    ledger = current_ledger.get()
    if ledger is None or not ledger.live:
        return
    for provider, model, tokens, cost in spent:
        from tallymark.models.pricing import price_of_another_library

        name = f"{provider or 'unknown'}:{model or 'unknown'}"
        known = price_of_another_library(name, tokens, None if cost is None else float(cost))
        used = tokens or Tokens(0, 0)
        record(ModelCall(name, used.input, used.output, known))
