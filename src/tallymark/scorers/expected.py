"""How scorers read outputs and expected values, as data and as text."""

import re
from typing import Any

from tallymark.core.records import ScorerResult
from tallymark.core.values import (
    as_text,
    composed,
    decode_unambiguous,
    is_blank,
    plain,
    too_deep,
)
from tallymark.messages.turns import new_answers
from tallymark.scorers.sample import Sample

NOT_JSON: Any = object()

NO_TEXT = ScorerResult.not_applicable("the expected value has no text")
"""The verdict of a text scorer on a case that expects `[]` or `{}`."""
_FENCED = r"(?s)\s*```(?:json)?\s*(.*)```\s*"
_KEY = r"""(?<=[{,])\s*(["'])[^"'\n]{1,200}\1\s*:"""
_GIVEN_TO_A_CHAIN = ("context", "source_documents", "chat_history", "intermediate_steps")
_BOOLEANS = {"true": True, "false": False}


def accepted(expected: Any, output: Any) -> list[Any]:
    """Return the right answers: a list means any of its items, unless the output is a list."""
    if expected and isinstance(expected, list) and not isinstance(output, list | tuple):
        return [option for option in expected if not is_blank(option)]
    return [expected]


def references(sample: Sample) -> list[str]:
    """Return the right answers as texts, leaving out those that have none."""
    texts = map(text_in, accepted(sample.expected, sample.output))
    return [text for text in texts if text.strip()]


def texts_in(value: Any) -> list[str]:
    """Return the texts that a scorer reads in a value.

    Of a structure, or of text that spells one in JSON, these are its values. Its keys are not
    part of the answer: `{"approved": false}` does not say "approved".
    """
    if type(value) is not str:
        return _leaves(plain(value, strict=True))
    if value.lstrip()[:1] not in ("{", "[", "`"):
        return [_without_keys(value)]
    import json

    fenced = re.fullmatch(_FENCED, value)
    try:
        data = json.loads(
            fenced[1] if fenced else value,
            object_pairs_hook=lambda pairs: [item for _, item in pairs],
            parse_float=str,
            parse_int=str,
        )
    except (ValueError, RecursionError):
        return [_without_keys(value)]
    return _leaves(data) if isinstance(data, list) and not too_deep(data) else [value]


def _without_keys(text: str) -> str:
    """Read the JSON that is inside prose, or a printed dict, without its keys and escapes."""
    if "{" not in text or not re.search(r"""\{\s*["']""", text):
        return text
    text = re.sub(r"\\u(?!d[89a-f])([\da-f]{4})", lambda code: chr(int(code[1], 16)), text)
    return re.sub(r"\\[nrt]", "\n", re.sub(_KEY, "", text))


def without_echo(sample: Sample) -> Any:
    """Return the output without the question and the documents, if it is a dict that has them.

    LangChain's chains return all that they were given beside their answer.
    """
    output, input = sample.output, sample.input
    if type(output) is not dict or len(output) < 2:
        return output
    asked = [input, *(input.values() if type(input) is dict else ())]
    own = {
        key: value
        for key, value in output.items()
        if not (key in ("input", "query", "question") and type(value) is str and value in asked)
    }
    has_answer = not {"output", "answer", "result"}.isdisjoint(own)
    return {k: v for k, v in own.items() if not (has_answer and k in _GIVEN_TO_A_CHAIN)}


def text_in(value: Any) -> str:
    """Return `texts_in` as one text, with a line for each."""
    return "\n".join(texts_in(value))


def all_said(sample: Sample) -> Any:
    """Return the output; or, if the agent said more on its way there, a list of all of it."""
    answers = new_answers(sample.history, sample.measured.get("messages"))
    earlier = [answer for answer in answers if answer != sample.output]
    return [*earlier, sample.output] if earlier else sample.output


def _leaves(data: Any) -> list[str]:
    if isinstance(data, dict | list):
        items = data.values() if isinstance(data, dict) else data
        return [text for item in items for text in _leaves(item)]
    return [] if data is None else texts_in(as_text(data))


def as_list(output: Any) -> list[Any] | None:
    """Return the output as a list, if it is one or is one written in JSON."""
    data = parsed(output) if isinstance(output, str) and output.lstrip()[:1] == "[" else output
    return list(data) if isinstance(data, list | tuple) else None


def parsed(value: Any) -> Any:
    """Return the data that a text spells, else `NOT_JSON`. Other values are data already."""
    if not isinstance(value, str):
        return value
    try:
        return decode_unambiguous(value)
    except (ValueError, RecursionError):
        return _BOOLEANS.get(value.strip().lower(), NOT_JSON) if len(value) < 20 else NOT_JSON


def same_data(a: Any, b: Any) -> bool:
    """Compare JSON data. Unlike in Python, `true` is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_data(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_data, a, b))
    if isinstance(a, str) and isinstance(b, str):
        return composed(a) == composed(b)
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
