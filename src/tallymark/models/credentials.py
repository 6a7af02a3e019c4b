"""A key that expires, and so comes from a function of the user's."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context

from tallymark.core.describing import describe_error
from tallymark.core.errors import ModelAccessError
from tallymark.core.loop import DaemonExecutor, is_coroutine_callable, on_loop
from tallymark.core.secrets import remember_token, scrub

TokenSource = Callable[[], str | Awaitable[str]]

callers_loop: ContextVar[asyncio.AbstractEventLoop] = ContextVar("callers_loop")
"""The loop that waits for the request under way. The user's code may run there."""

_threads = DaemonExecutor()


async def fresh_token(source: TokenSource, name: str, timeout: float) -> str:
    """Ask for a token, away from the network's loop. Raises `ModelAccessError` if none comes."""
    about = f"The api_key function of {name}"
    limit = asyncio.timeout(timeout or None)
    try:
        async with limit:
            token = await on_loop(callers_loop.get(), _call(source))
    except Exception as error:
        if limit.expired():
            raise ModelAccessError(f"{about} gave no token within {timeout:g} s.") from None
        cause = scrub(describe_error(error)[0])
        raise ModelAccessError(f"{about} failed ({cause}). Check your sign-in.") from None
    if not isinstance(token, str):
        raise ModelAccessError(f"{about} must return text, not this {type(token).__name__}.")
    if not ((token := token.strip()) and token.isascii() and token.isprintable()):
        raise ModelAccessError(f"{about} returned no token, or a character that no token has.")
    remember_token(token)
    return token


async def _call(source: TokenSource) -> object:
    if is_coroutine_callable(source):
        token = source()
    else:
        token = await asyncio.wrap_future(_threads.submit(copy_context().run, source))
    return await token if inspect.isawaitable(token) else token
