"""Reads what agent frameworks and SDKs return, by its shape: none of them is imported."""

from typing import Any

from tallymark.core.records import AgentResult
from tallymark.core.usage import Tokens, read_tokens
from tallymark.core.values import part, plain
from tallymark.messages.chat import asked_together, is_chat, read_call, read_chat, role_of, text_of
from tallymark.messages.endings import check_answer

Spent = list[tuple[Any, Any, Tokens | None, Any]]
"""For each model call: its provider and model, what it used, and its cost if that is known."""

_ANSWER_KEYS = ("structured_response", "output", "answer", "response", "final_answer")


def recognise(reply: Any, input: Any, spent: Spent) -> AgentResult | None:
    """Return a known kind of result as ours, and add its model calls to `spent`."""
    if callable(getattr(reply, "new_messages", None)) and hasattr(reply, "output"):
        return _pydantic_ai(reply, spent)
    if hasattr(reply, "final_output") and hasattr(reply, "new_items"):
        return _openai_agents(reply, spent)
    if hasattr(reply, "interrupts") and hasattr(reply, "value"):
        _refuse_paused(reply.interrupts)
        return recognise(reply.value, input, spent) or AgentResult(reply.value)
    kind = part(reply, "object")
    if kind == "chat.completion":
        choice = part(reply, "choices")[0]
        return _sdk(
            reply, [part(choice, "message")], part(choice, "finish_reason"), "openai", spent
        )
    if kind == "response" and isinstance(part(reply, "output"), list):
        if (status := part(reply, "status")) not in (None, "completed", "incomplete"):
            raise RuntimeError(f"the response is {status}: {part(reply, 'error') or 'no output'}")
        return _sdk(reply, part(reply, "output"), _ending(reply), "openai", spent)
    if part(reply, "type") == "message" and part(reply, "usage") is not None:
        return _sdk(reply, [reply], _ending(reply), "anthropic", spent)
    if isinstance(reply, dict) and _has_answer(messages := reply.get("messages")):
        return _state(reply, messages, input, spent)
    if _has_answer(reply):
        return _conversation(reply, input, spent)
    chat: Any = reply.get("messages") if isinstance(reply, dict) and len(reply) == 1 else reply
    if is_chat(chat) and _gist(chat[-1]) == _last_message(input):
        raise RuntimeError("the agent returned the messages that it was given, with no answer")
    said = part(reply, "content", "tool_calls", "refusal") is not None
    if role_of(reply) != "assistant":
        return None
    if not said and (hasattr(reply, "content") or (isinstance(reply, dict) and "content" in reply)):
        check_answer(None, None)
    return _conversation([reply], None, spent) if said else None


def _ending(reply: Any) -> Any:
    """Return why a model stopped, where a reply or a message says so."""
    about = part(reply, "response_metadata") or reply
    if part(about, "status") == "incomplete":
        return part(part(about, "incomplete_details"), "reason") or "incomplete"
    return part(about, "finish_reason", "stop_reason", "stopReason", "done_reason")


def _has_answer(messages: Any) -> bool:
    return is_chat(messages) and any(
        role_of(m) == "assistant" and part(m, "content", "tool_calls", "type") is not None
        for m in messages
    )


def _state(state: dict[str, Any], messages: Any, input: Any, spent: Spent) -> AgentResult:
    """Read a graph's state. What it says of itself wins over what its messages show."""
    _refuse_paused(state.get("__interrupt__") or part(messages[-1], "tool_calls"))
    result = _conversation(messages, input, spent)
    if (output := part(state, *_ANSWER_KEYS)) is not None:
        result.output = output
    for name in ("tool_calls", "context", "retrieved_ids", "cost"):
        if state.get(name) is not None:
            setattr(result, name, state[name])
    return result


def _conversation(messages: Any, input: Any, spent: Spent) -> AgentResult:
    """Read a list of messages. Those up to the input's last one are history, not this answer."""
    asked = _last_message(input)
    places = [n for n, message in enumerate(messages[:-1], 1) if _gist(message) == asked]
    new = messages[places[-1] if places else 0 :]
    for message in new:
        if usage := part(message, "usage_metadata"):
            about = part(message, "response_metadata")
            provider, model = part(about, "model_provider"), part(about, "model_name", "model")
            spent.append((provider, model, read_tokens(usage), None))
    chat = read_chat(new)
    if last := next((m for m in reversed(new) if role_of(m) == "assistant"), None):
        has_more = part(last, "tool_calls", "function_call", "refusal") or part(last, "type")
        check_answer(_ending(last), text_of(part(last, "content")), has_more)
    turns = read_chat(messages).turns if len(messages) > 1 else None
    return AgentResult(chat.answer, chat.calls, messages=turns)


def _last_message(input: Any) -> tuple[Any, ...] | None:
    if isinstance(input, dict):
        input = input.get("messages") or next(filter(is_chat, input.values()), None)
    if isinstance(input, list) and input:
        input = input[-1]
    if isinstance(input, list | tuple) and len(input) == 2:  # LangChain's ("user", "text")
        input = {"role": input[0], "content": input[1]}
    return ("user", input) if isinstance(input, str) else _gist(input) if role_of(input) else None


def _gist(message: Any) -> tuple[Any, ...]:
    return role_of(message), text_of(part(message, "content")) or ""


def _sdk(reply: Any, messages: Any, ending: Any, provider: str, spent: Spent) -> AgentResult:
    spent.append((provider, part(reply, "model"), read_tokens(part(reply, "usage")), None))
    chat = read_chat(messages)
    first = messages[0] if messages else None
    parsed = part(reply, "output_parsed", "parsed_output") or part(first, "parsed")
    is_blank = any(part(message, "content") == "" for message in messages)
    check_answer(ending, chat.answer or None, chat.calls or is_blank)
    return AgentResult(chat.answer if parsed is None else parsed, chat.calls)


def _pydantic_ai(reply: Any, spent: Spent) -> AgentResult:
    _refuse_paused(type(reply.output).__name__ == "DeferredToolRequests")
    # Structured output arrives through a tool that the agent's author never wrote.
    own = ("final_result", getattr(reply, "_output_tool_name", None))
    calls: dict[str, dict[str, Any]] = {}
    made: list[dict[str, Any]] = []
    ending = None
    for message in reply.new_messages():
        before = len(made)
        if message.kind == "response":
            ending = _ending(message)
            tokens, cost = read_tokens(message.usage), part(message.usage, "cost")
            spent.append((message.provider_name, message.model_name, tokens, cost))
        for piece in message.parts:
            kind = piece.part_kind
            if kind.endswith("tool-call") and piece.tool_name not in own:
                made.append(calls.setdefault(piece.tool_call_id, read_call(piece)))
            elif kind.endswith("tool-return") or kind == "retry-prompt":
                outcome = "error" if kind == "retry-prompt" else "output"
                if getattr(piece, "outcome", "success") != "success":
                    outcome = "error"
                calls.pop(piece.tool_call_id, {})[outcome] = plain([piece.content])[0]
        asked_together(made[before:])
    check_answer(ending, reply.output, has_more=True)
    roles = {"system-prompt": "system", "user-prompt": "user", "text": "assistant"}
    history = reply.all_messages()
    instructions = part(history[0], "instructions")
    turns = [{"role": "system", "content": instructions}] if instructions else []
    turns += [
        {"role": roles[piece.part_kind], "content": text_of(piece.content) or ""}
        for message in history
        for piece in message.parts
        if piece.part_kind in roles
    ]
    return AgentResult(reply.output, made, messages=turns)


def _openai_agents(reply: Any, spent: Spent) -> AgentResult:
    _refuse_paused(getattr(reply, "interruptions", None))
    if not getattr(reply, "is_complete", True):
        raise RuntimeError("the agent returned a stream; read it to its end first")
    # The result does not say which model answered, so it is known only if all agents share one.
    models = (item.agent.model for item in reply.new_items)
    names = {model if isinstance(model, str) else part(model, "model") for model in models}
    name = names.pop() if len(names) == 1 else None
    for response in reply.raw_responses:
        spent.append(("openai", name, read_tokens(response.usage), None))
    items = [item.raw_item for item in reply.new_items if role_of(item.raw_item)]
    check_answer(items and _ending(items[-1]), reply.final_output, has_more=True)
    turns = read_chat([item for item in reply.to_input_list() if role_of(item)]).turns
    instructions = (item.agent.instructions for item in reply.new_items)
    prompts = dict.fromkeys(text for text in instructions if type(text) is str)
    turns[:0] = [{"role": "system", "content": prompt} for prompt in prompts]
    return AgentResult(reply.final_output, read_chat(items).calls, messages=turns)


def _refuse_paused(interruptions: Any) -> None:
    if interruptions:
        raise RuntimeError("the agent paused before a tool call; resume it, and return the result")
