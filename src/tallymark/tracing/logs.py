"""Log records that hold a model's messages, as steps that add to their spans."""

from hashlib import blake2b
from typing import Any

from tallymark.core.values import as_text, encode
from tallymark.messages.traces.step import Step
from tallymark.tracing.attributes import Attributes
from tallymark.tracing.conventions import read_span


def event_name(name: Any, attributes: Attributes) -> str | None:
    """Return the name of a record's event, if it is about a model. Other logs are not stored."""
    name = as_text(name or attributes.get("event.name"))
    return name if name.startswith("gen_ai.") else None


def read_log(step: Step, nanoseconds: int, place: int, attributes: Attributes, body: Any) -> Step:
    """Fill in a step that has a record's name, its time, and the id of its span as its own.

    Its id is made of its time, its `place` among those that came with it, and its content. So ids
    sort as the records were made, and a batch that is sent again adds nothing.
    """
    event = {"name": step.name, "attributes": attributes} | ({} if body is None else {"body": body})
    digest = blake2b(encode([step.id, event]), digest_size=8).hexdigest()
    step.parent_id, step.id = step.id, f"log-{nanoseconds:020}-{place:06}-{digest}"
    step.is_log = True
    return read_span(step, {}, [event])
