"""Functions as tools."""

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from contextvars import copy_context
from typing import Annotated, Any, get_args, get_type_hints

import msgspec

from tallymark.core.errors import UsageError
from tallymark.core.loop import DaemonExecutor, is_coroutine_callable
from tallymark.models.schemas import convert, schema_of

# asyncio's own pool has a handful of threads, which would cap concurrency, and hold up exit.
_threads = DaemonExecutor()


class Tool:
    """A function that a model may call. It can still be called as it is."""

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, description: str | None = None
    ) -> None:
        if not callable(function):
            raise UsageError(f"A tool is a function, not {function!r}.")
        functools.update_wrapper(self, function)
        self.function, self.name = function, name or getattr(function, "__name__", "tool")
        parameters = inspect.signature(function).parameters.values()
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        try:
            hints = (
                get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
            )
            fields: list[Any] = [
                (p.name, hints.get(p.name, Any), *(() if p.default is p.empty else (p.default,)))
                for p in parameters
                if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            ]
            self._arguments = _arguments_type(fields, self._takes_any)
            schema = {k: v for k, v in schema_of(self._arguments).items() if k != "title"}
        except (TypeError, NameError, UsageError, RuntimeError):  # the last is pydantic's
            raise UsageError(
                f"JSON cannot describe the parameters of the tool {self.name}"
                f"{inspect.signature(function)}. Use built-in types, dataclasses, TypedDicts or "
                "pydantic models."
            ) from None
        self._description = about = description or inspect.getdoc(function) or ""
        self.definition = {"name": self.name, "description": about, "parameters": schema}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> "Tool":
        if instance is None:
            return self
        return Tool(self.function.__get__(instance), self.name, self._description)

    async def use(self, arguments: Any) -> Any:
        """Check a model's arguments, and call the function."""
        made = convert(arguments, self._arguments)
        if isinstance(made, msgspec.Struct):
            checked = msgspec.structs.asdict(made)
        else:
            checked = {f.alias: getattr(made, name) for name, f in type(made).model_fields.items()}
        return await call_aside(self.function, **(arguments | checked))


def _arguments_type(fields: list[Any], takes_any: bool) -> Any:
    """Return a class for a tool's arguments. Each field is a name, a type and perhaps a default."""
    if not _is_pydantic([part for field in fields for part in field[1:]]):
        made = msgspec.defstruct(
            "Arguments", fields, kw_only=True, forbid_unknown_fields=not takes_any
        )
        try:
            schema_of(made)
            return made
        except UsageError:  # a dataclass may have a pydantic model in it
            if "pydantic" not in sys.modules:
                raise
    import pydantic

    # A parameter may have a name, such as `schema` or `_id`, that a model's field may not have.
    aliased: dict[str, Any] = {
        f"field_{place}": (Annotated[hint, pydantic.Field(alias=name)], *(default or [...]))
        for place, (name, hint, *default) in enumerate(fields)
    }
    config = pydantic.ConfigDict(extra="ignore" if takes_any else "forbid")
    return pydantic.create_model("Arguments", __config__=config, **aliased)


def _is_pydantic(parts: Iterable[Any]) -> bool:
    """Tell whether any of these types or defaults has rules that only pydantic would check."""
    return any(
        hasattr(part, "__pydantic_validator__")
        or type(part).__module__.startswith(("pydantic.", "annotated_types"))
        or _is_pydantic(get_args(part))
        for part in parts
    )


async def call_aside(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, sync or async, without holding up the loop."""
    call = functools.partial(function, *args, **kwargs)
    if is_coroutine_callable(function):
        return await call()
    result = await asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, call)
    return await result if inspect.isawaitable(result) else result


def tool(
    function: Any = None, /, *, name: str | None = None, description: str | None = None
) -> Any:
    """Make a tool of a function. Its annotations and its docstring describe it to the model.

    Args:
        function: The function, when this is used as `@tool` with no arguments.
        name: The tool's name, in place of the function's.
        description: What the model is told of it, in place of the docstring.

    Returns:
        A tool for an `Agent`, which can still be called as the function was.
    """
    if function is None:
        return functools.partial(Tool, name=name, description=description)
    return Tool(function, name, description)


def by_name(tools: Iterable[Any]) -> dict[str, Tool]:
    """Accept tools and plain functions."""
    found: dict[str, Tool] = {}
    for given in tools:
        made = given if isinstance(given, Tool) else Tool(given)
        if found.setdefault(made.name, made) is not made:
            raise UsageError(f"Two tools are named {made.name}. Rename one with @tool(name=...).")
    return found
