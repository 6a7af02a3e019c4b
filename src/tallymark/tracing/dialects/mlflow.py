"""MLflow's attributes, each of which is JSON."""

from typing import Any

from tallymark.core.values import part
from tallymark.messages.traces.step import Kind
from tallymark.tracing.attributes import Attributes, Facts, counted, decoded, first

MARKS = ("mlflow.spanType", "mlflow.spanInputs")

_KINDS: dict[str, Kind] = {
    "LLM": "model",
    "CHAT_MODEL": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "RETRIEVER": "retriever",
    "GUARDRAIL": "guardrail",
}
_COUNTS = ("input", "output", "total", "cache_read_input", "cache_creation_input")


def read(attributes: Attributes) -> Facts:
    """Read a span."""

    def get(*names: str) -> Any:
        return decoded(first(attributes, *names))

    kind, given = _KINDS.get(str(get("mlflow.spanType"))), get("mlflow.spanInputs")
    is_a_function = "mlflow.spanFunctionName" in attributes and isinstance(given, dict)
    if is_a_function and len(given) == 1 and kind not in ("tool", "model"):
        [given] = given.values()
    usage = get("mlflow.chat.tokenUsage")
    used, written, *others = (part(usage, f"{name}_tokens") for name in _COUNTS)
    for_an_hour = part(usage, "cache_creation_input_tokens_above_1hr")
    return Facts(
        kind=kind,
        input=given,
        output=get("mlflow.spanOutputs"),
        provider=get("mlflow.llm.provider"),
        model=get("mlflow.llm.model"),
        tools=get("mlflow.chat.tools"),
        tokens=counted(used, written, *others, ephemeral_1h_input_tokens=for_an_hour),
        cost=part(get("mlflow.llm.cost"), "total_cost"),
        session_id=get("session.id", "mlflow.trace.session"),
        user_id=get("user.id", "mlflow.trace.user"),
    )
