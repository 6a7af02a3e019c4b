"""The team server's keys, and the browsers that are signed in. Only hashes are stored."""

import time
from hashlib import sha256
from secrets import token_hex

from msgspec import Struct

from tallymark.core.errors import NotFoundError, UsageError
from tallymark.core.settings import shared_name
from tallymark.store.database import storable
from tallymark.store.runs import Store

SIGN_IN_SECONDS = 14 * 86_400

_KEYS = "SELECT id, project, name, can_write, created_at, revoked_at FROM access_keys"


class Key(Struct, frozen=True):
    """What is known of a key. Its `id` is the start of it, and is no secret."""

    id: str
    project: str
    name: str | None
    can_write: bool
    created_at: float
    revoked_at: float | None


class Keys:
    """The keys of every project in a database."""

    def __init__(self, store: Store) -> None:
        self._database = store.database

    def create(self, project: str, can_write: bool, name: str | None = None) -> str:
        """Return a new key, which cannot be shown again."""
        shared_name("project", project)
        # Each project gets a folder, and some file systems cannot tell such names apart.
        for other in {key.project for key in self.all()} - {project}:
            if other.casefold() == project.casefold():
                raise UsageError(
                    f"There is a project {other!r} already. Use that, or another name."
                )
        id = f"tm_{token_hex(4)}"
        key = f"{id}_{token_hex(20)}"
        row = (_hash(key), id, project, name and storable(name), int(can_write), time.time(), None)
        self._database.insert("INSERT INTO access_keys VALUES {rows}", [row])
        return key

    def all(self) -> list[Key]:
        """Return every key, oldest first."""
        return self._select("ORDER BY created_at")

    def revoke(self, id: str) -> Key:
        """End a key, given its id or the key itself, and the sign-ins that were made with it."""
        id = "_".join(storable(id).strip().split("_")[:2])
        sql = "UPDATE access_keys SET revoked_at = COALESCE(revoked_at, ?) WHERE id = ?"
        if not self._database.execute(sql, time.time(), id):
            raise NotFoundError("No key has that id. `tallymark keys list` shows them.")
        return self._select("WHERE id = ?", id)[0]

    def check(self, key: str) -> Key | None:
        """Return what a key is for, if it is valid."""
        return next(iter(self._select("WHERE revoked_at IS NULL AND hash = ?", _hash(key))), None)

    def sign_in(self, key: str) -> str:
        """Return a token that stands for a key, for a while."""
        token, now = token_hex(20), time.time()
        self._database.execute("DELETE FROM sign_ins WHERE expires_at < ?", now)
        row = (_hash(token), _hash(key), now + SIGN_IN_SECONDS)
        self._database.insert("INSERT INTO sign_ins VALUES {rows}", [row])
        return token

    def signed_in(self, token: str) -> Key | None:
        """Return the key that a token stands for, if both are valid."""
        found = self._select(
            "WHERE revoked_at IS NULL "
            "AND hash = (SELECT key_hash FROM sign_ins WHERE hash = ? AND expires_at > ?)",
            *(_hash(token), time.time()),
        )
        return next(iter(found), None)

    def sign_out(self, token: str) -> None:
        """End a token."""
        self._database.execute("DELETE FROM sign_ins WHERE hash = ?", _hash(token))

    def _select(self, condition: str, *values: object) -> list[Key]:
        rows = self._database.query(f"{_KEYS} {condition}", *values)
        return [Key(id, project, name, bool(w), *times) for id, project, name, w, *times in rows]


def _hash(secret: str) -> str:
    """A key is 160 random bits, so a fast hash is as safe as a slow one."""
    return sha256(secret.strip().encode(errors="replace")).hexdigest()
