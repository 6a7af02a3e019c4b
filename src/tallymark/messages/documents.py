"""What was retrieved: a retriever's documents, or the results of a search tool."""

from typing import Any

from tallymark.core.values import as_text, is_blank, part
from tallymark.messages.calls import arguments_of
from tallymark.messages.chat import read_calls


def content_of(document: Any) -> Any:
    """Return the text of a retrieved document, or else the document."""
    document = part(document, "document", "kwargs") or document
    return part(document, "content", "page_content", "text") or document


def results_of(tools: Any, calls: Any) -> list[str] | None:
    """Return what some tools gave back, as chunks; or `None` if any of that is not known.

    `tools` is a list of names, or names with commas between them.
    """
    names = tools if isinstance(tools, list | tuple) else map(str.strip, str(tools).split(","))
    wanted, chunks = set(names), list[str]()
    if calls is None:
        return None
    for call in read_calls(calls, keeps_output=True):
        if call["name"] not in wanted or "error" in call:
            continue
        if (output := call.get("output")) is None:
            return None
        found = arguments_of(output) if as_text(output).startswith(("[", "{")) else output
        lists = [v for v in found.values() if type(v) is list] if type(found) is dict else []
        found = lists[0] if len(lists) == 1 == len(found) else found
        chunks += map(as_text, found if isinstance(found, list) else [output])
    return [chunk for chunk in chunks if not is_blank(chunk)]
