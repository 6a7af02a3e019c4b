"""What of a span's content is stored, in its trace and in the result of its case."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.hiding import REDACTED, with_remarks_changed
from tallymark.core.records import CaseResult
from tallymark.core.secrets import HIDDEN, is_secret, is_secret_name, scrubber
from tallymark.core.values import encodable, encode, map_texts
from tallymark.messages.traces.step import Step
from tallymark.tracing.attributes import decoded

Redact = Callable[[str], str]

_CHATS = ("messages", "reply", "tools")
_NAMES = ("subject", "priced_as", "source", "call_id")
"""Replay and pricing go by these, so they lose their secrets but do not go through `redact`."""
_FACTS = (
    *("trace_id", "id", "parent_id", "start", "end", "kind", "run_id", "experiment", "fired"),
    *("input_tokens", "output_tokens", "usage", "cost", "ending", "asks_for_tools"),
    *("is_known", "is_log"),
)
_CONTENT = [n for n in Step.__struct_fields__ if n not in (*_CHATS, *_NAMES, *_FACTS, "events")]
_STRUCTURE = frozenset({"role", "type", "id", "tool_call_id"})
_NOT_SHOWN = "(not stored, as redact raised)"


class Privacy(Struct, frozen=True):
    """Whether to keep content, and a function that each of its texts goes through."""

    content: bool = True
    redact: Redact | None = None

    def __post_init__(self) -> None:
        if self.redact is not None and not callable(self.redact):
            raise UsageError(f"redact is a function from text to text, not {self.redact!r}.")

    def cleaner(self) -> Callable[[Step], Step]:
        """Return the function that makes a step fit to store. It always hides secrets."""
        scrub, redact = scrubber(), self.redact

        change = partial(_inside, lambda text: scrub(redact(text) if redact else text))

        def clean(step: Step) -> Step:
            if not self.content:
                return _with_names_changed(_without_content(step), step, change, scrub)
            if hidden := _credentials_in(step.attributes, scrub):
                step = replace(step, attributes=step.attributes | hidden)
            if step.events:
                step = replace(step, events=[_without_credentials(e, scrub) for e in step.events])
            if redact is None and scrub(text := encode(step).decode()) == text:
                return step
            content = {name: _texts(getattr(step, name), change) for name in _CONTENT}
            content |= {name: _texts(getattr(step, name), change, _STRUCTURE) for name in _CHATS}
            events = [{key: _texts(one[key], change) for key in one} for one in step.events]
            return _with_names_changed(replace(step, **content, events=events), step, change, scrub)

        return clean

    def of_results(self, results: Iterable[CaseResult]) -> Iterator[CaseResult]:
        """Yield scored results, with the same content hidden as in their traces."""
        scrub, redact = scrubber(), partial(_inside, self._redact_or_withhold)

        def traced(value: Any) -> Any:
            return _texts(value, lambda text: scrub(redact(text))) if self.content else None

        def reported(value: Any) -> Any:
            return map_texts(value, redact)

        for result in results:
            if self.redact is None and "trace_id" not in result.measured:
                yield result
                continue
            before = {**result.measured, "output": result.output}
            parts = dict(before)
            _change_report(parts, traced if "trace_id" in parts else reported)
            if self.redact is not None:
                parts |= {n: reported(parts[n]) for n in ("output", "retrieved_ids") if n in parts}
                if "messages" in parts:
                    parts["messages"] = _texts(parts["messages"], redact, _STRUCTURE)
                result = with_remarks_changed(result, lambda v: map_texts(v, redact, keys=False))
            changed = [REDACTED + name for name in before if parts.get(name) != before[name]]
            output, hidden = parts.pop("output"), sorted({*result.hidden, *changed})
            yield replace(result, output=output, measured=parts, hidden=hidden)

    def allows(self, text: str) -> bool:
        """Tell whether `redact` leaves a text as it is."""
        return _inside(self._redact_or_withhold, text) == text

    def _redact_or_withhold(self, text: str) -> str:
        try:
            return text if self.redact is None else str(self.redact(text))
        except Exception:
            return _NOT_SHOWN


def _change_report(measured: dict[str, Any], change: Callable[[Any], Any]) -> None:
    """Change what tools and retrievers took and gave. What is changed to `None` is left out."""

    def changed(call: Any) -> Any:
        if not isinstance(call, dict):
            return call
        content = {key: change(call[key]) for key in call if key not in ("name", "with_previous")}
        if "error" in content and content["error"] is None:
            content["error"] = "error"
        return {key: value for key, value in (call | content).items() if value is not None}

    if isinstance(calls := measured.get("tool_calls"), list):
        measured["tool_calls"] = list(map(changed, calls))
    if (context := change(measured.pop("context", None))) is not None:
        measured["context"] = context


def _inside(change: Redact, text: str) -> str:
    """Change a text that may be JSON or a repr, whose escapes would hide a name from `redact`."""
    if text.startswith(("{", "[", '"')) and (inner := decoded(text)) is not text:
        changed = _texts(inner, partial(_inside, change))
        return change(text if changed == inner else encode(changed).decode())
    if "\\" in text and (new := change(said := _unescaped(text))) != said:
        return new
    return change(text)


def _with_names_changed(step: Step, given: Step, change: Redact, scrub: Redact) -> Step:
    """A span that names no agent or tool goes by its own name, which may be any text."""
    names = {name: _texts(getattr(step, name), scrub) for name in _NAMES}
    if given.subject == given.name:
        names["subject"] = change(given.name)
    is_by_subject = step.name == step.subject
    return replace(step, name=names["subject"] if is_by_subject else step.name, **names)


def _unescaped(text: str) -> str:
    text = re.sub(r"\\+u([\da-fA-F]{4})", lambda found: chr(int(found[1], 16)), text)
    return encodable(re.sub(r"\\+[nrt]", " ", text))


def _credentials_in(attributes: dict[str, Any], scrub: Redact) -> dict[str, str]:
    """Return what to store for each attribute whose name shows that it may hold a secret."""
    hidden = dict.fromkeys(filter(_is_credential, attributes), HIDDEN)
    if query := attributes.get("url.query"):
        hidden["url.query"] = scrub(f"?{query}")[1:]
    return hidden


def _without_credentials(event: dict[str, Any], scrub: Redact) -> dict[str, Any]:
    given = event["attributes"]
    return event | {"attributes": given | _credentials_in(given, scrub)}


@lru_cache(maxsize=4096)
def _is_credential(attribute: str) -> bool:
    name = attribute.rpartition(".")[2]
    return "cookie" in name or is_secret_name(name)


def _without_content(step: Step) -> Step:
    kept = {name: getattr(step, name) for name in (*_FACTS, *_NAMES)}
    unread = ["something that is not stored"] if step.unread else []
    return Step(**kept, name=step.subject or step.kind, error=step.error and "error", unread=unread)


def _texts(value: Any, change: Redact, kept: frozenset[str] | None = None) -> Any:
    """Change each text. With `kept`, all keys stay, and so do the texts under the `kept` keys."""
    if isinstance(value, list | tuple):
        return [_texts(item, change, kept) for item in value]
    if not isinstance(value, dict):
        return change(value) if isinstance(value, str) else value
    if kept is not None:
        return {
            k: v if k in kept and isinstance(v, str) else _texts(v, change, kept)
            for k, v in value.items()
        }
    return {
        change(key): HIDDEN if is_secret(key, item) else _texts(item, change)
        for key, item in value.items()
    }
