"""What Google's Agent Development Kit adds to the GenAI conventions."""

from tallymark.core.values import part
from tallymark.tracing.attributes import Attributes, Facts, data

_START = "gcp.vertex.agent."
MARKS = (f"{_START}llm_request", f"{_START}tool_call_args")


def read(attributes: Attributes) -> Facts:
    """Read a call to a model or a tool. What is not to be captured is an empty object."""
    if attributes.get("gen_ai.tool.name") == "(merged tools)":  # Each has its own span too.
        return Facts(kind="other")
    if (arguments := attributes.get(f"{_START}tool_call_args")) is not None:
        return Facts(kind="tool", input=arguments, output=attributes.get(f"{_START}tool_response"))
    request, response = (data(attributes.get(f"{_START}llm_{n}")) for n in ("request", "response"))
    content = response if isinstance(response, str) else part(response, "content")
    return Facts(input=request or None, replies=content and [content])
