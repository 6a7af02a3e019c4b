"""Writing files so that a failure leaves the old one whole."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from tallymark.core.errors import UsageError

PathLike = str | os.PathLike[str]

_FORMULA = re.compile(r"(?![+-](?:\d+(?:\.\d+)?|\.\d+)\Z)\s*[=+\-@]")


@contextmanager
def replacing(path: PathLike, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Write a file that takes the place of `path` once it is complete."""
    # A device or a pipe, such as /dev/stdout, can only be written in place.
    in_place = os.path.exists(path) and not os.path.isfile(path)
    target = os.fspath(path) if in_place else os.path.realpath(os.path.expanduser(path))
    draft = target if in_place else f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        with open(draft, "w", encoding=encoding, errors="replace", newline="") as file:
            yield file
        if not in_place:
            with suppress(FileNotFoundError):
                os.chmod(draft, os.stat(target).st_mode)
            os.replace(draft, target)
    except OSError as error:
        raise UsageError(f"Could not write {os.fspath(path)}: {error.strerror}.") from None
    finally:
        if not in_place:
            with suppress(OSError):
                os.remove(draft)


def append_lines(path: PathLike, lines: bytes) -> None:
    """Add whole lines to a UTF-8 file in one write, so that other writers' lines stay whole."""
    target = os.path.expanduser(path)
    try:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        with open(target, "a+b") as file:
            if file.seek(0, os.SEEK_END):
                file.seek(0)
                if b"\0" in file.read(4):
                    raise UsageError(f"Cannot append to {target}: save it as UTF-8 first.")
                file.seek(-1, os.SEEK_END)
                lines = lines if file.read(1) == b"\n" else b"\n" + lines
            file.write(lines)
    except OSError as error:
        raise UsageError(f"Could not write {target}: {error.strerror}.") from None


def is_taken(path: PathLike) -> bool:
    """Tell whether writing to a path would replace something."""
    return os.path.exists(os.path.expanduser(path))


def spare(path: PathLike, other: PathLike, role: str) -> None:
    """Raise `UsageError` if `path` and `other` are the same file, calling it `role`."""
    with suppress(OSError):
        if os.path.samefile(os.path.expanduser(path), os.path.expanduser(other)):
            raise UsageError(f"{os.fspath(path)} is the {role}. Write to another file.")


def shell_command(words: list[str]) -> str:
    """Return a command as this system's shell reads it."""
    from shlex import join
    from subprocess import list2cmdline

    return list2cmdline(words) if os.name == "nt" else join(words)


def check_writable(path: PathLike) -> None:
    """Refuse now a file that could not be written once the work is done."""
    existing = os.path.abspath(os.path.expanduser(path))
    if os.path.isdir(existing):
        raise UsageError(f"{os.fspath(path)} is a folder; name a file.")
    if os.path.exists(existing) and not os.path.isfile(existing):
        return
    existing = os.path.dirname(existing)
    while not os.path.exists(existing) and existing != os.path.dirname(existing):
        existing = os.path.dirname(existing)
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK):
        raise UsageError(f"Cannot write {os.fspath(path)}: {existing} is not a writable folder.")


def is_formula(text: str) -> bool:
    """Tell whether a spreadsheet would run this text instead of showing it."""
    return _FORMULA.match(text) is not None


def names_a_file(given: str) -> bool:
    """Tell the path of a prompt from its text."""
    return given.endswith((".md", ".txt")) and "{" not in given
