"""The tool calls of a trace: what models asked for, joined with the spans of the tools that ran."""

from itertools import chain, takewhile, zip_longest
from typing import Any

from tallymark.messages.calls import ANSWERING_TOOL, asked_together, read_call
from tallymark.messages.traces.step import OWN_SOURCE, Step

Call = dict[str, Any]


def calls_in(steps: list[Step]) -> list[Call] | None:
    """Return the calls in order, or `None` if the steps do not show whether there were any."""
    calls, ran = _joined(steps)
    line = [step for step in steps if step.kind in ("model", "tool")]
    for step, following in zip_longest(line, line[1:]):
        if step.kind == "model" and step.reply is None and step.error is None:
            if step.asks_for_tools and (following is None or following.kind != "tool"):
                return None
            if step.asks_for_tools is None and not ran:
                return None
    replies = [step for step in steps if step.kind == "model" and step.reply]
    could_call = any(step.tools or "tool_calls" in (step.reply or ()) for step in replies)
    return calls if calls or could_call else None


def arguments_by_span(steps: list[Step]) -> dict[str, Any]:
    """Return the arguments of each tool that ran, by the id of its span."""
    return {id: call.get("arguments") for id, call in _joined(steps)[1].items()}


def _joined(steps: list[Step]) -> tuple[list[Call], dict[str, Call]]:
    calls: list[Call] = []
    by_span, unfinished, waiting = {}, dict[Any, Call](), _Asked()
    replies = 0
    for step in steps:
        if step.kind == "tool" and step.subject != ANSWERING_TOOL:
            paused = unfinished.pop(key := (step.call_id or replies, step.subject), None)
            if (call := (was_asked := waiting.take(step)) or paused) is None:
                calls.append(call := {"name": step.subject})
            _add_span(call, step)
            by_span[step.id] = call
            if (step.call_id or was_asked) and step.output is None and step.error is None:
                unfinished[key] = call  # It may wait for approval.
        elif step.kind == "model":
            waiting.note_results(step)
            replies += 1
            asked = []
            for given in (step.reply or {}).get("tool_calls", ()):
                if request := waiting.take_request(given.get("tool_call_id")):
                    request |= _asked(given)
                elif (call := _asked(given))["name"] != ANSWERING_TOOL:
                    asked.append((given.get("id"), call))
            calls += asked_together([call for _, call in asked])
            waiting.add(asked)
    return calls, by_span


def _asked(given: Call) -> Call:
    return read_call(given) | ({"output": given["output"]} if "output" in given else {})


class _Asked:
    """The calls that models have asked for, and that have no span so far."""

    def __init__(self) -> None:
        self._by_id: dict[Any, Call] = {}
        self._by_name: dict[Any, list[dict[int, Call]]] = {}
        """For each tool, the calls of each reply."""
        self._replies: dict[int, dict[int, Call]] = {}
        """For each call that is still waiting, which of those it is in."""

    def add(self, asked: list[tuple[Any, Call]]) -> None:
        groups: dict[str, dict[int, Call]] = {}
        for call_id, call in asked:
            self._by_id[call_id] = call
            group = self._replies[id(call)] = groups.setdefault(call["name"], {})
            group[id(call)] = call
        for name, group in groups.items():
            self._by_name.setdefault(name, []).append(group)

    def take(self, tool: Step) -> Call | None:
        """Return the call that a tool's span is of: by its id, its arguments, or its name alone."""
        return self._take(tool.call_id, tool.subject, tool.input)

    def take_request(self, approval_request_id: str | None) -> Call | None:
        """Return the call that asked for approval of another."""
        return self._take(approval_request_id, None, None) if approval_request_id else None

    def _take(self, call_id: Any, name: Any, input: Any) -> Call | None:
        call = self._by_id.get(call_id)
        if call is None or name not in (None, call["name"]) or id(call) not in self._replies:
            groups = self._by_name.get(name, [])
            while groups and not groups[-1]:
                groups.pop()
            group = groups[-1].values() if groups else ()
            alike = (one for one in group if _is_given(input, one.get("arguments")))
            call = next(chain(alike, group), None)
        if call is not None:
            del self._replies.pop(id(call))[id(call)]
        return call

    def note_results(self, model: Step) -> None:
        """A tool with no span has its result among what the next model was sent."""
        if not self._replies:
            return
        results = list(takewhile(lambda one: one["role"] != "assistant", reversed(model.messages)))
        for message in reversed(results):
            call = self._take(message.get("tool_call_id"), None, None)
            if call is not None and message.get("content") is not None:
                call["output"] = message["content"]
                call |= {"error": message["content"] or "error"} if "is_error" in message else {}


def _is_given(input: Any, arguments: Any) -> bool:
    values = list(arguments.values()) if isinstance(arguments, dict) else None
    return input == arguments or values in (input, [input])


def _add_span(call: Call, tool: Step) -> None:
    """Frameworks trace a tool's input without its names, or with more than the model gave."""
    asked, given = call.get("arguments"), tool.input
    if asked and isinstance(asked, dict) and tool.source != OWN_SOURCE:
        is_by_name = isinstance(given, dict) and list(asked.values()) != [given]
        given = {name: given.get(name, asked[name]) for name in asked} if is_by_name else None
    known = {"arguments": given, "output": tool.output, "error": tool.error}
    call |= {key: value for key, value in known.items() if value is not None}
