"""The names that a case's fields go by, here and in other tools' files."""

import re
from functools import lru_cache

# A case's own fields, each with the other names that a column may have. Where a file has
# several of them, the earliest group wins; two of one group are ambiguous.
ALIASES: dict[str, tuple[tuple[str, ...], ...]] = {
    "input": (
        ("input",),
        ("inputs", "question", "prompt", "query", "user_input", "instruction", "problem"),
        ("messages",),
    ),
    "expected": (
        ("expected", "expected_output"),
        (
            "expected_answer",
            "expected_response",
            "expected_result",
            "target",
            "reference",
            "reference_answer",
            "ideal",
            "ground_truth",
            "correct_answer",
        ),
        ("answer",),
    ),
    "output": (("output", "actual_output"), ("response", "actual", "prediction"), ("answer",)),
    "id": (("id",), ("case_id", "test_id")),
    "tags": (("tags",), ("tag",)),
}

_SAME_MEANING = (
    ("context", "contexts", "retrieval_context", "retrieved_contexts"),
    ("conversation", "turns"),
    ("tool_calls", "actual_tool_calls", "tools_called", "actual_trajectory"),
    ("expected_tool_calls", "expected_tools", "reference_tool_calls", "expected_trajectory"),
)
_SYNONYMS = {name: group for group in _SAME_MEANING for name in group}

OWN_FIELD = {
    name: field for field, groups in reversed(ALIASES.items()) for names in groups for name in names
}
# As a scorer's parameter, "answer" could mean the output or the expected value.
PARAMETER_FIELD = {name: f for name, f in OWN_FIELD.items() if name not in ("answer", "messages")}

TOOL_CALLS = _SYNONYMS["tool_calls"]
# What a dataset may say about a recorded output, which is not true of a live agent's.
RECORDED = frozenset(
    {"latency_ms", "cost", "cost_known", "tokens_used", "retrieved_ids", "actual_steps"}
    | {*TOOL_CALLS}
)
# What a live agent's result can add to a case.
MEASURED = RECORDED | {"trace_id", "messages", *_SYNONYMS["context"], *_SYNONYMS["turns"]}


CONTEXT_TOOLS = "context_tools"
"""The field that names the tools whose results are the context."""

ANY_FIELD = "*"
"""Among the fields that a scorer reads, stands for all of them."""


def is_expectation(name: str) -> bool:
    """Tell whether a field says what a right answer is, so that editing it edits the case."""
    return field_name(name).startswith(("expected", "reference", "forbidden_", "relevant_", "goal"))


@lru_cache(maxsize=4096)
def field_name(heading: str) -> str:
    """Reduce "Expected Output", "expected-output" and "expectedOutput" to one name."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading.replace("\ufeff", ""))
    return re.sub(r"[\s_-]+", "_", words.strip()).lower()


@lru_cache(maxsize=4096)
def spellings(name: str) -> tuple[str, ...]:
    """Return the keys under which the field `name`, or `this|that`, may be found, best first."""
    if "|" in name:
        return tuple(key for choice in name.split("|") for key in spellings(choice))
    normal = field_name(name)
    return tuple(dict.fromkeys((name, normal, *_SYNONYMS.get(normal, ()))))


def can_be_measured(name: str) -> bool:
    """Tell whether a live agent's result may supply a field."""
    return not MEASURED.isdisjoint(spellings(name))


def spelt_out(name: str) -> str:
    """Name a field, or a choice of them, in a sentence."""
    return " or ".join(map(repr, name.split("|")))
