"""Scores, feedback and labels, which can be about an answer, a trace or a session."""

import time
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from tallymark.core.secrets import hide_secrets
from tallymark.core.values import decode, encode
from tallymark.store.runs import Store

Kind = Literal["score", "feedback", "label"]
SubjectKind = Literal["answer", "trace", "session"]

_COLUMNS = "subject_kind, subject, kind, name, author, created_at, record"
_PUT = f"""INSERT INTO assessments (project, {_COLUMNS}) VALUES {{rows}}
    ON CONFLICT (project, subject_kind, subject, kind, name, author)
    DO UPDATE SET created_at = excluded.created_at, record = excluded.record"""


class Assessment(Struct, frozen=True):
    """What one author made of one subject, under one name."""

    subject_kind: SubjectKind
    subject: str
    kind: Kind
    name: str
    author: str
    """A person or a key; or, for a score, the version of its scorer. It is empty if unknown."""
    record: dict[str, Any]
    """Its `value`, and anything that goes with that, such as a `comment`."""


def save_assessments(store: Store, assessments: Iterable[Assessment]) -> None:
    """Store assessments, each in place of its author's earlier one of that subject and name."""
    records = {
        (one.subject_kind, one.subject, one.kind, one.name, one.author): hide_secrets(one.record)
        for one in assessments
    }
    rows = [(store.project, *k, time.time(), encode(records[k]).decode()) for k in sorted(records)]
    store.database.atomically(lambda: store.database.insert(_PUT, rows))


def find_assessments(
    store: Store,
    **wanted: str,  # any of subject_kind, subject, kind, name and author
) -> list[Assessment]:
    """Return the assessments that have these values, oldest first."""
    conditions = "".join(f" AND {column} = ?" for column in wanted)
    sql = f"SELECT {_COLUMNS} FROM assessments WHERE project = ?{conditions} ORDER BY created_at"
    rows = store.database.query(sql, store.project, *wanted.values())
    return [Assessment(*key, decode(record)) for *key, _, record in rows]  # type: ignore[call-arg]
