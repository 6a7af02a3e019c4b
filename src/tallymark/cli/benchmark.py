"""The command that compares models."""

from collections.abc import Sequence
from typing import Any

import click

from tallymark.analysis.trust import Rules
from tallymark.cli import options
from tallymark.cli.output import say
from tallymark.core.errors import UsageError
from tallymark.core.files import check_writable, names_a_file, spare
from tallymark.core.references import load_object
from tallymark.scorers.parsing import load_judge, load_scorers, pairs


@click.command()
@click.option("--dataset", required=True, metavar="FILE", help="JSONL, JSON, CSV, TSV or xlsx.")
@options.reading
@click.option(
    "--model",
    "models",
    multiple=True,
    required=True,
    metavar="[NAME=]MODEL",
    help="provider:model, or file.py:name. Repeat it for each.",
)
@click.option(
    "--prompt", default="{content}", show_default=True, help="Text, or a .md or .txt file."
)
@click.option("--scorer", default="exact_match", show_default=True, help="As one of --scorers.")
@click.option("--pass-threshold", type=float, default=0.7, show_default=True)
@click.option("--temperature", type=float, help="For every model.")
@click.option("--max-tokens", type=int, help="For every model.")
@options.run_options("progress", "max_reruns", concurrency=16)
@click.option("--csv", metavar="FILE", help="Write the metrics as a table.")
@click.option("--json", metavar="FILE", help="Write the metrics as JSON.")
@click.option("--svg", metavar="FILE", help="Write a chart of score against cost.")
@options.validity
def benchmark(dataset: str, models: Sequence[str], prompt: str, scorer: str, **rest: Any) -> int:
    """Compare models on one prompt and dataset. Exits with 3 if any model's run is invalid."""
    from tallymark.analysis.gate import gate_run
    from tallymark.benchmarking.benchmark import Benchmark, rows_of
    from tallymark.scorers.judges.templates import load_template

    rules = Rules(None, rest.pop("max_error_rate"), rest.pop("max_skip_rate"))
    files = {kind: path for kind in ("csv", "json", "svg") if (path := rest.pop(kind))}
    for path in files.values():
        check_writable(path)
        spare(path, dataset, "dataset")
    named = pairs([model if "=" in model else f"{model}={model}" for model in models], "a=ollama:b")
    if len(named) < len(models):
        raise UsageError("Two models have one name. Give each its own, as NAME=MODEL.")
    if len(scorers := load_scorers([scorer])) != 1:
        raise UsageError("A benchmark takes one scorer.")
    clients = {name: load_object(one) if ".py:" in one else one for name, one in named.items()}
    given = {key: v for key in ("temperature", "max_tokens") if (v := rest.pop(key)) is not None}
    data, rest["judge"] = rows_of(dataset, **options.how_to_read(rest)), load_judge(rest["judge"])
    prompt = load_template("", prompt).text if names_a_file(prompt) else prompt
    contest = Benchmark(prompt, data, scorers[0], rest.pop("pass_threshold"), given)
    click.get_current_context().obj.abandoned = True  # a call may have timed out
    results = contest.run(clients, **{key: v for key, v in rest.items() if v is not None})
    say(results.summary())
    for kind, path in files.items():
        getattr(results, f"to_{kind}")(path)
    if all(gate_run(run.stored, rules) for run in results.runs.values()):
        return 0
    say(f"\nINVALID: some runs cannot be trusted. To retry errors, add --resume {results.name}")
    return 3
