"""Defaults for the command's options, from `[tool.tallymark]` in `pyproject.toml`."""

import os
import re
from collections.abc import Iterator
from typing import Any

import click

from tallymark.core.errors import UsageError, suggest
from tallymark.core.location import DEFAULT_PATH
from tallymark.core.run import PUBLISHED, is_export

_PATHS = frozenset({"dataset", "datasets", "db", "labels"})
# Options that say what one call does, and would surprise as standing defaults.
_PER_CALL = {"resume", "yes", "case", "format", "sample", "save", "favorite", "note", "append"}
_PER_CALL |= {"name", "project", "read-only", "dry-run", "allow-changes", "file"}
# These speak of the usual scorers and dataset, which other commands need not be about.
_FOR_RUN = {"fail-under", "baseline", "run-name", "set", "param", "agent", "limit"}
_FOR_RUN |= {"json", "junit", "markdown", "html", "csv"}


def load_defaults(root: click.Group) -> dict[str, Any]:
    """Return click's default map for the nearest `pyproject.toml`."""
    path, table = _nearest_settings()
    if not table:
        return {}
    table = {"db": DEFAULT_PATH, "datasets": "datasets"} | table
    known = {key for key, _ in _options(root)}
    settings = {}
    for key, value in table.items():
        if (name := key.replace("_", "-")) not in known:
            raise UsageError(
                f"{path}: [tool.tallymark] has no setting {key!r}.{suggest(name, known)}"
            )
        settings[name] = _anchored(name, value, os.path.dirname(path))
    if os.environ.get("TALLYMARK_DB"):
        settings.pop("db", None)
    return _default_map(root, settings)


def _nearest_settings() -> tuple[str, Any]:
    folder = os.getcwd()
    while True:
        path = os.path.join(folder, "pyproject.toml")
        table = _read(path) if os.path.isfile(path) else None
        # The search ends with the repository: what lies above it is another project's.
        at_top = folder == os.path.dirname(folder) or os.path.exists(os.path.join(folder, ".git"))
        if table or at_top:
            return path, table
        folder = os.path.dirname(folder)


def _read(path: str) -> Any:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if "tallymark" not in text:
            return None
        import tomllib

        return tomllib.loads(text).get("tool", {}).get("tallymark")
    except (OSError, ValueError) as error:
        raise UsageError(f"Could not read {path}: {error}.") from None


def _options(command: click.Command) -> Iterator[tuple[str, click.Option]]:
    for option in command.params:
        if isinstance(option, click.Option) and option.expose_value:
            key = next(flag for flag in option.opts if flag.startswith("--"))[2:]
            if key not in _PER_CALL:
                yield key, option
    for child in getattr(command, "commands", {}).values():
        yield from _options(child)


def _default_map(command: click.Command, settings: dict[str, Any]) -> dict[str, Any]:
    if isinstance(command, click.Group):
        return {name: _default_map(child, settings) for name, child in command.commands.items()}
    defaults = {}
    if command.name in ("benchmark", "simulate", "accept"):  # the other defaults do not apply
        settings = {key: settings[key] for key in ("db", "judge", "backend") if key in settings}
    for key, option in _options(command):
        if key in settings and option.name and (command.name == "run" or key not in _FOR_RUN):
            value = settings[key]
            if isinstance(value, dict):
                value = [f"{name}={item}" for name, item in value.items()]
            if option.multiple and not isinstance(value, list):
                value = [value]
            if isinstance(value, list) and not option.multiple:
                raise UsageError(f"[tool.tallymark] {key} takes one value, not a list.")
            defaults[option.name] = list(map(str, value)) if option.multiple else str(value)
    return defaults


def _anchored(key: str, value: Any, folder: str) -> Any:
    """Resolve the relative paths in a setting against the configuration file's folder."""
    if isinstance(value, list):
        return [_anchored(key, item, folder) for item in value]
    if not isinstance(value, str) or "://" in value or value.startswith(PUBLISHED):
        return value
    if os.path.samefile(folder, "."):
        return value

    def anchor(path: str) -> str:
        return os.path.join(os.path.relpath(folder), os.path.expanduser(path))

    if key == "scorers":
        return re.sub(
            r"""[^\s,'"()\[\]{}=][^,'"()\[\]{}=]*\.py(?=:)""", lambda f: anchor(f[0]), value
        )
    is_file = key in _PATHS or (key == "baseline" and is_export(value))
    return anchor(value) if is_file or (key in ("agent", "judge") and ".py:" in value) else value
