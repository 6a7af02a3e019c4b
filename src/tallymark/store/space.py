"""Disk space that is set aside beside a SQLite store.

SQLite needs room in order to delete anything. Giving this file up provides that on a full disk.
"""

import os
from contextlib import suppress

_LEAST, _MOST = 2**19, 2**23


def keep_reserve(path: str) -> bool:
    """Set aside as much as the store's log could need. Returns whether that has reached its cap."""
    with suppress(OSError):  # a disk with no room for it will soon say so in other ways
        size = sum(os.path.getsize(file) for file in (path, f"{path}-wal") if os.path.exists(file))
        wanted = min(_LEAST * (1 + size // _LEAST), _MOST)
        with open(f"{path}-reserve", "ab", buffering=0, opener=owners_alone) as file:
            held = file.tell()
            # Zeros would take no room on some file systems. The last of the room is for results.
            if wanted > held and file.write(os.urandom(wanted - held)) < wanted - held:
                file.truncate(held)
        return wanted == _MOST
    return False


def release_reserve(path: str) -> None:
    """Give the space back."""
    with suppress(OSError):
        os.remove(f"{path}-reserve")


def owners_alone(path: str, flags: int) -> int:
    """Open a file, as the `opener` of `open`. If it is new, only its owner may read it."""
    return os.open(path, flags, 0o600)
