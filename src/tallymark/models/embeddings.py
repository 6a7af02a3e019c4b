"""Embeddings from an endpoint, a local model or the user's code, in batches across cases."""

import asyncio
import inspect
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextvars import Context, copy_context
from typing import Any
from weakref import WeakKeyDictionary

from tallymark.core.errors import ModelAccessError, ModelError, UsageError
from tallymark.core.values import decode, encodable, quoted
from tallymark.identity.hashing import fingerprint
from tallymark.models.client import LLMClient
from tallymark.models.providers import PROVIDERS
from tallymark.models.remote import RemoteModel

Vector = Sequence[float]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_BATCH_TEXTS = 128
_BATCH_BYTES = 200_000


class _Queue:
    """The texts that wait on one loop."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[str, asyncio.Future[Vector], Context]] = deque()
        self.running: set[asyncio.Task[None]] = set()


class Embedder:
    """Gathers the texts that cases ask for while it is busy, and embeds them together."""

    client: LLMClient | None = None
    batches_at_once = 1

    def __init__(self, description: Any, chunk_size: int | None) -> None:
        """A text of more than `chunk_size` bytes is embedded in pieces, and those are averaged."""
        self.description, self._chunk_size = description, chunk_size
        self._queues: WeakKeyDictionary[asyncio.AbstractEventLoop, _Queue] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_queues": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _queues=WeakKeyDictionary())

    def load(self) -> None:
        """Get ready, or raise `UsageError`."""

    async def embed_batch(self, texts: list[str]) -> Sequence[Vector]:
        """Return a vector for each text."""
        raise NotImplementedError

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        """Return a vector for the whole of each text."""
        loop = asyncio.get_running_loop()
        queue = self._queues.setdefault(loop, _Queue())
        pieces = [list(_split(encodable(text).strip(), self._chunk_size)) for text in texts]
        entries = [(p, loop.create_future(), copy_context()) for text in pieces for p in text]
        queue.waiting.extend(entries)
        loop.call_soon(self._start, queue)  # once the other cases that are ready have asked too
        vectors = iter(await asyncio.gather(*(future for _, future, _ in entries)))
        return [_mean([(next(vectors), len(piece)) for piece in text]) for text in pieces]

    def _start(self, queue: _Queue) -> None:
        while queue.waiting and len(queue.running) < self.batches_at_once:
            batch: dict[str, list[asyncio.Future[Vector]]] = {}
            size, context = 0, queue.waiting[0][2]  # the first case is charged for the call
            while queue.waiting and len(batch) < _BATCH_TEXTS and size < _BATCH_BYTES:
                text, future, _ = queue.waiting.popleft()
                if not future.done():
                    batch.setdefault(text, []).append(future)
                    size += len(text.encode())
            if batch:
                task = asyncio.get_running_loop().create_task(self._run(batch), context=context)
                queue.running.add(task)
                task.add_done_callback(queue.running.discard)
                task.add_done_callback(lambda _: self._start(queue))

    async def _run(self, batch: dict[str, list[asyncio.Future[Vector]]]) -> None:
        waiting = [future for futures in batch.values() for future in futures]
        work = asyncio.ensure_future(self._answer(batch))
        # A call that hangs gives up its place once all of its cases have timed out.
        await asyncio.wait(waiting)
        work.cancel()

    async def _answer(self, batch: dict[str, list[asyncio.Future[Vector]]]) -> None:
        try:
            vectors = await self.embed_batch(list(batch))
            if len(vectors) != len(batch) or not all(hasattr(v, "__len__") for v in vectors):
                raise ModelError("The embedder must return one vector for each text in its list.")
        except (Exception, SystemExit) as error:
            if len(batch) > 1 and self._may_be_one_texts_fault(error):
                items = list(batch.items())
                for half in (items[: len(items) // 2], items[len(items) // 2 :]):
                    await self._answer(dict(half))
                return
            for future in (f for futures in batch.values() for f in futures if not f.done()):
                future.set_exception(error)
            return
        for futures, vector in zip(batch.values(), vectors, strict=True):
            for future in (future for future in futures if not future.done()):
                future.set_result(vector)

    def _may_be_one_texts_fault(self, error: BaseException) -> bool:
        return not isinstance(error, ModelAccessError)


class _Endpoint(Embedder):
    batches_at_once = 4

    def __init__(self, client: LLMClient, chunk_size: int | None) -> None:
        if not isinstance(client.backend, RemoteModel) or client.provider == "anthropic":
            raise UsageError(f"{client.name} has no embeddings endpoint.")
        # A token has a byte at least, so this fits OpenAI's limit of 8,192 in any script.
        super().__init__(client.name, chunk_size or 6000)
        self.client: LLMClient = client
        self._backend = client.backend

    def _may_be_one_texts_fault(self, error: BaseException) -> bool:
        from tallymark.models.transport import Rejected

        return isinstance(error, Rejected)

    async def embed_batch(self, texts: list[str]) -> Sequence[Vector]:
        body = {"model": self.client.model, "input": texts, "encoding_format": "float"}
        reply = await self._backend.operate("embeddings", body | self.client.extra_body)
        try:
            data = sorted(decode(reply)["data"], key=lambda entry: entry.get("index", 0))
            return [entry["embedding"] for entry in data]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise ModelError(f"{self.description} sent no embeddings: {quoted(reply)}") from None


class _UsersEmbedder(Embedder):
    def __init__(self, embedder: Any, chunk_size: int | None) -> None:
        methods = (getattr(embedder, name, None) for name in ("embed", "embed_documents", "encode"))
        function = next(filter(callable, (*methods, embedder)), None)
        if function is None or isinstance(embedder, type):
            raise UsageError(
                f"An embedder is a model's name, a folder, or has embed(texts); not {embedder!r}."
            )
        # Small models drop what is past about 256 tokens, and do not say so.
        super().__init__(f"{type(embedder).__name__} {fingerprint(embedder)}", chunk_size or 1000)
        self._function: Any = function

    async def embed_batch(self, texts: list[str]) -> Sequence[Vector]:
        def call() -> Any:
            vectors = self._function(texts)
            return vectors if inspect.isawaitable(vectors) else list(vectors)

        vectors = await asyncio.to_thread(call)
        vectors = await vectors if inspect.isawaitable(vectors) else vectors
        return [vector.tolist() if hasattr(vector, "tolist") else vector for vector in vectors]


class _Local(Embedder):
    batches_at_once = 2  # so that the model has work while the last batch's cases are scored

    def load(self) -> Any:
        from tallymark.models.onnx_model import load_model

        return load_model(self.description)

    async def embed_batch(self, texts: list[str]) -> Sequence[Vector]:
        if self.description == DEFAULT_MODEL and (text := next(filter(_is_foreign, texts), None)):
            raise ModelError(
                f"The default embedding model is for English, and cannot read {quoted(text)}: it "
                "finds unrelated texts in such a script alike. Give embedder= a multilingual one."
            )
        vectors: list[Vector] = await asyncio.to_thread(lambda: self.load().embed(texts))
        return vectors


def _is_foreign(text: str) -> bool:
    """Tell a text that is mostly in another script than Latin, or that is Vietnamese."""
    letters = [] if text.isascii() else [letter for letter in text if letter.isalpha()]
    vietnamese = sum("\u1ea0" <= letter <= "\u1eff" for letter in letters)
    others = sum(letter > "\u024f" for letter in letters)
    return others > max(2, len(letters) / 2) or vietnamese > max(1, len(letters) / 20)


def as_embedder(given: Any, chunk_size: int | None) -> Embedder:
    """Accept whatever `SemanticSimilarity` takes as its embedder."""
    if isinstance(given, Embedder):
        return given
    if isinstance(given, str) and ":" in given and given.partition(":")[0] in PROVIDERS:
        given = LLMClient(given)
    if isinstance(given, LLMClient):
        return _Endpoint(given, chunk_size)
    if given is None or isinstance(given, str | os.PathLike):
        return _Local(os.fspath(given or DEFAULT_MODEL), chunk_size)
    return _UsersEmbedder(given, chunk_size)


def _split(text: str, size: int | None) -> Iterator[str]:
    """Cut a text into pieces of at most `size` bytes, at a space where there is one."""
    start = 0
    while start < len(text):
        piece = text[start : start + size].encode()[:size].decode(errors="ignore") if size else text
        piece = piece or text[start]
        if start + len(piece) < len(text) and (space := piece.rfind(" ")) > len(piece) // 2:
            piece = piece[:space]
        start += len(piece)
        if piece.strip():
            yield piece


def _mean(weighted: list[tuple[Vector, int]]) -> Vector:
    if len(weighted) == 1:
        return weighted[0][0]
    scaled = ([value * weight for value in vector] for vector, weight in weighted)
    return [sum(column) for column in zip(*scaled, strict=True)]
