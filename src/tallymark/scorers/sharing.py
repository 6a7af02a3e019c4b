"""A scorer as settings that can travel: never code, a key, an endpoint or the name of a file."""

import inspect
import logging
import re
from collections.abc import Mapping
from typing import Any

from msgspec import ValidationError, convert, to_builtins

from tallymark.core.errors import UsageError
from tallymark.core.files import names_a_file
from tallymark.core.secrets import scrub
from tallymark.core.settings import shared_name
from tallymark.core.values import decode, encode, is_plain, too_deep
from tallymark.models.client import LLMClient, as_client
from tallymark.models.providers import PROVIDERS
from tallymark.remote.connection import connection
from tallymark.remote.protocol import ScorerSettings
from tallymark.scorers.registry import BUILT_IN, COMBINING, build, lookup
from tallymark.store.versions import Version

_NAMES = {place.partition(":")[2]: name for name, place in (BUILT_IN | COMBINING).items()}
_MODELS = ("llm", "client", "embedder")
_PARAMETERS = ("temperature", "max_tokens")
_TEMPLATES = ("prompt_template", "template")
_PARTS = {"all_of": "scorers", "weighted": "scorers", "not": "scorer", "judge_panel": "judges"}


def publish_scorer(scorer: Any, name: str | None) -> int:
    """Send a scorer's settings to the team server, and return their version."""
    name, settings = shared_name("scorer", name or scorer.name), settings_of(scorer)
    check_settings(settings)
    return connection().call("POST", ["scorers", name], Version, settings).version


def fetch_scorer(name: str, version: int | None, llm: Any) -> Any:
    """Make the scorer that a team server has under a name. `llm` replaces its judges' models."""
    path = ["scorers", shared_name("scorer", name)]
    found = connection().call("GET", path, ScorerSettings, version=version)
    check_settings(found)  # a server is not trusted with this machine's files and keys
    found.settings["name"] = name
    return _make(found, llm)


def settings_of(scorer: Any) -> ScorerSettings:
    """Return what makes a built-in scorer again."""
    kind = type(scorer)
    if not kind._built_in or kind.__name__ not in _NAMES:
        raise UsageError(
            f"The scorer {scorer.name} is code, and only the settings of a built-in scorer can be "
            "published. Share it in a module or a package."
        )
    name, (args, kwargs) = _NAMES[kind.__name__], scorer._arguments
    given = dict(inspect.signature(kind).bind(*args, **kwargs).arguments)
    if name in _PARTS:
        parts = [to_builtins(settings_of(part)) for part in scorer.parts]
        if name == "weighted":
            parts = [list(pair) for pair in zip(parts, scorer.weights, strict=True)]
        given[_PARTS[name]] = parts[0] if name == "not" else parts
    if (prompt := getattr(scorer, "own_prompt", None)) is not None:
        given["template" if name == "decision_judge" else "prompt_template"] = prompt
    else:
        given = {key: value for key, value in given.items() if key not in _TEMPLATES}
    if name == "json_schema":
        given["schema"] = scorer.schema
    if isinstance(rubric := given.get("rubric"), Mapping):
        given["rubric"] = list(rubric.items())
    for key in _MODELS:
        if given.get(key) is not None:
            given[key] = _model_settings(scorer, key, given[key])
    if hasattr(scorer, "mode") and "llm" in given:  # which giving a model had implied
        given["mode"] = scorer.mode
    if not is_plain(settings := _lists(given)):
        odd = next(key for key, value in settings.items() if not is_plain(value))
        raise UsageError(f"The {odd} of {scorer.name} is an object. Give it as text or JSON data.")
    return ScorerSettings(name, settings)


def check_settings(given: ScorerSettings) -> None:
    """Refuse settings that could run code, read a file, or hold a key. Nothing is made."""
    name, settings = given.scorer, given.settings
    if name not in _NAMES.values():
        raise UsageError(f"There is no built-in scorer named {name!r}.")
    if too_deep(settings):
        raise UsageError(f"The settings of {name} are nested too deeply.")
    if scrub(text := encode(settings).decode()) != text:
        raise UsageError(f"The settings of {name} hold a key or a password. Take it out.")
    taken = inspect.signature(lookup(name)).parameters
    for key, value in settings.items():
        if key not in taken:
            raise UsageError(f"The scorer {name} has no setting {key!r}.")
        if key in _TEMPLATES and value is not None:
            if not isinstance(value, str) or names_a_file(value):
                raise UsageError(f"The {key} of {name} must be the prompt's text, not a file.")
        if key == "schema" and not isinstance(value, dict | bool | None):
            raise UsageError(f"The schema of {name} must be the schema itself, not a file.")
        if key in _MODELS and value is not None and not _is_model(value):
            raise UsageError(f'The {key} of {name} must be like {{"model": "provider:model"}}.')
    for part in _parts(given):
        check_settings(part)


def _lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lists(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    return list(map(_lists, value)) if isinstance(value, list | tuple) else value


def _model_settings(scorer: Any, key: str, model: Any) -> dict[str, Any] | None:
    if isinstance(model, str) and model.partition(":")[0].lower() in PROVIDERS:
        return {"model": model}
    if key == "embedder" and not isinstance(model, LLMClient):
        raise UsageError(
            f'The embedder of {scorer.name} can be published only as "provider:model", or as none.'
        )
    client = as_client(model)
    if client.backend.is_portable and not client.extra_body:
        named = {"model": client.name, **{name: getattr(client, name) for name in _PARAMETERS}}
        return {name: value for name, value in named.items() if value is not None}
    if key == "embedder":
        raise UsageError(f"The embedder of {scorer.name} has an endpoint, which cannot travel.")
    logging.getLogger("tallymark").warning(
        "%s is published without its model, %s, which has code or an endpoint of its own. "
        "Whoever fetches it uses their default judge, or passes llm=.",
        *(scorer.name, client.name),
    )
    return None


def _is_model(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() <= {"model", *_PARAMETERS}
        and isinstance(name := value.get("model"), str)
        and name.partition(":")[0].lower() in PROVIDERS
        and re.fullmatch(r"[\w.]+:(?!.*//)[\w./:@+-]+", name) is not None
    )


def _parts(given: ScorerSettings) -> list[ScorerSettings]:
    if given.scorer not in _PARTS:
        return []
    held = given.settings.get(_PARTS[given.scorer])
    try:
        if given.scorer == "weighted":
            return [part for part, _ in convert(held, list[tuple[ScorerSettings, float]])]
        return convert([held] if given.scorer == "not" else held, list[ScorerSettings])
    except ValidationError as error:
        raise UsageError(f"The parts of {given.scorer} are not scorers: {error}.") from None


def _make(given: ScorerSettings, llm: Any) -> Any:
    kind, settings = lookup(given.scorer), decode(encode(given.settings))
    is_heuristic = (settings.get("mode") or getattr(kind, "usual_mode", "llm")) == "heuristic"
    if llm is not None and "llm" in inspect.signature(kind).parameters and not is_heuristic:
        settings["llm"] = as_client(llm)
    for key in _MODELS:
        if isinstance(model := settings.get(key), dict):
            settings[key] = build(LLMClient, model.pop("model"), **model)
    args: list[Any] = []
    if given.scorer in _PARTS:
        held, parts = settings.pop(_PARTS[given.scorer]), [_make(p, llm) for p in _parts(given)]
        settings.pop("criteria", None)  # a panel's are in its members by now
        if given.scorer == "weighted":
            args = [[(part, weight) for part, (_, weight) in zip(parts, held, strict=True)]]
        else:
            args = parts if given.scorer == "not" else [parts]
    return build(kind, *args, **settings)
