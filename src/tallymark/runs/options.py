"""The options of a run. Each is declared here, once, for Python and for the command line."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast

from typing_extensions import TypedDict

from tallymark.core.errors import UsageError
from tallymark.core.kinds import ModelLike, RunLike
from tallymark.core.location import Location
from tallymark.core.run import MAX_REPEATS, check_run_name
from tallymark.core.settings import non_negative, positive_int, proportion
from tallymark.store.cache import DEFAULT_DAYS

F = TypeVar("F", bound=Callable[..., Any])

OF_A_BASELINE = ("baseline", "baseline_tolerance", "max_reruns")
CONCURRENCY = 4
MAX_CONCURRENCY = 10_000


class Option(NamedTuple):
    """An option's default and help text, and the function that checks a value which is given."""

    default: Any
    help: str
    metavar: str | None = None
    check: Callable[[str, Any], Any] | None = None


def _timeout(name: str, value: Any) -> float | None:
    if not (seconds := non_negative(name, value)):
        raise UsageError("timeout must be more than 0 seconds; inf waits for ever.")
    return None if seconds == float("inf") else seconds


def _cost_limit(name: str, value: Any) -> float:
    if not (dollars := non_negative(name, value)):
        raise UsageError("max_cost_usd must be more than 0: cases under way are paid for.")
    return dollars


def _rerun_limit(name: str, value: Any) -> int:
    return 0 if value == 0 else positive_int(name, value)


def _backend(name: str, value: Any) -> Any:
    if value not in ("local", "ray"):
        raise UsageError(f'backend is "local" or "ray", not {value!r}.')
    return value


_repeats = partial(positive_int, most=MAX_REPEATS)
_concurrency = partial(positive_int, most=MAX_CONCURRENCY)


class RunOptions(TypedDict, total=False, extra_items=Any):  # type: ignore[call-arg]
    """The keywords that say how a run is carried out.

    `evaluate`, `rescore`, `simulate` and `Benchmark.run` take them. Any other keyword is a field
    for the scorers, for every case that has none of its own.
    """

    run_name: Annotated[
        str | None, Option(None, "A name to find the run by, besides its id.", "NAME")
    ]
    resume: Annotated[
        str | None, Option(None, "The run in which to do what is missing or errored.", "RUN")
    ]
    baseline: Annotated[
        RunLike | None,
        Option(None, "An earlier run. Cases are run again until a gate against it is settled."),
    ]
    baseline_tolerance: Annotated[
        float, Option(0.0, "The `tolerance` of that gate, which saves reruns.", check=proportion)
    ]
    max_reruns: Annotated[
        int | None,
        Option(
            None,
            "The most reruns to settle it; else 6 for each case, and 600 at least.",
            "N",
            _rerun_limit,
        ),
    ]
    timeout: Annotated[
        float | None,
        Option(600, "The seconds after which an agent's call is an error.", "SECONDS", _timeout),
    ]
    repeats: Annotated[int, Option(1, "How many times each case is run.", "N", _repeats)]
    judge: Annotated[
        ModelLike | None, Option(None, "The model for judges that have none.", "PROVIDER:MODEL")
    ]
    cache: Annotated[bool, Option(True, "Whether to use the cache of judges' replies.")]
    cache_days: Annotated[
        float, Option(DEFAULT_DAYS, "Use no cached reply that is older.", "DAYS", non_negative)
    ]
    check_judges: Annotated[
        bool, Option(True, "Whether to show wrong answers to a judge that passes nearly all.")
    ]
    max_cost_usd: Annotated[
        float | None, Option(None, "Start no more cases once this is spent.", "USD", _cost_limit)
    ]
    backend: Annotated[
        Literal["local", "ray"],
        Option("local", "With ray, use RAY_ADDRESS, else every core.", "local|ray", _backend),
    ]
    persist: Annotated[bool, Option(True, "Whether to keep the run in the store.")]
    db: Annotated[
        Location,
        Option(None, "The store; else TALLYMARK_DB, else .tallymark/local.db.", "PATH|URL"),
    ]
    progress: Annotated[
        bool | None, Option(None, "Whether to show progress; by default, on a terminal.")
    ]


class Options(RunOptions, total=False):
    """Every option with its value. `concurrency` is apart, as Python takes it by position too."""

    concurrency: Annotated[
        int, Option(CONCURRENCY, "How many cases are under way at once.", "N", _concurrency)
    ]


DECLARED: dict[str, Option] = {
    name: annotation.__metadata__[0] for name, annotation in Options.__annotations__.items()
}


def read_options(
    given: Mapping[str, Any], *, leave_out: Collection[str] = ()
) -> tuple[Options, dict[str, Any]]:
    """Split a call's keywords into its checked options, and the fields for its scorers.

    The options in `leave_out` do not apply to this kind of run, and keep their defaults.
    """
    options, others = {name: option.default for name, option in DECLARED.items()}, dict(given)
    for name in [name for name in given if name in DECLARED and name not in leave_out]:
        value, (default, _, _, check) = others.pop(name), DECLARED[name]
        is_unset = value is None and (default is None or name == "timeout")
        if isinstance(default, bool) and isinstance(value, str):
            raise UsageError(f"{name} is True or False, not {value!r}.")
        options[name] = value if check is None or is_unset else check(name, value)
    check_run_name(options["run_name"])
    if not isinstance(options["resume"], str | None):
        raise UsageError(f"resume is the id or the name of a run, not {options['resume']!r}.")
    if options["resume"] is not None and not options["persist"]:
        raise UsageError("Only a stored run can be resumed, so persist must be on.")
    return cast(Options, options), others


def documents_options(*leave_out: str) -> Callable[[F], F]:
    """Add the options that a function takes to its docstring, for `help()`."""

    def decorate(function: F) -> F:
        lines = (
            f"        {name}: {option.help} The default is {option.default!r}.\n"
            for name, option in DECLARED.items()
            if name not in (*leave_out, "concurrency")
        )
        function.__doc__ = f"{(function.__doc__ or '').rstrip()}\n\n    Options:\n{''.join(lines)}"
        return function

    return decorate
