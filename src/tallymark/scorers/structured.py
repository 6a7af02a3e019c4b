"""Scorers for outputs that should be JSON."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.records import ScorerResult
from tallymark.core.settings import proportion
from tallymark.core.values import (
    RepeatedKeyError,
    as_text,
    decode_unambiguous,
    each_key_once,
    plain,
    quoted,
    shorten,
    too_deep,
)
from tallymark.scorers.base import Scorer
from tallymark.scorers.expected import NOT_JSON, accepted, parsed, same_data
from tallymark.scorers.patterns import matches
from tallymark.scorers.results import PASS, fail, reaches
from tallymark.scorers.sample import Sample

_SHOWN = 3


@dataclass(frozen=True)
class JSONValid(Scorer):
    """Passes if the output is JSON, or is data already.

    Args:
        name: Its name in results and in thresholds.
    """

    name: str = "json_valid"
    inline = True

    def check(self, sample: Sample) -> ScorerResult:
        data = _read(sample.output)
        return data if isinstance(data, ScorerResult) else PASS


@dataclass(frozen=True)
class JSONSchema(Scorer):
    """Passes if the output is JSON that fits a schema.

    Args:
        schema: A dict, the path of a file or a pydantic model; by default, the case's `schema`
            field.
        name: Its name in results and in thresholds.
    """

    schema: Mapping[str, Any] | bool | str | os.PathLike[str] | type | None = None
    name: str = "json_schema"

    def __post_init__(self) -> None:
        if self.schema is not None:
            object.__setattr__(self, "schema", _load_schema(self.schema))
            _validator(as_text(self.schema))

    @property
    def requires(self) -> tuple[str, ...]:
        return ("schema",) if self.schema is None else ()

    def precheck(self, sample: Sample) -> None:
        if self.schema is None:
            _validator(as_text(sample.get("schema")))

    def check(self, sample: Sample) -> ScorerResult:
        data = _read(sample.output)
        if isinstance(data, ScorerResult):
            return data
        schema = sample.get("schema") if self.schema is None else self.schema
        validator = _validator(as_text(schema))
        faults = [f"{e.json_path}: {shorten(e.message, 160)}" for e in validator.iter_errors(data)]
        return fail(_first(faults), {"faults": faults[:100]}) if faults else PASS

    def __tallymark_settings__(self) -> dict[str, Any]:
        return super().__tallymark_settings__() | {"settings": {"schema": as_text(self.schema)}}


@dataclass(frozen=True)
class JSONMatch(Scorer):
    """The share of fields, at any depth, in which the output equals the expected JSON.

    Args:
        threshold: The score, from 0 to 1, at which a case passes.
        ignore_extra: Whether the output may have fields that the expected value has not.
        name: Its name in results and in thresholds.
    """

    threshold: float = 1.0
    ignore_extra: bool = False
    name: str = "json_match"
    requires = ("expected",)
    inline = True

    def __post_init__(self) -> None:
        proportion("threshold", self.threshold)

    def precheck(self, sample: Sample) -> None:
        if parsed(sample.expected) is NOT_JSON:
            raise UsageError(f"the expected value {quoted(sample.expected)} is not JSON.")

    def check(self, sample: Sample) -> ScorerResult:
        self.precheck(sample)
        data = _read(sample.output)
        if isinstance(data, ScorerResult):
            return data
        options = accepted(sample.expected, data)
        results = (self._compare(data, o if parsed(o) is NOT_JSON else parsed(o)) for o in options)
        return max(results, key=lambda result: result.score or 0.0)

    def _compare(self, output: Any, expected: Any) -> ScorerResult:
        fields = list(self._fields("$", output, expected))
        faults = [fault for fault in fields if fault]
        if not faults:
            return PASS
        score = 1 - len(faults) / len(fields)
        passed = reaches(score, self.threshold)
        return ScorerResult(score, passed, _first(faults), details={"faults": faults[:100]})

    def _fields(self, path: str, output: Any, expected: Any) -> Iterator[str | None]:
        """Yield, for each field, what is wrong with it or `None`."""
        if not (expected and isinstance(expected, dict | list)):
            if output is _ABSENT:
                yield f"{path} is missing"
            elif same_data(output, expected):
                yield None
            else:
                yield f"{path} is {quoted(output)}, not {quoted(expected)}"
            return
        wanted = _children(path, expected)
        given = _children(path, output) if type(output) is type(expected) else {}
        for child, value in wanted.items():
            yield from self._fields(child, given.get(child, _ABSENT), value)
        if isinstance(expected, list) or not self.ignore_extra:
            yield from (f"{child} is not expected" for child in given if child not in wanted)


_ABSENT = object()


def _children(path: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {f"{path}.{key}": item for key, item in value.items()}
    return {f"{path}[{index}]": item for index, item in enumerate(value)}


def _first(faults: list[str]) -> str:
    more = f"; and {len(faults) - _SHOWN} more" if len(faults) > _SHOWN else ""
    return "; ".join(faults[:_SHOWN]) + more


def _read(output: Any) -> Any:
    """Return the output's data, or the failure to give if it has none."""
    data = plain(output, strict=True)
    if data is None:
        return fail("the output is empty")
    if not isinstance(data, str):
        return data
    try:
        data = decode_unambiguous(data)
    except RepeatedKeyError as error:
        return fail(str(error))
    except (ValueError, RecursionError) as error:
        fenced = " It is inside a Markdown code fence." if "```" in data[:200] else ""
        return fail(f"not JSON: {str(error).removeprefix('JSON is malformed: ')}.{fenced}")
    return fail("the JSON is nested too deeply") if too_deep(data) else data


def _load_schema(schema: Any) -> Any:
    if hasattr(schema, "model_json_schema"):
        return schema.model_json_schema()
    if isinstance(schema, dict | bool):
        return schema
    try:
        if isinstance(schema, str) and schema.lstrip().startswith("{"):
            return json.loads(schema, object_pairs_hook=each_key_once)
        with open(schema, "rb") as file:
            return json.load(file, object_pairs_hook=each_key_once)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(f"Could not read the JSON schema {quoted(schema)}: {error}.") from None


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    from jsonschema import SchemaError, ValidationError, validators
    from referencing import Registry

    schema = parsed(text)
    if not isinstance(schema, dict | bool):
        raise UsageError(f"{quoted(text)} is not a JSON schema.")
    kind: Any = validators.validator_for(schema)
    if isinstance(schema, dict) and schema and not schema.keys() & kind.VALIDATORS.keys():
        raise UsageError(
            f"{quoted(text)} has no keyword of JSON Schema, so anything would fit it. Write it "
            'like {"type": "object", "properties": {...}}.'
        )
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise UsageError(
            f"The JSON schema is wrong at {error.json_path}: {error.message}."
        ) from None

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[Exception]:
        """Stands in for the library's own keyword, which has no limit on its time."""
        if isinstance(value, str) and not matches(wanted, [value]):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    kind = validators.extend(kind, {"pattern": pattern})  # type: ignore[no-untyped-call]
    # With a registry of its own, a validator never fetches a "$ref" from the network.
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
