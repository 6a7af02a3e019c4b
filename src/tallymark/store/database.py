"""A connection to SQLite or PostgreSQL, and the few things in which the two differ."""

import asyncio
import math
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, ClassVar, TypeVar

from tallymark.core.errors import (
    ConnectionLostError,
    StoreError,
    StoreFullError,
    UsageError,
    optional_module,
)
from tallymark.core.location import DEFAULT_PATH, Location, locate
from tallymark.core.secrets import scrub
from tallymark.core.values import encodable
from tallymark.store.space import keep_reserve, owners_alone

T = TypeVar("T")

_ROWS_PER_INSERT = 250
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR")
_LOCK_SECONDS, _OUTAGE_SECONDS = 15.0, 60.0
_REMEDIES = {
    "full": "Free some disk space.",
    "i/o": "The disk may be full or failing.",
    "lock": "Another program is holding it; close that program, or raise TALLYMARK_DB_TIMEOUT.",
    "not a database": "That file is something else; choose another path.",
    "already exists": "It holds another program's tables; choose an empty database.",
    "readonly": "Make the file and its folder writable, or choose another path.",
    "unable to open": "Check that the path is a file in a folder that you can write to.",
}


_creating = threading.Lock()


class Database:
    """One connection that any thread may use. Queries mark their parameters with `?`."""

    identity: ClassVar[str]
    """The column type of a key that the database hands out, and never twice."""
    keyed_table: ClassVar[str] = ""
    """What follows `CREATE TABLE (...)` for narrow rows that are only reached by their key."""
    like: ClassVar[str] = "LIKE"
    """The operator that matches a pattern whatever the case of its ASCII letters."""
    _begin: ClassVar[str] = "BEGIN"
    _reads_never_wait: ClassVar[bool] = False
    _errors: tuple[type[Exception], ...]

    def __init__(self, name: str) -> None:
        self.name = name
        self._lock = threading.RLock()
        self._in_transaction = self.is_migrated = False
        self.patience = _timeout(_OUTAGE_SECONDS)
        """The seconds to wait for a database server that has gone away."""
        self._open()

    def _open(self) -> None:
        with self._translated("open"):
            self._connection = self._connect()
            self.close = weakref.finalize(self, self._connection.close)
            # At exit a daemon thread may still be inside a query.
            self.close.atexit = False
            self._prepare()

    def _connect(self) -> Any:
        raise NotImplementedError

    def _prepare(self) -> None:
        raise NotImplementedError

    def _execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        return self._connection.execute(sql, parameters)

    def has_table(self, name: str) -> bool:
        """Tell whether a table exists."""
        raise NotImplementedError

    def take_turn(self, job: str) -> None:
        """Keep other connections from this job until the current transaction ends."""

    def check_encoding(self) -> None:
        """Refuse a database that could not hold every text."""

    def keep_reserve(self, coming: int) -> None:
        """Set aside the disk space that deleting a run would need after a write of this size."""

    def copy_log(self) -> None:
        """Move earlier transactions to their places now, so that a later commit need not."""

    def empty_log(self) -> None:
        """Free the disk space that earlier transactions still take up."""

    def give_back_space(self, pages: int) -> int:
        """Return some unused pages to the file system, and return how many are left."""
        return 0

    def _is_lost(self) -> bool:
        return False

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """Return the rows of a query."""
        return self._persistently("read", lambda: list(self._execute(sql, parameters).fetchall()))

    async def look_up(self, sql: str, *parameters: Any) -> list[Any]:
        """Return the rows of a query by key, without holding up the event loop."""
        if self._reads_never_wait and self._lock.acquire(blocking=False):
            try:
                return self.query(sql, *parameters)
            finally:
                self._lock.release()
        return await asyncio.to_thread(self.query, sql, *parameters)

    def execute(self, sql: str, *parameters: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        return self._persistently("write to", lambda: int(self._execute(sql, parameters).rowcount))

    def atomically(self, write: Callable[[], T]) -> T:
        """Call a function in a transaction; and again, if the connection is lost meanwhile."""

        def attempt() -> T:
            with self.transaction():
                return write()

        return self._persistently("write to", attempt)

    def _persistently(self, action: str, work: Callable[[], T]) -> T:
        """Do something that is safe to repeat, connecting again if the server has gone away.

        Inside a transaction nothing is repeated, as the statements before it are lost too.
        """
        with self._lock:
            deadline, pause = None, 0.05
            while True:
                try:
                    if self._is_lost() and not self._in_transaction:
                        self._open()
                    with self._translated(action):
                        return work()
                except ConnectionLostError:
                    if self._in_transaction or time.monotonic() > (deadline or math.inf):
                        raise
                    time.sleep(pause if deadline else 0)
                    deadline = deadline or time.monotonic() + self.patience
                    pause = min(2 * pause, 1)

    def insert(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        """Run an `INSERT` whose `{rows}` stands for its values, and return how many it changed.

        Many rows go in one statement: each statement gives up the GIL, and getting it back
        from a busy thread takes milliseconds.
        """
        changed = 0
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            chunk = rows[start : start + _ROWS_PER_INSERT]
            marks = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            changed += self.execute(sql.format(rows=marks), *chain.from_iterable(chunk))
        return changed

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make all of the enclosed writes, or none. One inside another is part of it."""
        with self._lock:
            if self._in_transaction:
                yield
                return
            self.execute(self._begin)
            try:
                self._in_transaction = True
                yield
                self.execute("COMMIT")
            except BaseException:
                with suppress(*self._errors):  # a full disk has rolled it back already
                    self._execute("ROLLBACK")
                raise
            finally:
                self._in_transaction = False

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            cause = " ".join(str(error).split())
            remedy = next((text for key, text in _REMEDIES.items() if key in cause.lower()), "")
            message = f"Could not {action} the store {self.name}: {cause}. {remedy}"
            is_full = getattr(error, "sqlite_errorname", "").startswith(_NO_ROOM)
            kind = StoreFullError if is_full else StoreError
            kind = ConnectionLostError if self._is_lost() else kind
            raise kind(scrub(message).strip()) from None


class SQLite(Database):
    """A file; or, with no path, a private database that is gone once it is closed."""

    identity = "INTEGER PRIMARY KEY AUTOINCREMENT"
    keyed_table = "WITHOUT ROWID"
    _begin = "BEGIN IMMEDIATE"
    _reads_never_wait = True
    _errors = (sqlite3.Error, OSError)

    def _connect(self) -> sqlite3.Connection:
        self._path = os.path.abspath(self.name) if self.name not in ("", ":memory:") else None
        if self._path and not os.path.exists(self._path):
            make_folder(os.path.dirname(self._path))
            # Not on a file that is there: closing it would drop this process's locks on it.
            with _creating, suppress(FileExistsError):
                open(self._path, "xb", opener=owners_alone).close()
        with _creating:
            return sqlite3.connect(
                self.name, _timeout(_LOCK_SECONDS), isolation_level=None, check_same_thread=False
            )

    def _prepare(self) -> None:
        # In WAL mode a commit survives the death of the process without waiting for the disk.
        self._execute("PRAGMA synchronous = NORMAL")
        self._execute("PRAGMA secure_delete = FAST")
        deadline = time.monotonic() + _timeout(_LOCK_SECONDS)
        while True:
            try:
                if self._path and not os.path.getsize(self._path):
                    # Only one span of a model's call fits in a page of the default size.
                    self._execute("PRAGMA page_size = 8192")
                    self._execute("PRAGMA auto_vacuum = INCREMENTAL")
                self._execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                # Two processes that create one file at once: SQLite does not wait here.
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def keep_reserve(self, coming: int) -> None:
        if self._path and not keep_reserve(self._path, coming):
            with self._translated("write to"):
                raise sqlite3.OperationalError("database or disk is full")

    def copy_log(self) -> None:
        self.query("PRAGMA wal_checkpoint(PASSIVE)")

    def empty_log(self) -> None:
        # Waiting for a reader would hold up every writer meanwhile.
        with self._lock, suppress(StoreError):
            try:
                self.query("PRAGMA busy_timeout = 0")
                self.query("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.query(f"PRAGMA busy_timeout = {int(_timeout(_LOCK_SECONDS) * 1000)}")

    def give_back_space(self, pages: int) -> int:
        with self._lock, self._translated("shrink"):
            if self._execute("PRAGMA auto_vacuum").fetchone()[0]:
                self._connection.executescript(f"PRAGMA incremental_vacuum({pages})")
            else:  # an older file can only be rebuilt, which needs room for a copy
                try:
                    self._connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
                except sqlite3.OperationalError:
                    return 0
            self.empty_log()
            return int(self._execute("PRAGMA freelist_count").fetchone()[0])

    def private_copy(self) -> "SQLite":
        """Return a private database with the same contents."""
        copy = SQLite("")
        with self._lock, self._translated("copy"):
            self._connection.backup(copy._connection)
        copy.is_migrated = self.is_migrated
        return copy


class PostgreSQL(Database):
    """A database on a PostgreSQL server."""

    identity = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    like = "ILIKE"

    def __init__(self, url: str) -> None:
        self._url = url
        self._driver = optional_module("psycopg", extra="postgres", purpose="A PostgreSQL store")
        self._errors = (self._driver.Error,)
        super().__init__(scrub(url))

    def _connect(self) -> Any:
        return self._driver.connect(
            self._url, autocommit=True, connect_timeout=10, client_encoding="utf8"
        )

    def _is_lost(self) -> bool:
        return hasattr(self, "_connection") and bool(self._connection.broken)

    def check_encoding(self) -> None:
        [(encoding,)] = self.query("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):  # the second holds any bytes
            raise StoreError(
                f"The store {self.name} has the encoding {encoding}, which cannot hold every text. "
                "Use a database that is made with: CREATE DATABASE name ENCODING 'UTF8' TEMPLATE "
                "template0"
            )

    def _prepare(self) -> None:
        self._execute(f"SET lock_timeout = {max(1, int(_timeout(_LOCK_SECONDS) * 1000))}")

    def _execute(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        return self._connection.execute(sql.replace("?", "%s"), parameters)

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(self.query(sql, name))

    def take_turn(self, job: str) -> None:
        self.query("SELECT pg_advisory_xact_lock(hashtext(?))", job)


def storable(text: str) -> str:
    """Return text without what a database refuses in a column: NUL, and half a surrogate pair."""
    return encodable(text).replace("\0", "")


def exists(db: Location) -> bool:
    """Tell whether there may be a store at `db`, without making one."""
    location = locate(db)
    return "://" in location or os.path.exists(location)


def connect(db: Location) -> Database:
    """Open the database at a path or URL, making a missing file."""
    location = locate(db)
    if location.startswith(("postgresql://", "postgres://")):
        return PostgreSQL(location)
    if "://" in location:
        raise UsageError(f"The store must be a path or a postgresql:// URL, not {scrub(location)}.")
    return SQLite(location)


def _timeout(default: float) -> float:
    setting = os.environ.get("TALLYMARK_DB_TIMEOUT") or default
    try:
        return float(setting)
    except ValueError:
        raise UsageError(f"TALLYMARK_DB_TIMEOUT must be seconds, not {setting!r}.") from None


def make_folder(folder: str) -> None:
    """Make the store's folder and keep it out of git, unless the folder is the user's own."""
    if not os.path.isdir(folder) or os.path.basename(folder) == os.path.dirname(DEFAULT_PATH):
        os.makedirs(folder, 0o700, exist_ok=True)
        path = os.path.join(folder, ".gitignore")
        with suppress(FileExistsError), open(path, "x", encoding="utf-8") as file:
            file.write("*\n")
