"""Puts the routes together, and serves them."""

import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from litestar import Litestar, Response, Router, get
from litestar.di import Provide
from litestar.exceptions import NotFoundException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import FromPath

from tallymark.core.errors import UsageError
from tallymark.core.version import __version__
from tallymark.remote.protocol import API, KEY_HEADER
from tallymark.server.api import runs, shared, traces
from tallymark.server.guard import Guard
from tallymark.server.pages import (
    benchmarks,
    cases,
    comparison,
    datasets,
    labels,
    prompts,
    review,
    scorers,
)
from tallymark.server.pages import runs as run_pages
from tallymark.server.pages import traces as trace_pages
from tallymark.server.rendering import asset
from tallymark.server.replies import AnyRequest, refusal
from tallymark.server.site import ProjectAccess, Site

_ASSETS = {"style.css": "text/css", "app.js": "text/javascript", "theme.js": "text/javascript"}


@get("/static/{name:str}")
async def static(name: FromPath[str]) -> Response[str]:
    if name not in _ASSETS:
        raise NotFoundException
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(asset(name).text, media_type=_ASSETS[name], headers=headers)


async def _visit(request: AnyRequest) -> ProjectAccess:
    access: ProjectAccess = request.state.access
    return access


def routes() -> Litestar:
    """Return the application without its guard, so without any way to the store."""
    modules: list[Any] = [run_pages, cases, comparison, labels, benchmarks, trace_pages, datasets]
    modules += [review, prompts, scorers]
    pages = [static, *(route for module in modules for route in module.ROUTES)]
    return Litestar(
        [
            Router("/", route_handlers=pages, include_in_schema=False),
            Router(API, route_handlers=[*runs.ROUTES, *shared.ROUTES, traces.trace]),
            traces.intake,
        ],
        dependencies={"access": Provide(_visit)},
        exception_handlers={Exception: refusal},
        request_max_body_size=None,  # the guard has limited it
        logging_config=None,
        openapi_config=OpenAPIConfig(
            "Tallymark",
            __version__,
            description="Runs, datasets, scorers and traces of the project that a key is for.",
            path=f"{API}/schema",
            render_plugins=[JsonRenderPlugin()],
            use_handler_docstrings=True,
            components=Components(
                security_schemes={
                    "key": SecurityScheme("apiKey", name=KEY_HEADER, security_scheme_in="header")
                }
            ),
            security=[{"key": []}],
        ),
    )


def serve(site: Site, host: str, port: int, ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `ready` gets the URL once connections are taken."""
    config = uvicorn.Config(
        Guard(routes(), site),
        lifespan="off",
        ws="none",
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise UsageError(
            f"Could not listen on {host}, port {port}: {error.strerror}. Try another --port."
        ) from None
    with listener:
        # Else a reply in two packets waits 40 ms for the first one to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
