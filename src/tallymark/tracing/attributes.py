"""What a dialect finds in a span's attributes, and the means to get at their values."""

from contextlib import suppress
from typing import Any, TypedDict

from tallymark.core.usage import Tokens, read_tokens
from tallymark.core.values import decode, too_deep
from tallymark.messages.traces.step import Kind

Attributes = dict[str, Any]

_DEEPEST_KEY = 9


class Facts(TypedDict, total=False):
    """What a span says, still in its own forms. `None` is the same as leaving a key out."""

    kind: Kind | None
    name: Any
    """Of the agent or the tool."""
    input: Any
    output: Any
    error: Any
    provider: Any
    model: Any
    answering_model: Any
    messages: Any
    instructions: Any
    replies: Any
    """The messages that a model gave. With none, they are looked for in the `output`."""
    choices: Any
    """How many answers the model was asked for."""
    tools: Any
    ending: Any
    tokens: Tokens | None
    cost: Any
    call_id: Any
    documents: Any
    fired: Any
    session_id: Any
    user_id: Any
    unread: str | None


def first(attributes: Attributes, *names: str) -> Any:
    """Return the value of the first of these attributes that is there."""
    for name in names:
        if name in attributes and attributes[name] is not None:
            return attributes[name]
    return None


def data(value: Any) -> Any:
    """Decode text that is a JSON list or object."""
    return decoded(value) if type(value) is str and value.startswith(("{", "[")) else value


def decoded(value: Any) -> Any:
    """Decode text that is any JSON."""
    try:
        found = decode(value) if type(value) is str else value
    except (ValueError, RecursionError):
        return value
    is_shallow = (
        type(value) is not str or len(value) < 200 or value.count("{") + value.count("[") < 100
    )
    return found if is_shallow or not too_deep(found) else value


def listed(attributes: Attributes, *names: str) -> Any:
    """Return a list that is one attribute, or is spread over `name.0.key` and the like."""
    if (whole := first(attributes, *names)) is not None:
        return data(whole)
    for name in names:
        tree: Attributes = {}
        for key in [key for key in attributes if key.startswith(name)]:
            _, *path = key[len(name) :].split(".", _DEEPEST_KEY)
            node = tree
            for step in path[:-1]:
                if not isinstance(node.get(step), dict):
                    node[step] = {}
                node = node[step]
            node |= dict.fromkeys(path[-1:], attributes[key])
        if items := {key: tree[key] for key in tree if _is_index(key)}:
            return _with_lists(items)
    return None


def counted(
    used: Any, written: Any, total: Any = None, read: Any = None, stored: Any = None, **more: Any
) -> Tokens | None:
    """Return a span's tokens. `read` and `stored` are of the cache, and `more` is as in a usage."""
    is_plain = type(used) is type(written) is int and 0 < used < 2**50 and 0 <= written < 2**50
    if is_plain and not (read or stored or any(more.values())) and total in (None, used + written):
        return Tokens(used, written)
    with suppress(TypeError, ValueError, OverflowError):
        if max(float(count or 0) for count in (used, written, total, read, stored)) >= 2**50:
            return None
        # The conventions have the cached tokens among the input. Some spans plainly do not.
        cached, given = int(read or 0) + int(stored or 0), int(used or 0)
        if cached > given or int(total or 0) == given + int(written or 0) + cached:
            used, total = given + cached, None
    details = {"cached_tokens": read, "cache_write_tokens": stored}
    details |= {key: more.pop(key, None) for key in ("audio_tokens", "ephemeral_1h_input_tokens")}
    usage = {"prompt_tokens": used, "completion_tokens": written, "total_tokens": total}
    return read_tokens(usage | more | {"prompt_tokens_details": details})


def called_with(given: Any, *, is_tool: bool) -> Any:
    """Return a decorated function's input from its `args` and `kwargs`, as `@traced` gives it."""
    if not isinstance(given, dict) or given.keys() != {"args", "kwargs"}:
        return given
    args, kwargs = given["args"], given["kwargs"]
    if not (isinstance(args, list) and isinstance(kwargs, dict)) or (args and kwargs):
        return given
    values = args or list(kwargs.values())
    return values[0] if len(values) == 1 and (args or not is_tool) else args or kwargs


def _is_index(key: str) -> bool:
    return key.isdecimal() and len(key) < 9


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict) or not node:
        return node
    if all(map(_is_index, node)):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
