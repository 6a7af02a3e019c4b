"""Disk space that is set aside beside a SQLite store.

SQLite needs room in order to delete anything. Giving this file up provides that on a full disk.
"""

import errno
import os
from contextlib import suppress

_STEP, _MOST = 2**18, 2**26
_USUAL_LOG = 9 * 2**20  # SQLite lets its log grow to 1,000 pages, and a page is 8 KB.


def keep_reserve(path: str, coming: int) -> bool:
    """Set aside room to empty the store's log after a write of `coming` bytes.

    Returns whether the disk had that room.
    """
    try:
        size = sum(os.path.getsize(file) for file in (path, f"{path}-wal") if os.path.exists(file))
        wanted = min(_STEP * (2 + (min(size, _USUAL_LOG) + 2 * coming) // _STEP), _MOST)
        with open(f"{path}-reserve", "ab", buffering=0, opener=owners_alone) as file:
            held = file.tell()
            # Zeros would take no room on some file systems.
            filling = os.urandom(_STEP) * ((wanted - held) // _STEP) if wanted > held else b""
            if file.write(filling) < len(filling):
                file.truncate(held)
                return False
            if held > 2 * wanted:
                file.truncate(wanted)
    except OSError as error:
        return error.errno not in (errno.ENOSPC, errno.EDQUOT)
    return True


def release_reserve(path: str) -> None:
    """Give the space back."""
    with suppress(OSError):
        os.remove(f"{path}-reserve")


def owners_alone(path: str, flags: int) -> int:
    """Open a file, as the `opener` of `open`. If it is new, only its owner may read it."""
    return os.open(path, flags, 0o600)
