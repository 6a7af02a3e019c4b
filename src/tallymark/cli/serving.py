"""The commands that start the web application, and look after its keys."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import click

from tallymark.cli import options
from tallymark.cli.output import say
from tallymark.core.errors import optional_module
from tallymark.reports.text import local_time, printable, table
from tallymark.store.keys import Keys
from tallymark.store.runs import Store

serving = options.together(
    click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True),
    click.option(
        "--datasets",
        default="datasets",
        show_default=True,
        metavar="FOLDER",
        help="Where regression tests are saved, and cases are reviewed.",
    ),
    click.option(
        "--replay-model",
        "replay_models",
        multiple=True,
        metavar="PROVIDER:MODEL",
        help="A model to offer for replays, paid with this process's keys. May be repeated.",
    ),
    options.db,
)


@click.command()
@serving
@click.option("--open/--no-open", "opens", default=None, help="[default: on a terminal]")
def ui(port: int, datasets: str, replay_models: Sequence[str], db: str | None, opens: bool) -> None:
    """Browse runs and traces, on this machine only."""
    opens = sys.stdout.isatty() if opens is None else opens
    _serve(db, datasets, replay_models, None, port, opens)


@click.command()
@serving
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 is every address.")
def serve(
    port: int, datasets: str, replay_models: Sequence[str], db: str | None, host: str
) -> None:
    """Serve a team. Every request needs a key; each project has a folder in --datasets."""
    _serve(db, datasets, replay_models, host, port, opens=False)


def _serve(
    db: str | None, folder: str, models: Sequence[str], host: str | None, port: int, opens: bool
) -> None:
    for name in ("litestar", "uvicorn", "jinja2"):
        optional_module(name, extra="server", purpose="The web interface")
    from tallymark.models.client import as_client
    from tallymark.server import app
    from tallymark.server.site import Site

    for model in models:
        as_client(model)
    site = Site(db, folder, host is not None, models)

    def ready(url: str) -> None:
        say(printable(f"Tallymark is at {url} with the store {site.store_name}"))
        with site.store() as store:
            if site.is_team and all(key.revoked_at for key in Keys(store).all()):
                say("It has no key yet. Make one: tallymark keys create --project NAME")
        if opens:
            click.launch(url)

    with suppress(KeyboardInterrupt):  # how a server is meant to end
        app.serve(site, host or "127.0.0.1", port, ready)


@click.group()
def keys() -> None:
    """Make, list and revoke the keys of a team server. Run these where its store is."""


@keys.command()
@click.option("--project", required=True, metavar="NAME", help="A new name makes a new project.")
@click.option("--read-only", is_flag=True, help="The key cannot publish, label or change anything.")
@click.option("--name", metavar="TEXT", help="Who or what it is for.")
@options.db
def create(project: str, read_only: bool, name: str | None, db: str | None) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""

    click.echo(Keys(Store.open(db)).create(project, not read_only, name))


@keys.command("list")
@options.db
def list_keys(db: str | None) -> None:
    """List the keys by their ids, which are how they start."""

    rows = []
    for key in Keys(Store.existing(db)).all():
        access = "revoked" if key.revoked_at else "write" if key.can_write else "read"
        rows.append([key.id, key.project, access, local_time(key.created_at), key.name or ""])
    headings = ["id", "project", "access", "created", "name"]
    say(table(headings, rows) if rows else "No keys yet: tallymark keys create --project NAME")


@keys.command()
@click.argument("id")
@options.db
def revoke(id: str, db: str | None) -> None:
    """End the key with this ID at once, in browsers too."""

    key = Keys(Store.existing(db)).revoke(id)
    say(printable(f"Revoked {key.id}, of the project {key.project}."))
