"""The judge cache in the store."""

import time

from tallymark.core.location import Location
from tallymark.core.values import decode, encode
from tallymark.store.database import exists
from tallymark.store.runs import Store

DEFAULT_DAYS = 30.0

_DAY = 86_400
_PUT = """INSERT INTO judge_cache (project, key, stored_at, reply) VALUES {rows}
    ON CONFLICT (project, key)
    DO UPDATE SET stored_at = excluded.stored_at, reply = excluded.reply"""


class JudgeCache:
    """Replies that are younger than `days`. New ones are saved with the run's next results."""

    def __init__(self, store: Store, days: float) -> None:
        self._database, self._project, self._days = store.database, store.project, days
        self._unsaved: dict[str, str] = {}
        self._pruned = False

    async def get(self, key: str) -> str | None:
        """Return a reply, if there is one that has not expired."""
        rows = await self._database.look_up(
            "SELECT reply FROM judge_cache WHERE project = ? AND key = ? AND stored_at > ?",
            *(self._project, key, time.time() - self._days * _DAY),
        )
        return decode(rows[0][0]) if rows else None

    def put(self, key: str, reply: str) -> None:
        """Keep a reply."""
        self._unsaved[key] = reply

    def flush(self) -> None:
        """Save the new replies; the first time, also drop those that no run would use."""
        if not self._unsaved:
            return
        now = time.time()
        # Sorted, so that two processes never wait for each other's rows.
        rows = [
            (self._project, key, now, encode(self._unsaved.pop(key)).decode())
            for key in sorted(self._unsaved.copy())
        ]
        self._database.insert(_PUT, rows)
        if not self._pruned:
            self._pruned = True
            self._database.execute(
                "DELETE FROM judge_cache WHERE project = ? AND stored_at < ?",
                *(self._project, now - max(self._days, DEFAULT_DAYS) * _DAY),
            )


def clear_judge_cache(*, db: Location = None) -> int:
    """Forget every cached reply of a judge.

    Args:
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        How many there were.
    """
    if not exists(db):
        return 0
    store = Store.open(db)
    return store.database.execute("DELETE FROM judge_cache WHERE project = ?", store.project)
