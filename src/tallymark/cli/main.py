"""The entry point: turns every way of ending into the right exit code."""

import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from tallymark.cli.audit import audit
from tallymark.cli.benchmark import benchmark
from tallymark.cli.config import load_defaults
from tallymark.cli.judges import judges
from tallymark.cli.publishing import publish
from tallymark.cli.running import rescore, run, simulate
from tallymark.cli.serving import keys, serve, ui
from tallymark.cli.stored import accept, compare, delete, export, list_runs, show
from tallymark.cli.traces import curate, traces
from tallymark.core import references
from tallymark.core.errors import EvalError, UsageError
from tallymark.core.secrets import scrub
from tallymark.core.version import __version__
from tallymark.reports.text import printable

BAD_USAGE, INVALID, INTERRUPTED, BROKEN_PIPE = 2, 3, 130, 141

_LAST_WAIT = 2.0


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="tallymark")
def cli() -> None:
    """Evaluate LLM agents, and know whether to trust the answer.

    Exit codes: 0 passed, 1 quality gate failed, 2 bad usage or input, 3 run invalid,
    130 interrupted.
    """


@cli.group(
    "eval", commands=[run, list_runs, show, compare, accept, rescore, audit, curate, export, delete]
)
def eval_group() -> None:
    """Run evaluations, and work with the stored ones."""


for command in (benchmark, judges, keys, publish, serve, simulate, traces, ui):
    cli.add_command(command)


class Invocation:
    """What commands share with the process around them."""

    def __init__(self, args: Sequence[str]) -> None:
        self.args = list(args)
        self.abandoned = False
        """Whether users' code may still be running."""


def invoke(invocation: Invocation) -> int:
    """Run the command, and return its exit code."""
    try:
        # Not `cli.main`, which exits with 1, a failed gate's code, for faults of any kind.
        with cli.make_context("tallymark", list(invocation.args), obj=invocation) as context:
            context.default_map = load_defaults(cli)
            return int(cli.invoke(context) or 0)
    except click.exceptions.Exit as ended:
        return ended.exit_code
    except click.ClickException as error:
        error.show()
        return BAD_USAGE
    except EvalError as error:
        message = "\n".join([f"Error: {error}", *getattr(error, "__notes__", ())])
        click.echo(printable(scrub(message)), err=True)
        return BAD_USAGE if isinstance(error, UsageError) else INVALID
    except (KeyboardInterrupt, click.Abort) as stop:
        for note in getattr(stop, "__notes__", ()):
            click.echo(printable(note), err=True)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except BaseException:
        click.echo(printable(scrub(traceback.format_exc())), err=True)
        click.echo("Tallymark crashed, so there is no verdict.", err=True)
        return INVALID


def main() -> NoReturn:
    """Run the command as a process."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # CI ends a job with SIGTERM, which deserves the same clean stop as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    references.is_only_importer = True
    invocation = Invocation(sys.argv[1:])
    code = invoke(invocation)
    if invocation.abandoned:
        # Python waits for the threads of a pool, and a call that timed out may be stuck in one.
        timer = threading.Timer(_LAST_WAIT, os._exit, [code])
        timer.daemon = True
        timer.start()
    sys.exit(code)
