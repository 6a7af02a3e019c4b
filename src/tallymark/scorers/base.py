"""The contract that every scorer keeps."""

import inspect
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Any, ClassVar, Self, overload

from msgspec import Struct

from tallymark.core.describing import describe_value
from tallymark.core.fields import (
    ANY_FIELD,
    CONTEXT_TOOLS,
    PARAMETER_FIELD,
    TOOL_CALLS,
    can_be_measured,
    field_name,
    spellings,
    spelt_out,
)
from tallymark.core.loop import is_coroutine_callable, run_sync
from tallymark.core.records import Case, ScorerResult
from tallymark.core.settings import proportion
from tallymark.core.values import fresh, is_empty, name_of, plain
from tallymark.identity.hashing import fingerprint, hash_of_code
from tallymark.messages.endings import UnfinishedReplyError
from tallymark.messages.reply import read_reply
from tallymark.scorers.results import PASS, error_result, valid_result
from tallymark.scorers.sample import Sample

CheckResult = ScorerResult | bool | float


def without_default(description: dict[str, Any], setting: str, default: Any) -> dict[str, Any]:
    """Leave a setting at its default out of a description, as stored runs may not have it."""
    if description["settings"].get(setting, default) == default:
        description["settings"].pop(setting, None)
    return description


class PlannedCall(Struct, frozen=True):
    """A call that a scorer will make. Scorers that ask a client the same `question` share it."""

    client: Any
    question: Hashable
    once: bool = False
    """Whether it is made for the whole run, not for each case."""


class Scorer:
    """Judges one output. `Scorer.code` makes a scorer of a function.

    A subclass has a `name`, the fields that it `requires`, and one method, `check`, which may be
    `def` or `async def`. One instance serves many cases at once, so keep no results on it.

    Example:
        >>> @Scorer.code("brief")
        ... def brief(output):
        ...     return len(output) < 20
        >>> brief.score(output="Yes.").outcome
        'passed'
    """

    name: str = "scorer"
    threshold: float = 0.5
    """The mark at which a plain number from `check` passes."""
    inline: ClassVar[bool] = False
    """Whether a sync `check` is quick and never blocks, so that it needs no thread."""

    parts: "tuple[Scorer, ...]" = ()
    """The scorers that this one applies."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})

    _built_in: ClassVar[bool] = True
    _reads_output: ClassVar[bool] = True
    _fails_hidden_secrets: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls._built_in = cls.__module__.startswith("tallymark.")
        if cls.name == Scorer.name:
            cls.name = field_name(cls.__name__)
        if "check" in vars(cls) and "inline" not in vars(cls):
            cls.inline = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        scorer = super().__new__(cls)
        object.__setattr__(scorer, "_arguments", (args, kwargs))
        return scorer

    @property
    def requires(self) -> tuple[str, ...]:
        """The fields without which a case is skipped."""
        return ()

    @property
    def reads(self) -> tuple[str, ...]:
        """The fields that are used when they are there."""
        return ()

    def check(self, sample: Sample) -> CheckResult | Awaitable[CheckResult]:
        """Return a `ScorerResult`, a bool, or a number from 0 to 1."""
        raise NotImplementedError(f"{type(self).__name__} must define check(self, sample)")

    def precheck(self, sample: Sample) -> None:
        """Raise `ValueError` for a case that can never be scored. Runs before any agent call."""

    def planned_calls(self) -> Sequence[PlannedCall]:
        """Return the model calls that one case takes. Raises if there is no model to call."""
        return [call for part in self.parts for call in part.planned_calls()]

    def known_wrong_cases(self) -> Sequence[dict[str, Any]]:
        """Return cases with a plainly wrong `output`, which a model that can judge will fail."""
        return ()

    def prepare(self) -> None:
        """Load what `check` needs, or raise `UsageError`. Runs once, before any agent call."""

    def score(
        self, input: Any = None, output: Any = None, expected: Any = None, **fields: Any
    ) -> ScorerResult:
        """Score a single output directly, without running an evaluation.

        Args:
            input: The input that the agent was given.
            output: The agent's answer, or an `AgentResult` that holds it.
            expected: The correct answer.
            **fields: Any other fields that the scorer reads, such as `context`.

        Returns:
            The result, with its `score`, `passed`, `outcome` and `reason`.
        """
        sample = _sample(input, output, expected, fields)
        return sample if isinstance(sample, ScorerResult) else apply(self, sample)

    async def ascore(
        self, input: Any = None, output: Any = None, expected: Any = None, **fields: Any
    ) -> ScorerResult:
        """Score one output by hand, without blocking the event loop."""
        sample = _sample(input, output, expected, fields)
        if isinstance(sample, ScorerResult):
            return sample
        return await apply_any(adapted(self, "score"), sample)

    def describe(self) -> dict[str, Any]:
        """Return what a run records of this scorer, and what resuming it checks."""
        description: dict[str, Any] = describe_value(self)
        return description

    def publish(self, name: str | None = None) -> int:
        """Share a built-in scorer's settings on the team server, and return their version."""
        from tallymark.scorers.sharing import publish_scorer

        return publish_scorer(self, name)

    @staticmethod
    def from_platform(name: str, version: int | None = None, *, llm: Any = None) -> "Scorer":
        """Make a scorer that was published. `llm` replaces the model of each judge in it."""
        from tallymark.scorers.sharing import fetch_scorer

        scorer: Scorer = fetch_scorer(name, version, llm)
        return scorer

    def __tallymark_settings__(self) -> dict[str, Any]:
        kind = type(self)
        settings: dict[str, Any] = {}
        if kind.__init__ is not object.__init__:
            args, kwargs = self._arguments
            given = inspect.signature(kind.__init__).bind_partial(self, *args, **kwargs)
            given.apply_defaults()
            names = [name for name in list(given.arguments)[1:] if name != "name"]
            settings = {name: given.arguments[name] for name in names}
            settings |= {
                name: value
                for name, value in vars(self).items()
                if name in settings and isinstance(value, str | int | float)
            }
        description = {"name": self.name, "type": kind.__name__, "settings": settings}
        if not kind._built_in:
            description["code"] = fingerprint(kind, self)
        elif functions := [v for k, v in settings.items() if inspect.isfunction(v) and k != "llm"]:
            description["code"] = f"-{hash_of_code(functions)}"
        return description

    def __tallymark_identity__(self) -> dict[str, Any]:
        loaded = () if self._built_in else type(self).prepare.__code__.co_names
        return {"arguments": self._arguments} | {k: v for k, v in vars(self).items() if k in loaded}

    @overload
    @staticmethod
    def code(name: Callable[..., Any], /) -> "CodeScorer": ...

    @overload
    @staticmethod
    def code(
        name: str | None = None, *, threshold: float = 0.5
    ) -> Callable[[Callable[..., Any]], "CodeScorer"]: ...

    @staticmethod
    def code(name: Any = None, *, threshold: float = 0.5) -> Any:
        """Make a scorer from a function. Use it as `@Scorer.code` or `@Scorer.code("name")`.

        The function, sync or async, takes a case's fields by name, such as `output` and `expected`.
        It returns a bool, a number from 0 to 1, or a `ScorerResult`.

        Args:
            name: The scorer's name; by default, the function's name.
            threshold: The lowest score that passes, when the function returns a number.

        Returns:
            The scorer if given a function, or else a decorator that makes the scorer.
        """
        if callable(name):
            return CodeScorer(name, threshold=threshold)
        return lambda function: CodeScorer(function, name, threshold)


class CodeScorer(Scorer):
    """A function as a scorer. A parameter with no default is a required field."""

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, threshold: float = 0.5
    ) -> None:
        self.function = function
        self.name = name or name_of(function).strip("<>")
        self.threshold = proportion("threshold", threshold)
        self.__doc__ = function.__doc__
        parameters = inspect.signature(function).parameters.values()
        self._named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._requires = tuple(
            p.name
            for p in self._named
            if p.default is p.empty and PARAMETER_FIELD.get(p.name) != "output"
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def requires(self) -> tuple[str, ...]:
        return self._requires

    @property
    def reads(self) -> tuple[str, ...]:
        return (ANY_FIELD,) if self._takes_all else tuple(p.name for p in self._named)

    def check(self, sample: Sample) -> Any:
        args = []
        kwargs = fresh(sample.all_fields()) if self._takes_all else {}
        for parameter in self._named:
            default = None if parameter.default is parameter.empty else parameter.default
            value = fresh(sample.get(parameter.name, default))
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[parameter.name] = value
        return self.function(*args, **kwargs)

    def __tallymark_settings__(self) -> dict[str, Any]:
        settings = {"threshold": self.threshold}
        code = fingerprint(self.function)
        return {"name": self.name, "type": "code", "settings": settings, "code": code}


class _MethodScorer(CodeScorer):
    """A subclass that overrides `score` or `ascore`, called through that method."""

    def __init__(self, scorer: Scorer, method: str) -> None:
        super().__init__(getattr(scorer, method), scorer.name, scorer.threshold)
        self._scorer, self.parts = scorer, (scorer,)
        self._requires = (*self._requires, *scorer.requires)

    def __tallymark_settings__(self) -> dict[str, Any]:
        return self._scorer.__tallymark_settings__()


def adapted(scorer: Scorer, *methods: str) -> Scorer:
    """Return a scorer whose `check` is the first of `methods` that `scorer` overrides, if any."""
    for method in methods:
        if getattr(type(scorer), method) is not getattr(Scorer, method):
            return _MethodScorer(scorer, method)
    return scorer


def with_parts(scorers: Iterable[Scorer]) -> list[Scorer]:
    """Return scorers, and all those inside them."""
    return [inner for scorer in scorers for inner in (scorer, *with_parts(scorer.parts))]


def fields_read(scorers: Iterable[Scorer]) -> set[str]:
    """Return every spelling of the fields that scorers declare, in their parts too."""
    declared = (field for one in with_parts(scorers) for field in (*one.requires, *one.reads))
    read = {spelling for field in declared for spelling in spellings(field)}
    return read | {CONTEXT_TOOLS} if "context" in read else read


def fields_used(scorers: Iterable[Scorer]) -> set[str]:
    """Return `fields_read`, with `ANY_FIELD` for a class of the user's, which need declare none."""
    every = with_parts(scorers)
    is_open = any(not (one._built_in or isinstance(one, CodeScorer)) for one in every)
    return fields_read(every) | ({ANY_FIELD} if is_open else set())


def runs_users_code(scorers: Iterable[Scorer]) -> bool:
    """Tell whether any of the scorers, or any part of one, is the user's function or class."""
    return any(not one._built_in or isinstance(one, CodeScorer) for one in with_parts(scorers))


def is_async(scorer: Scorer) -> bool:
    """Tell whether a scorer's `check` is awaited."""
    return is_coroutine_callable(
        scorer.function if isinstance(scorer, CodeScorer) else scorer.check
    )


def apply(scorer: Scorer, sample: Sample) -> ScorerResult:
    """Run a scorer on this thread. Whatever it does, the result is a valid one."""
    try:
        is_usual = scorer.requires == ("expected",) and sample.expected is not None
        if not is_usual and (unscored := _lacking(scorer, sample)) is not None:
            return unscored
        verdict = scorer.check(sample if scorer._built_in else sample.copy())
        if verdict is PASS:
            return PASS
        if hasattr(verdict, "__await__"):
            verdict = run_sync(verdict)
        return valid_result(scorer.threshold, verdict)
    except BaseException as error:
        return error_result(error)


async def aapply(scorer: Scorer, sample: Sample) -> ScorerResult:
    """Await an async scorer. Whatever it does, the result is a valid one."""
    try:
        if (unscored := _lacking(scorer, sample)) is not None:
            return unscored
        verdict: Any = scorer.check(sample if scorer._built_in else sample.copy())
        return valid_result(scorer.threshold, await verdict)
    except BaseException as error:
        return error_result(error)


async def apply_any(scorer: Scorer, sample: Sample) -> ScorerResult:
    """Await a scorer of any kind, without blocking the loop."""
    if is_async(scorer):
        return await aapply(scorer, sample)
    return apply(scorer, sample) if scorer.inline else await to_thread(apply, scorer, sample)


def _sample(
    input: Any, output: Any, expected: Any, fields: dict[str, Any]
) -> Sample | ScorerResult:
    """Build the sample for a direct `score` call, or an error result if the reply is unfinished."""
    if expected is None:
        expected = fields.pop("expected_output", None)
    expected = None if is_empty(expected) else plain(expected)
    case = Case("", input, expected, tuple(fields.pop("tags", ())), fields)
    try:
        output, measured = read_reply(output, input, None, [])
    except UnfinishedReplyError as error:
        return ScorerResult.error(str(error))
    return Sample(input, output, expected, case, {}, measured)


def _lacking(scorer: Scorer, sample: Sample) -> ScorerResult | None:
    """Return the result for a sample that lacks a required field, or `None` if it has them all."""
    unreported = None
    for field in scorer.requires:
        if sample.get(field) is None:
            if not can_be_measured(field) or (field == "conversation" and not sample.is_live):
                return ScorerResult.not_applicable(f"the case has no {spelt_out(field)}")
            if field.rpartition("|")[2] in TOOL_CALLS:
                # Not a skip: an agent that stops reporting its calls would pass every check.
                unreported = ScorerResult.error(
                    "the agent did not report its tool calls; [] means none"
                )
            elif unreported is None:
                unreported = ScorerResult.not_applicable(f"no {spelt_out(field)} was reported")
    return unreported
