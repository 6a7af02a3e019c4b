"""The commands that look after judges' prompts and cache."""

import os

import click

from tallymark.cli import options
from tallymark.cli.output import say
from tallymark.core.files import is_taken, replacing
from tallymark.core.values import count
from tallymark.store.cache import clear_judge_cache


@click.group()
def judges() -> None:
    """Look after judges' prompts and cached replies."""


@judges.command()
@click.argument("folder")
def prompts(folder: str) -> None:
    """Copy the built-in prompts to FOLDER, to read and edit. Files that are there are kept."""
    from tallymark.scorers.judges.templates import built_in_prompts

    missing = {
        path: text
        for name, text in built_in_prompts().items()
        if not is_taken(path := os.path.join(folder, name))
    }
    for path, text in missing.items():
        with replacing(path) as file:
            file.write(text)
    kept = len(built_in_prompts()) - len(missing)
    say(f"Wrote {count(len(missing), 'prompt')}, and kept {kept} that {folder} had already.")
    say(f"To use your edits, set TALLYMARK_PROMPTS={folder}")


@judges.command("clear-cache")
@options.db
def clear_cache(db: str | None) -> None:
    """Forget every cached reply."""
    say(f"Removed {count(clear_judge_cache(db=db), 'cached verdict')}.")
