"""Spans that wait in files while their store cannot be written, for any process to store later."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import blake2b

import msgspec

from tallymark.core.location import DEFAULT_PATH
from tallymark.core.values import encode
from tallymark.messages.traces.step import Step
from tallymark.store.database import make_folder
from tallymark.store.space import owners_alone


class Spool:
    """The waiting spans of one store: beside its file, or else in the default store's folder."""

    def __init__(self, place: str) -> None:
        if "://" in place:
            name = blake2b(place.encode(), digest_size=6).hexdigest()
            place = os.path.abspath(os.path.join(os.path.dirname(DEFAULT_PATH), name))
        self.folder = f"{place}-spans"

    def keep(self, spans: Sequence[Step]) -> None:
        """Write spans to a file of their own. Raises `OSError` if there is no room for them."""
        if not spans:
            return
        make_folder(os.path.dirname(self.folder))
        os.makedirs(self.folder, 0o700, exist_ok=True)
        path = os.path.join(self.folder, os.urandom(8).hex())
        try:
            with open(path, "wb", opener=owners_alone) as file:
                file.write(encode(spans))
            os.replace(path, f"{path}.json")
        except OSError:
            with suppress(OSError):
                os.remove(path)
            raise

    def hand_over(self, store: Callable[[list[Step]], object]) -> None:
        """Store the waiting spans. Two processes may do so at once, as no span is stored twice."""
        for name in os.listdir(self.folder) if os.path.isdir(self.folder) else ():
            if not name.endswith(".json"):
                continue
            path = os.path.join(self.folder, name)
            with suppress(FileNotFoundError):
                with open(path, "rb") as file:
                    data = file.read()
                try:
                    store(msgspec.json.decode(data, type=list[Step]))
                    os.remove(path)
                except msgspec.DecodeError:  # A loss of power can leave a file incomplete.
                    os.replace(path, f"{path}.damaged")
