"""The templates, and the words and numbers that they show. Every value is escaped."""

import time
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from msgspec import Struct

from tallymark.analysis import metrics
from tallymark.analysis.trust import Rules, distrust, unfinished
from tallymark.core import values
from tallymark.messages.chat import Message, read_calls
from tallymark.reports import comparison_text, text
from tallymark.server import charts
from tallymark.server.site import AnyRequest, ProjectAccess
from tallymark.store.runs import StoredRun

_LONG_SILENCE = 60
_HERE = Path(__file__).parent


class Asset(Struct, frozen=True):
    """A stylesheet or a script. Its URL changes with its text, so browsers may keep it."""

    text: str
    url: str


@cache
def asset(name: str) -> Asset:
    """Return one of the files in `static`."""
    content = (_HERE / "static" / name).read_text("utf-8")
    return Asset(content, f"/static/{name}?{blake2b(content.encode(), digest_size=4).hexdigest()}")


def link(*path: Any, **query: Any) -> str:
    """Return a URL of this site. Empty parameters are left out."""
    given = urlencode({name: v for name, v in query.items() if v is not None and v != ""})
    return "/" + "/".join(quote(str(part), safe="") for part in path) + (given and f"?{given}")


def render(request: AnyRequest, access: ProjectAccess | None, template: str, **given: Any) -> str:
    """Return a page's HTML. There is no `access` if the guard refused the request."""
    shared = {"access": access, "path": request.scope["path"], "query": dict(request.query_params)}
    return _environment.get_template(f"{template}.html").render(shared | given)


def pretty(value: Any) -> str:
    """Return text as it is, and anything else as indented JSON."""
    if isinstance(value, str):
        return value
    return msgspec.json.format(values.encode(value), indent=2).decode()


def _calls_in(message: Message) -> list[dict[str, Any]]:
    try:
        return read_calls(message.get("tool_calls") or [])
    except ValueError:
        return [{"name": "", "arguments": message["tool_calls"]}]


def _duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f} ms" if ms >= 1 else "<1 ms"
    return f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:,.0f} min"


def _silence(run: StoredRun) -> float:
    """Return the seconds since a run's last sign of life, if they are enough to doubt it."""
    seconds = time.time() - run.alive_at
    return seconds if seconds > _LONG_SILENCE else 0


def _shown(value: Any) -> Any:
    return text.printable(value) if type(value) is str else "" if value is None else value


_environment = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "brief": lambda value, limit=200: values.shorten(values.as_text(value), limit),
    "counted": lambda n, noun: f"{n:,} {noun}{'s' * (n != 1)}",
    "dollars": text.dollars,
    "duration": _duration,
    "interval": lambda interval: text.interval_text(interval).replace("%-", "–"),
    "number": "{:,}".format,
    "percent": values.percent,
    "pretty": pretty,
    "score": lambda score: values.rounded(score, 2),
    "utc": lambda seconds: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)),
    "visible": text.visible,
}
_environment.globals |= {
    "Rules": Rules,
    "asset": asset,
    "calls_in": _calls_in,
    "change_cells": comparison_text.change_cells,
    "charts": charts,
    "distrust": distrust,
    "link": link,
    "metrics": metrics,
    "pass_rate_text": comparison_text.pass_rate_text,
    "regressed_text": comparison_text.regressed_text,
    "silence": _silence,
    "stylesheet": Markup(asset("style.css").text),
    "unfinished": unfinished,
    "unit_of": text.unit_of,
}
