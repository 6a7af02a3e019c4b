"""The JSON schema of a reply, and the reply as the type that it was asked for as."""

from functools import lru_cache
from typing import Any

import msgspec

from tallymark.core.errors import UsageError

_MAPS = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")


def schema_of(output_type: Any) -> dict[str, Any]:
    """Return the schema of a dataclass, a msgspec or pydantic model, or a schema itself."""
    return output_type if isinstance(output_type, dict) else _schema_of_type(output_type)


@lru_cache(maxsize=256)
def _schema_of_type(output_type: Any) -> dict[str, Any]:
    try:
        if hasattr(output_type, "model_json_schema"):  # pydantic
            schema: dict[str, Any] = output_type.model_json_schema()
        else:
            schema = msgspec.json.schema(output_type)
    except TypeError as error:
        raise UsageError(f"output_type {output_type!r} has no JSON schema: {error}") from None
    if "$ref" in schema:  # providers want an object at the top
        reference, defined = schema["$ref"], dict(schema["$defs"])
        name = reference.rpartition("/")[2]
        top = defined[name] if f"'{reference}'" in repr(defined) else defined.pop(name)
        schema = top | ({"$defs": defined} if defined else {})
    if schema.get("type") != "object":
        raise UsageError(f"output_type must be a class with fields, not {output_type!r}.")
    return schema


def convert(data: Any, output_type: Any) -> Any:
    """Check JSON data against `output_type`, and return it as that. Raises `ValueError`."""
    if isinstance(output_type, dict):
        import jsonschema
        from referencing import Registry

        try:
            jsonschema.validate(data, output_type, registry=Registry())
        except jsonschema.ValidationError as error:
            raise ValueError(f"{error.json_path}: {error.message}") from None
        return data
    if hasattr(output_type, "model_validate"):
        return output_type.model_validate(data)
    return msgspec.convert(data, output_type, strict=False)


def closed(schema: dict[str, Any], without: frozenset[str] = frozenset()) -> tuple[Any, bool]:
    """Forbid unknown properties, and say whether the result fits OpenAI's strict mode."""
    strict = True

    def close(node: Any) -> Any:
        nonlocal strict
        if isinstance(node, list):
            return [close(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key not in without}
        node |= {key: close(node[key]) for key in _NESTED if key in node}
        node |= {key: {n: close(s) for n, s in node[key].items()} for key in _MAPS if key in node}
        if node.get("type") == "object":
            if "properties" in node:
                node.setdefault("additionalProperties", False)
            all_required = set(node.get("required", ())) == set(node.get("properties", ()))
            strict = strict and all_required and node.get("additionalProperties") is False
        return node

    return close(schema), strict
