"""Where the store is."""

import os

DEFAULT_PATH = os.path.join(".tallymark", "local.db")

Location = str | os.PathLike[str] | None


def locate(db: Location) -> str:
    """Return the path or URL of the store that `db` stands for."""
    location = os.fspath(db or os.environ.get("TALLYMARK_DB") or DEFAULT_PATH)
    return os.path.expanduser(location.removeprefix("sqlite:///"))
