"""Reads scorers, judges and pairs as they are written on the command line."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.references import load_object
from tallymark.core.run import PUBLISHED
from tallymark.scorers.registry import build, lookup

_TOKENS = r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | . """
_CONSTANTS = {"true": True, "false": False, "null": None}


def load_judge(given: str | None) -> Any:
    """Return the model of `--judge`, else of `TALLYMARK_JUDGE`, which may be `file.py:name`."""
    judge = given or os.environ.get("TALLYMARK_JUDGE", "")
    return load_object(judge) if ".py:" in judge else given


def load_scorers(specs: Iterable[str]) -> list[Any]:
    """Read lists such as `exact_match,length_between(max_len=80),checks.py:polite`."""
    scorers: list[Any] = []
    for spec in (part for text in specs for part in split_list(text)):
        call = re.fullmatch(r"(?s)((?:[^(]*|.*?\.py):[\w.]+|[\w.-]+)\s*\((.*)\)", spec)
        name = call[1] if call else spec
        is_code = ":" in name and not name.startswith(PUBLISHED)
        scorer: Any = load_object(name) if is_code else lookup(name) if call else name
        if call:
            args, kwargs = _arguments(spec, call[2])
            scorer = build(scorer, *args, **kwargs)
        scorers += scorer if isinstance(scorer, list | tuple) else [scorer]
    return scorers


def pairs(texts: Iterable[str], example: str) -> dict[str, str]:
    """Read the values of an option that is given as `NAME=VALUE`."""
    for text in texts:
        if not text.partition("=")[0] or "=" not in text:
            raise UsageError(f"Cannot read {text!r}; write it like {example}.")
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


def split_list(text: str) -> Iterator[str]:
    """Split at the commas that are outside brackets and quotes."""
    depth, part = 0, ""
    for token in re.findall(_TOKENS, text + ",", re.VERBOSE | re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token != "," or depth:
            part += token
        elif part.strip():
            yield part.strip()
            part = ""
    if depth:
        raise UsageError(f"The brackets or quotes in {text!r} do not match.")


def _arguments(spec: str, text: str) -> tuple[list[Any], dict[str, Any]]:
    def raw(token: re.Match[str]) -> str:
        # Strings are raw: a backslash in a pattern or a path means what it says.
        plain = len(token[0]) == 1 or token.string[: token.start()].endswith("r")
        return token[0] if plain else f"r{token[0]}"

    try:
        source = re.sub(_TOKENS, raw, text, flags=re.VERBOSE | re.DOTALL)
        call = ast.parse(f"f({source})", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            return _call_arguments(call)
    except UsageError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError):
        pass
    raise UsageError(
        f"Cannot read the arguments in {spec!r}. Write them as in Python, with text in quotes: "
        "length_between(min_len=10, max_len=500), regex_match('[0-9]+')."
    )


def _call_arguments(call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
    return list(map(_value, call.args)), {str(k.arg): _value(k.value) for k in call.keywords}


def _value(node: ast.expr | None) -> Any:
    """Read a literal, in which a bare word is text and a call makes a scorer."""
    match node:
        case ast.Name(id=word):
            return _CONSTANTS.get(word, word)
        case ast.Constant(value=str(text)) if re.fullmatch(r".+\.py:[\w.]+", text):
            return load_object(text)
        case ast.Call(func=ast.Name(id=name)):
            args, kwargs = _call_arguments(node)
            return build(lookup(name), *args, **kwargs)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return build(lookup("not"), _value(operand))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_value, items))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
    return ast.literal_eval(node or "")
