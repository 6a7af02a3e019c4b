"""Versions of prompts, by name and model."""

import time
from typing import Any, Self

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.location import Location
from tallymark.core.values import decode, encode, plain
from tallymark.store.runs import Store

_WHERE = "FROM prompts WHERE project = ? AND name = ? AND model_id = ?"
_APPEND = f"""INSERT INTO prompts (project, name, model_id, version, created_at, record)
    SELECT ?, ?, ?, COALESCE(MAX(version), 0) + 1, ?, ? {_WHERE}
    ON CONFLICT DO NOTHING RETURNING version"""


class Prompt(Struct):
    """A prompt for one model, and how it did. A catalog gives it its version and its time.

    Attributes:
        name: What it is stored under, together with `model_id`.
        prompt: Its text.
        metrics: Its scores, if it has been benchmarked.
        version: Its number among the prompts of that name and model, from 1.
        created_at: When it was stored, in seconds since the epoch.
    """

    name: str
    model_id: str
    prompt: str
    metrics: dict[str, Any] | None = None
    version: int | None = None
    created_at: float | None = None


class PromptCatalog:
    """The prompts in a store. Storing adds a version, and never replaces one.

    Args:
        db_path: The store's path or URL; by default, the one that runs go to.

    Example:
        >>> with PromptCatalog() as catalog:
        ...     _ = catalog.store_prompt(Prompt("greet", "small", "Say hello."))
        ...     catalog.retrieve_last("greet", "small").version
        1
    """

    def __init__(self, db_path: Location | Store = None) -> None:
        store = db_path if isinstance(db_path, Store) else Store.open(db_path)
        self._database, self._project = store.database, store.project

    def store_prompt(self, prompt: Prompt) -> Prompt:
        """Add the next version, counting from 1, and return the prompt with it."""
        key, now = self._key(prompt.name, prompt.model_id), time.time()
        record = encode([prompt.prompt, plain(prompt.metrics)]).decode()
        with self._database.transaction():  # so that it is never sent twice
            while not (rows := self._database.query(_APPEND, *key, now, record, *key)):
                pass  # another process took that number
        prompt.version, prompt.created_at = rows[0][0], now
        return prompt

    def retrieve_last(self, name: str, model_id: str) -> Prompt | None:
        """Return the newest version, if there is one."""
        return next(iter(self._versions(name, model_id, "LIMIT 1")), None)

    def retrieve_all(self, name: str, model_id: str) -> list[Prompt]:
        """Return every version, newest first."""
        return self._versions(name, model_id, "")

    def delete_all(self, name: str, model_id: str) -> int:
        """Delete every version, and return how many there were."""
        return self._database.execute(f"DELETE {_WHERE}", *self._key(name, model_id))

    def retrieve_names(self) -> list[str]:
        """Return the prompts' names, sorted."""
        return list(self.retrieve_counts())

    def retrieve_model_ids(self) -> list[str]:
        """Return the models that have a prompt, sorted."""
        return sorted({model for models in self.retrieve_counts().values() for model in models})

    def retrieve_counts(self) -> dict[str, dict[str, int]]:
        """Return how many versions there are, by name and then by model."""
        sql = "SELECT name, model_id, COUNT(*) FROM prompts WHERE project = ? GROUP BY 1, 2"
        counts: dict[str, dict[str, int]] = {}
        for name, model_id, versions in sorted(self._database.query(sql, self._project)):
            counts.setdefault(name, {})[model_id] = versions
        return counts

    def close(self) -> None:
        """Close the connection."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _key(self, name: str, model_id: str) -> tuple[str, str, str]:
        for text in (name, model_id):
            if not isinstance(text, str) or not text or not text.isprintable():
                raise UsageError(
                    f"A prompt's name and model are each one line of text, not {text!r}."
                )
        return self._project, name, model_id

    def _versions(self, name: str, model_id: str, limit: str) -> list[Prompt]:
        sql = f"SELECT record, version, created_at {_WHERE} ORDER BY version DESC {limit}"
        return [
            Prompt(name, model_id, text, metrics, version, created_at)
            for record, version, created_at in self._database.query(sql, *self._key(name, model_id))
            for text, metrics in [decode(record)]
        ]
