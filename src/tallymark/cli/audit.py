"""The command that checks a judge against people's labels."""

from typing import Any

import click

from tallymark.cli import options
from tallymark.cli.output import say
from tallymark.core.errors import UsageError
from tallymark.core.run import LATEST
from tallymark.core.values import count
from tallymark.reports.text import printable


@click.command()
@click.argument("run", default=LATEST)
@click.option("--scorer", metavar="NAME", help="The judge, if the run has several scorers.")
@click.option("--labels", metavar="FILE", help="Columns id and label.  [default: the stored ones]")
@click.option("--save", is_flag=True, help="Keep the file's labels in the store.")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Write N random cases to label to the file of --labels, and audit nothing yet.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Chooses the sample.")
@options.show
@options.db
def audit(run: str, scorer: str | None, labels: str | None, db: str | None, **rest: Any) -> None:
    """Compare a judge's verdicts in a RUN, or the latest one, with people's labels."""
    from tallymark.auditing.agreement import disagreement_text
    from tallymark.auditing.audit import audit_judge, sample_to_label

    if (sample := rest["sample"]) is not None:
        if labels is None:
            raise UsageError("Name the file to write the sample to, as in --labels labels.csv.")
        size = count(sample_to_label(run, labels, scorer, sample, seed=rest["seed"], db=db), "case")
        say(printable(f"Wrote {size} to {labels}. Put pass or fail in its label column,"))
        say("then run this command again without --sample.")
        return
    found = audit_judge(run, scorer, labels, save=rest["save"], db=db)
    for disagreement in found.disagreements[: rest["show"]]:
        say(disagreement_text(found.scorer, disagreement) + "\n")
    say(str(found))
