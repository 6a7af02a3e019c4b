"""Finds the text files, such as prompts, that some code names and so probably reads."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b

_READS = r"\b(open|read\w*|load\w*|get_template|from_file)\("
_TEXT_FILE = r"[^\n\0]+\.(txt|md|jsonl?|ya?ml|toml|ini|csv|prompt|j2|jinja2?|xml|html)"
_OUTPUT = r"(?i)(\b|_)(logs?|traces?|cache|out|outputs?|results|history|calls)(\b|_)"
_DEEPEST = 3


def hashes_of_files(
    texts: set[str], folders: Iterable[str], written: set[str], code: Iterable[str]
) -> dict[str, str]:
    """Return a hash of each file that the texts name, alone or as the parts of a path in a folder.

    Files that the code writes, or that are named like a log, are its state and are left out.
    """
    names = {os.path.basename(text) for text in texts if re.fullmatch(_TEXT_FILE, text)}
    names = {name for name in names - written if not re.search(_OUTPUT, name)}
    if not names or not any(re.search(_READS, text) for text in code):
        return {}
    steps = {step for text in texts for step in re.split(r"[/\\]", text)}
    places = {os.path.dirname(text) for text in texts if os.path.basename(text) in names}
    places |= {*filter(os.path.isabs, texts), *folders, *map(os.path.dirname, folders), "."}
    found: dict[str, set[str]] = {}
    for _ in range(_DEEPEST + 1):
        entries = [(place, name) for place in places for name in _listed(place) & steps]
        for place, name in (entry for entry in entries if entry[1] in names):
            with suppress(OSError), open(os.path.join(place, name), "rb") as file:
                content = file.read().replace(b"\r\n", b"\n")
                found.setdefault(name, set()).add(blake2b(content, digest_size=8).hexdigest())
        places = {os.path.join(*entry) for entry in entries}
    return {name: "".join(sorted(hashes)) for name, hashes in found.items()}


def _listed(folder: str) -> set[str]:
    with suppress(OSError, ValueError):
        return set(os.listdir(folder))
    return set()
