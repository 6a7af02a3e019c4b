"""Prompts: finding them, and filling them so that judged text stays data."""

import os
import re
from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

from tallymark.core.errors import UsageError, suggest
from tallymark.core.files import names_a_file
from tallymark.core.secrets import hide_secrets
from tallymark.core.values import as_text, encode, plain

_PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}|\{([A-Za-z_]\w*)\}")


@cache
def built_in_prompts() -> dict[str, str]:
    """Return the text of each prompt file that comes with the package."""
    folder = Path(__file__).with_name("prompts")
    return {file.name: file.read_text("utf-8") for file in folder.glob("*.md")}


class Template:
    """Text with `{name}` or `{{name}}` placeholders. Every other brace is just a brace."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.names = tuple(dict.fromkeys(a or b for a, b in _PLACEHOLDER.findall(text)))

    def fill(self, values: Mapping[str, str]) -> str:
        """Put in each value as it is, in one pass, so that nothing in one is a placeholder."""
        return _PLACEHOLDER.sub(lambda found: values.get(found[1] or found[2], found[0]), self.text)


def load_template(name: str, given: Any = None) -> Template:
    """Return the text or file that was `given`, else the user's or the built-in prompt `name`."""
    if isinstance(given, str) and not names_a_file(given):
        return Template(given)
    if given is None and (folder := os.environ.get("TALLYMARK_PROMPTS")):
        if not os.path.isdir(folder):
            raise UsageError(f"TALLYMARK_PROMPTS names {folder}, which is not a folder.")
        for stray in {f for f in os.listdir(folder) if f.endswith((".md", ".txt"))} - {"README.md"}:
            if stray not in built_in_prompts():
                hint = suggest(stray, built_in_prompts())
                raise UsageError(f"No judge has the prompt {stray}, which is in {folder}.{hint}")
        if os.path.exists(path := os.path.join(folder, f"{name}.md")):
            given = path
    if given is None:
        return Template(built_in_prompts()[f"{name}.md"])
    try:
        with open(os.fspath(given), encoding="utf-8-sig") as file:
            return Template(file.read())
    except (OSError, TypeError, UnicodeError) as error:
        raise UsageError(f"Could not read the prompt {given!r} as UTF-8 text: {error}.") from None


class Fence:
    """Wraps the texts of one prompt in tags that the texts themselves cannot close.

    Each tag name ends in a hash of all the texts, so no text can contain it.
    """

    def __init__(self, data: Mapping[str, Any]) -> None:
        texts = map(as_text, (plain(value, strict=True) for value in data.values()))
        self.texts = dict(zip(data, hide_secrets(list(texts)), strict=True))
        self.mark = blake2b(encode(self.texts), digest_size=4).hexdigest()

    def __getitem__(self, name: str) -> str:
        return f"<{name}-{self.mark}>\n{self.texts[name]}\n</{name}-{self.mark}>"
