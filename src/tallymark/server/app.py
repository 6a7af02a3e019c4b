"""Puts the routes together, and serves them."""

import pkgutil
import socket
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import uvicorn
from litestar import Litestar, Response, Router, get
from litestar.di import Provide
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import FromPath

from tallymark.core.errors import UsageError
from tallymark.core.version import __version__
from tallymark.remote.protocol import API, KEY_HEADER
from tallymark.server import api, pages
from tallymark.server.guard import Guard
from tallymark.server.intake import intake, intake_of_logs
from tallymark.server.rendering import asset
from tallymark.server.replies import refusal
from tallymark.server.site import AnyRequest, ProjectAccess, Site

_ASSETS = {"style.css": "text/css", "app.js": "text/javascript", "theme.js": "text/javascript"}


@get("/static/{name:str}")
async def static(name: FromPath[str]) -> Response[str]:
    if name not in _ASSETS:
        raise NotFoundException
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(asset(name).text, media_type=_ASSETS[name], headers=headers)


async def _project_access(request: AnyRequest) -> ProjectAccess:
    access: ProjectAccess = request.state.access
    return access


def _handlers(module: ModuleType) -> list[HTTPRouteHandler]:
    return [value for value in vars(module).values() if isinstance(value, HTTPRouteHandler)]


def routes() -> Litestar:
    """Return the application, with every handler in `api` and in the modules of `pages`.

    It cannot reach the store until a `Guard` is put around it.
    """
    page_handlers = [static]
    for module in pkgutil.iter_modules(pages.__path__, f"{pages.__name__}."):
        page_handlers += _handlers(import_module(module.name))
    return Litestar(
        [
            Router("/", route_handlers=page_handlers, include_in_schema=False),
            Router(API, route_handlers=_handlers(api)),
            intake,
            intake_of_logs,
        ],
        dependencies={"access": Provide(_project_access)},
        exception_handlers={Exception: refusal},
        request_max_body_size=None,  # The guard has already limited the body.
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
        # Without this, a reply in two packets waits 40 ms for the first to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
