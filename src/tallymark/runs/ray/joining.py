"""The way to a cluster: the one that is joined, else that of `RAY_ADDRESS`, else a local one."""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any

from tallymark.core.describing import describe_error
from tallymark.core.errors import EvalError, optional_module

_lock = threading.Lock()
_started_with: dict[str, list[str]] = {}
"""For a Ray that we have started, by its node, the names of its environment variables."""


@cache
def ray_module() -> Any:
    """Import Ray, with its usage statistics off unless the user has turned them on."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    return optional_module("ray", extra="ray", purpose='backend="ray"')


def join() -> None:
    """Join a cluster, for as long as the process lasts."""
    ray = ray_module()
    with _lock:
        if not ray.is_initialized():
            joined: Future[None] = Future()
            threading.Thread(target=_join, args=[joined], name="tallymark-ray", daemon=True).start()
            joined.result()


def changed_environment() -> dict[str, str | None]:
    """Return what gives a local Ray's workers our environment. Other machines keep their own."""
    names = _started_with.get(ray_module().get_runtime_context().get_node_id())
    return {} if names is None else {**dict.fromkeys(names), **os.environ}


def _join(joined: Future[None]) -> None:
    """Start or connect to Ray, from a thread that never ends.

    A local Ray exits with the thread that started it, and installs no signal handlers when that is
    not the main thread.
    """
    ray, address = ray_module(), os.environ.get("RAY_ADDRESS") or "local"
    try:
        if address == "local":
            with private_ray():
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
            _started_with[ray.get_runtime_context().get_node_id()] = list(os.environ)
        else:
            ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        what = "start a local Ray" if address == "local" else f"join Ray at {address} (RAY_ADDRESS)"
        joined.set_exception(EvalError(f"Could not {what}: {describe_error(error)[0]}"))
        return
    joined.set_result(None)
    threading.Event().wait()


@contextmanager
def private_ray() -> Iterator[None]:
    """Have a Ray that starts here listen on loopback only, and contact nothing.

    Ray has no option for either. Its API server, even with the dashboard and the usage statistics
    off, asks cloud providers' metadata addresses where it is. Nothing of ours needs that server.
    """
    from unittest.mock import patch

    ray_module()
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield
