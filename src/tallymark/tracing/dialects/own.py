"""What our own spans add to the GenAI conventions."""

from typing import Any

from tallymark.tracing.attributes import Attributes, Facts, data

MARKS = ("tallymark.input", "tallymark.output")


def read(attributes: Attributes) -> Facts:
    """Each value is inside a list, so that text which looks like JSON stays text."""
    given, returned = (_unboxed(data(attributes.get(name))) for name in MARKS)
    return Facts(input=given, output=returned)


def _unboxed(box: Any) -> Any:
    return box[0] if isinstance(box, list) and box else None
