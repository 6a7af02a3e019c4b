"""Reads what agent frameworks and SDKs return, by its shape: none of them is imported."""

from typing import Any

from tallymark.core.records import AgentResult
from tallymark.core.usage import Tokens, read_tokens
from tallymark.core.values import part
from tallymark.messages.calls import with_fees, without_answer
from tallymark.messages.chat import Chat, is_chat, read_chat, role_of
from tallymark.messages.endings import check_answer
from tallymark.messages.history import ends_with_input, split
from tallymark.messages.parts import Reply
from tallymark.messages.reader import opened, reply_in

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
    if response := reply_in(reply):
        return _response(response, reply, input, spent)
    if isinstance(reply, list | tuple) and reply and (last := reply_in(reply[-1])):
        return _responses(reply[:-1], last, reply[-1], input, spent)
    if isinstance(reply, dict):
        is_deferred = reply.keys() >= {"calls", "approvals", "metadata"}  # pydantic-ai's, as JSON
        _refuse_paused(reply.get("__interrupt__") or is_deferred)
        if _has_answer(messages := reply.get("messages")):
            return _state(reply, messages, input, spent)
    if _has_answer(reply):
        return _conversation(reply, input, spent)
    chat: Any = reply.get("messages") if isinstance(reply, dict) and len(reply) == 1 else reply
    if is_chat(chat) and ends_with_input(input, chat):
        raise RuntimeError("the agent returned the messages that it was given, with no answer")
    role, holder = opened(reply)
    has_no_content = hasattr(holder, "content") or (
        isinstance(holder, dict) and "content" in holder
    )
    if role == "assistant" and (has_no_content or _has_answer([reply])):
        return _conversation([reply], None, spent)
    return None


def is_one_reply(reply: Any) -> bool:
    """Tell whether a result is a model's last reply, which does not show the calls before it."""
    is_ours = hasattr(reply, "check_finished")
    return is_ours or reply_in(reply) is not None or role_of(reply) == "assistant"


def _ending(message: Any) -> Any:
    """Return why a model stopped, where a message says so."""
    holder = opened(message)[1]
    about = part(holder, "response_metadata") or holder
    if part(about, "status") == "incomplete":
        return part(part(about, "incomplete_details"), "reason") or "incomplete"
    return part(about, "finish_reason", "stop_reason", "stopReason", "done_reason")


def _has_answer(messages: Any) -> bool:
    """Tell a conversation with the assistant in it from data that only has a `role`."""
    holders = (opened(message) for message in messages) if is_chat(messages) else ()
    return any(
        role == "assistant"
        and part(holder, "content", "parts", "tool_calls", "function_call", "refusal", "item")
        is not None
        for role, holder in holders
    )


def _state(state: dict[str, Any], messages: Any, input: Any, spent: Spent) -> AgentResult:
    """Read a graph's state. What it says of itself wins over what its messages show."""
    result = _conversation(messages, input, spent)
    _refuse_paused(part(opened(messages[-1])[1], "tool_calls"))
    if (output := part(state, *_ANSWER_KEYS)) is not None:
        result.output = output
        result.tool_calls = result.tool_calls and without_answer(result.tool_calls, output)
    for name in ("tool_calls", "context", "retrieved_ids", "cost"):
        if state.get(name) is not None:
            setattr(result, name, state[name])
    return result


def _conversation(messages: Any, input: Any, spent: Spent) -> AgentResult:
    """Read a list of messages. Those up to the input's last one are history, not this answer."""
    doubtful, new = split(input, messages[:-1])
    new.append(messages[-1])
    _add_spending(doubtful, perhaps := Spent())
    spent += [(provider, model, None, None) for provider, model, *_ in perhaps]
    _add_spending(new, spent)
    chat = read_chat(new)
    calls = _calls(chat, doubtful)
    if last := next((m for m in reversed(new) if role_of(m) == "assistant"), None):
        check_answer(_ending(last), chat.answer or None, chat.has_content)
    turns = read_chat(messages).turns if len(messages) > 1 else None
    return AgentResult(chat.answer, calls, messages=turns)


def _calls(chat: Chat, doubtful: list[Any]) -> list[dict[str, Any]] | None:
    """Return the calls of this answer, or `None` if the messages cannot tell."""
    _refuse_paused(chat.is_paused)
    is_known = not chat.lacks_calls and not read_chat(doubtful, skips_unknown=True).calls
    return chat.calls if is_known else None


def _add_spending(messages: list[Any], spent: Spent) -> None:
    """Add the calls that LangChain's and pydantic-ai's messages tell of."""
    for message, (_, holder) in zip(messages, map(opened, messages), strict=True):
        if usage := part(holder, "usage_metadata"):
            about = part(holder, "response_metadata")
            provider, model = part(about, "model_provider"), part(about, "model_name", "model")
            spent.append((provider, model, _used(usage, about, [message]), None))
        elif part(holder, "kind") == "response":
            usage, about = part(holder, "usage"), part(holder, "provider_details")
            provider, model = part(holder, "provider_name"), part(holder, "model_name")
            spent.append((provider, model, _used(usage, about, [message]), part(usage, "cost")))


def _used(usage: Any, about: Any, messages: Any) -> Tokens | None:
    return with_fees(read_tokens(usage, about), read_chat(messages, skips_unknown=True).hosted)


def _response(response: Reply, given: Any, input: Any, spent: Spent) -> AgentResult:
    tokens = _used(response.usage, given, response.messages)
    spent.append((response.provider, response.model, tokens, None))
    doubtful, earlier = split(input, response.earlier)
    # The library reports only what its last call used.
    spent += [(response.provider, response.model, None, None)] * sum(
        role_of(message) == "assistant" for message in earlier
    )
    chat = read_chat([*earlier, *response.messages])
    calls = _calls(chat, doubtful)
    check_answer(response.ending, chat.answer or None, chat.has_content)
    return AgentResult(chat.answer if response.parsed is None else response.parsed, calls)


def _responses(before: Any, last: Reply, given: Any, input: Any, spent: Spent) -> AgentResult:
    """Read what a loop has collected: whole responses, and any messages between them."""
    messages = []
    for one in before:
        if response := reply_in(one):
            spent.append(
                (
                    response.provider,
                    response.model,
                    _used(response.usage, one, response.messages),
                    None,
                )
            )
        messages += response.messages if response else [one]
    result = _response(last, given, input, spent)
    doubtful, new = split(input, messages)
    result.tool_calls = _calls(read_chat([*new, *last.messages]), doubtful)
    result.messages = read_chat([*messages, *last.messages]).turns
    return result


def _pydantic_ai(reply: Any, spent: Spent) -> AgentResult:
    _refuse_paused(type(reply.output).__name__ == "DeferredToolRequests")
    new, history = reply.new_messages(), reply.all_messages()
    asked = [
        n for n, one in enumerate(history) if "user-prompt" in (p.part_kind for p in one.parts)
    ]
    if asked and asked[-1] < len(history) - len(new):  # It was resumed, as after an approval.
        new = history[asked[-1] :]
    _add_spending(new, spent)
    calls = without_answer(read_chat(new).calls, reply.output)
    endings = [_ending(message) for message in new if message.kind == "response"]
    check_answer(endings[-1] if endings else None, reply.output, has_more=True)
    instructions = part(history[0], "instructions")
    turns = [{"role": "system", "content": instructions}] if instructions else []
    return AgentResult(reply.output, calls, messages=turns + read_chat(history).turns)


def _openai_agents(reply: Any, spent: Spent) -> AgentResult:
    _refuse_paused(getattr(reply, "interruptions", None))
    if not getattr(reply, "is_complete", True):
        raise RuntimeError("the agent returned a stream; read it to its end first")
    # The result does not say which model answered, so it is known only if all agents share one.
    models = (item.agent.model for item in reply.new_items)
    names = {model if isinstance(model, str) else part(model, "model") for model in models}
    name = names.pop() if len(names) == 1 else None
    own = [(one.usage.input_tokens, one.usage.output_tokens) for one in reply.raw_responses]
    for response in reply.raw_responses:
        spent.append(("openai", name, _used(response.usage, None, response.output), None))
    total = part(part(reply, "context_wrapper"), "usage")  # also of agents that it used as tools
    for used in part(total, "request_usage_entries") or ():
        if (counts := (used.input_tokens, used.output_tokens)) in own:
            own.remove(counts)
        else:
            spent.append(("openai", None, read_tokens(used), None))
    # A call that needed approval is there as a call too.
    items = [_item(item) for item in reply.new_items if item.type != "tool_approval_item"]
    check_answer(items and _ending(items[-1]), reply.final_output, has_more=True)
    turns = read_chat(reply.to_input_list()).turns
    instructions = (item.agent.instructions for item in reply.new_items)
    prompts = dict.fromkeys(text for text in instructions if type(text) is str)
    turns[:0] = [{"role": "system", "content": prompt} for prompt in prompts]
    return AgentResult(reply.final_output, read_chat(items).calls, messages=turns)


def _item(item: Any) -> Any:
    """The model is sent the `str()` of what a tool returned, which is no longer data."""
    has_data = isinstance(item.raw_item, dict) and isinstance(part(item, "output"), list | dict)
    return item.raw_item | {"output": item.output} if has_data else item.raw_item


def _refuse_paused(interruptions: Any) -> None:
    if interruptions:
        raise RuntimeError("the agent paused before a tool call; resume it, and return the result")
