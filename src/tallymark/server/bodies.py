"""Reads a request's body, within a limit that holds after decompression too."""

import asyncio
import zlib

from litestar.exceptions import HTTPException

from tallymark.server.site import AnyRequest

_PATIENCE = 60
_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


async def read_body(request: AnyRequest, limit: int) -> bytes:
    """Return the body as it is sent. Reading ends as soon as it is known to be too large."""
    if _encoding(request) not in ("", "identity", *_WINDOWS):
        raise HTTPException("A body may be compressed with gzip or deflate.", status_code=415)
    stated = request.headers.get("content-length", "")
    _check(int(stated) if stated.isdecimal() and len(stated) < 20 else 0, limit)
    body = bytearray()
    while True:
        try:
            async with asyncio.timeout(_PATIENCE):
                message = await request.receive()
        except TimeoutError:
            raise HTTPException("The body stopped coming.", status_code=408) from None
        if message["type"] != "http.request":
            raise HTTPException("The client has gone.", status_code=400)
        body += message["body"]
        _check(len(body), limit)
        if not message.get("more_body"):
            break
    return bytes(body)


async def decompressed(request: AnyRequest, body: bytes, limit: int) -> bytes:
    """Return a body's content."""
    window = _WINDOWS.get(_encoding(request))
    return await asyncio.to_thread(_inflated, body, window, limit) if window and body else body


def _encoding(request: AnyRequest) -> str:
    return request.headers.get("content-encoding", "").strip().lower()


def _inflated(body: bytes, window: int, limit: int) -> bytes:
    inflater = zlib.decompressobj(window)
    try:
        content = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise HTTPException(f"The body cannot be decompressed: {error}.", status_code=400) from None
    _check(len(content), limit)
    if not inflater.eof or inflater.unused_data:
        raise HTTPException("The body is not one whole compressed stream.", status_code=400)
    return content


def _check(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(f"The body is over the limit of {limit / 2**20:g} MB.", status_code=413)
