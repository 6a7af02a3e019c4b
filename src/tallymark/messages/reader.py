"""The one reader of messages. It takes any of the forms, and names what it does not know."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from tallymark.core.values import as_text, part, quoted
from tallymark.messages import parts
from tallymark.messages.forms import FORMS
from tallymark.messages.parts import Call, NewTurn, Part, Reader, Reply, Result, Text, Unknown

ROLES = ("user", "assistant", "system", "developer", "tool")

_OTHER_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_TYPES = {name: reader for form in FORMS for name, reader in form.types.items()}
_PREFIXES = [(name[:-1], reader) for name, reader in _TYPES.items() if name.endswith("*")]
_KEYS = {name: reader for form in FORMS for name, reader in form.keys.items()}
_FIELDS = {name: reader for form in FORMS for name, reader in form.fields.items()}
_PLACES = {name: place for place, name in enumerate(_FIELDS)}
_MESSAGES = [form.message for form in FORMS if form.message]
_REPLIES = [form.reply for form in FORMS if form.reply]
_ABOUT = frozenset({"role", "type", "id", "name", "finish_reason", "tool_call_id", "status"})


class Turn(Struct):
    """What one side said and did at once."""

    role: str
    parts: list[Part]
    is_item: bool = False
    """Whether it is only a piece of a reply, as each of the Responses API's calls is."""

    @property
    def text(self) -> str | None:
        """All of its text. A model's text is cut into parts anywhere, and a person's is not."""
        texts = [one.text for one in self.parts if type(one) is Text]
        return ("" if self.role == "assistant" else "\n").join(texts) if texts else None


def opened(message: Any) -> tuple[str | None, Any]:
    """Return who a message is from, or `None` if it is not one; and the object with its fields."""
    role, holder = part(message, "role"), message
    if not isinstance(role, str) or part(message, "type") == "additional_tools":
        found = next(filter(None, (read(message) for read in _MESSAGES)), None)
        if found is None:
            return None, message
        role, holder = found
    return role if type(role) is str and role in ROLES else _role(role), holder


def reply_in(value: Any) -> Reply | None:
    """Return a provider's whole response, if the value is one."""
    return next(filter(None, (read(value) for read in _REPLIES)), None)


def turns_in(messages: Iterable[Any]) -> Iterator[Turn]:
    """Yield the turns of some messages. What no form knows is among their parts, as `Unknown`."""
    for message in messages:
        role, holder = opened(message)
        if role not in ROLES:
            what = f"the role {quoted(role, 40)}" if role else parts.unknown(message).what
            yield Turn("assistant", [Unknown(what.replace("a part", "a message"))])
            continue
        assert role is not None
        fields = holder if type(holder) is dict else _as_dict(holder, _FIELDS)
        found = _parts_of(fields)
        if role == "tool":  # Its content is data, and may be anything.
            found = [one for one in found if type(one) is Result] or list(parts.result(holder))
        elif not fields.keys() <= _KNOWN:
            found += _unknown_fields(fields, role, found)
        if any(type(one) is NewTurn for one in found):
            yield from _split(role, found)
        else:
            yield Turn(role, found, holder is not message and "item" in fields)


def parts_in(content: Any) -> list[Part]:
    """Read a text, a part or a list of parts."""
    if isinstance(content, str):
        return [Text(content)]
    if isinstance(content, list | tuple):
        return [one for piece in content for one in _part(piece)]
    if isinstance(content, dict) and content.keys() - {"role"} == {"parts"}:
        if isinstance(listed := content["parts"], list) and not any(type(p) is str for p in listed):
            return parts_in(listed)
    found = list(_part(content))
    is_a_part = part(content, "type") == "text" or any(type(one) is Call for one in found)
    return found if is_a_part else [Text(as_text(content))]  # a structured answer


_KNOWN = _ABOUT | _FIELDS.keys()


def _role(role: str) -> str:
    return _OTHER_ROLES.get(role.lower(), role.lower())


def _as_dict(value: Any, names: Iterable[str]) -> dict[str, Any]:
    """Return an object's attributes, with any of these `names` that it has as properties."""
    if isinstance(value, dict):
        return value
    own = getattr(value, "__dict__", {}) | (getattr(value, "__pydantic_extra__", None) or {})
    return {name: getattr(value, name) for name in names if hasattr(value, name)} | own


def _reader_of(kind: str) -> Reader | None:
    return _TYPES.get(kind) or next((r for start, r in _PREFIXES if kind.startswith(start)), None)


def _part(piece: Any) -> Iterable[Part]:
    if isinstance(piece, str):
        return (Text(piece),)
    if isinstance(kind := part(piece, "type", "part_kind"), str):
        reader = _reader_of(kind)
        return reader(piece) if reader else (parts.unknown(piece),)
    fields = {key: value for key, value in _as_dict(piece, ()).items() if value is not None}
    if fields.get("thought") is True:
        fields.pop("text", None)
    found = [one for key, value in fields.items() if key in _KEYS for one in _KEYS[key](value)]
    others = {key: value for key, value in fields.items() if key not in _KEYS}
    if (others and not found) or parts.suspects(others):
        return [*found, parts.unknown(others)]
    is_a_value = not isinstance(piece, dict) and not hasattr(piece, "__dict__")
    return [parts.unknown(piece)] if is_a_value else found


def _parts_of(fields: dict[str, Any]) -> list[Part]:
    """Read each field that can hold parts. What two of them both hold is there once."""
    names = [name for name in fields if name in _FIELDS and fields[name] is not None]
    found: list[Part] = []
    for name in sorted(names, key=_PLACES.__getitem__) if len(names) > 1 else names:
        reader = _FIELDS[name]
        new = list(reader(fields[name])) if reader else parts_in(fields[name])
        found = _merged(found, new) if found and new else found or new
    return found


def _merged(old: list[Part], new: list[Part]) -> list[Part]:
    said = ["".join("".join(p.text for p in s if type(p) is Text).split()) for s in (old, new)]
    if said[0] == said[1] and said[0]:  # The later field has the text in its parts' order.
        old = [one for one in old if type(one) is not Text]
    unmatched = [one for one in old if isinstance(one, Call | Result)]
    for one in new:
        twins = (n for n, other in enumerate(unmatched) if _is_same(one, other))
        if (twin := next(twins, None)) is None:
            old.append(one)
        else:
            del unmatched[twin]
    return old


def _is_same(one: Part, other: Call | Result) -> bool:
    if not isinstance(one, Call | Result) or type(one) is not type(other):
        return False
    has_same_name = one.name == other.name or not (one.name and other.name)
    return has_same_name and (one.id == other.id or not (one.id and other.id))


def _unknown_fields(fields: dict[str, Any], role: str, found: list[Part]) -> list[Part]:
    """A message may have any notes. But none may stand for its content, or look like calls."""
    others = {key: value for key, value in fields.items() if key not in _KNOWN and value}
    if others and not found and fields.keys().isdisjoint(_FIELDS):
        return [Unknown(f"a message with the key {quoted(next(iter(others)), 40)}")]
    return parts.suspects(others) if role == "assistant" else []


def _split(role: str, found: list[Part]) -> Iterator[Turn]:
    turns = [Turn(role, [])]
    for one in found:
        if type(one) is NewTurn:
            turns.append(Turn(one.role or role, []))
        else:
            turns[-1].parts.append(one)
    return (turn for turn in turns if turn.parts)
