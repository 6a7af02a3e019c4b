"""Checks a judge that passes nearly everything, by showing it answers that are plainly wrong."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

from tallymark.core.loop import together
from tallymark.core.records import Case, CaseResult, ScorerResult
from tallymark.core.run import JudgeCheck
from tallymark.core.scope import RunScope, inside
from tallymark.core.secrets import hide_secrets
from tallymark.core.totals import Tally
from tallymark.core.usage import ModelCall
from tallymark.core.values import as_text, shorten
from tallymark.scorers.base import Scorer, apply_any, with_parts
from tallymark.scorers.sample import Sample

FEWEST_CASES = 20
SUSPICIOUS_PASS_RATE = 0.9
_AT_ONCE = 4


def checkable(scorer: Scorer) -> Iterator[Scorer]:
    """Yield the judges in a scorer that can be tested with known wrong answers.

    Judges that use only plain functions as their models are left out.
    """
    if not scorer.known_wrong_cases():
        for part in scorer.parts:
            yield from checkable(part)
    elif any(client.provider != "function" for client in _clients(scorer)):
        yield scorer


def _clients(judge: Scorer) -> list[Any]:
    return [call.client for one in with_parts([judge]) for call in one.planned_calls()]


def is_suspect(name: str, judge: str, tally: Tally) -> bool:
    """Tell whether the verdicts of the scorer `name` call for a check of a judge in it."""
    verdicts = tally.passed + tally.failed
    # The rate of a combination says nothing of what its parts pass.
    return verdicts > 0 and (judge != name or tally.passed >= SUSPICIOUS_PASS_RATE * verdicts)


async def check_judges(
    judges: Iterable[tuple[str, Scorer]],
    examples: Sequence[CaseResult],
    keywords: Mapping[str, Any],
    scope: RunScope,
) -> tuple[list[JudgeCheck], list[ModelCall]]:
    """Check judges, each given with the name of the scorer that it is in.

    A wrong answer that has no input of its own is given as the answer to one of the `examples`.
    Returns what was found, and the calls that it took.
    """
    checks, calls = [], []
    for name, judge in judges:
        samples = list(map(_sample, judge.known_wrong_cases(), cycle(examples), cycle([keywords])))
        with inside(scope) as trial_context:
            # Judges that ask the same question share its answer, as they do on a case.
            trial_context.scoring, trial_context.shared = True, scope.shared
            verdicts: list[ScorerResult] = []
            for start in range(0, len(samples), _AT_ONCE):
                some = samples[start : start + _AT_ONCE]
                verdicts += await together(apply_any(judge, sample) for sample in some)
            models = dict.fromkeys(client.name for client in _clients(judge))
        calls += trial_context.calls
        checks.append(_finding(name, judge.name, " and ".join(models), samples, verdicts))
    return checks, calls


def _sample(wrong: Mapping[str, Any], example: CaseResult, keywords: Mapping[str, Any]) -> Sample:
    row = dict(wrong)
    if "input" not in row:
        context = {key: example.measured[key] for key in ("context",) if key in example.measured}
        asked = {"input": example.input, "expected": example.expected}
        row = example.fields | context | asked | row
    input, output = row.pop("input"), row.pop("output")
    expected = row.pop("expected", row.pop("expected_output", None))
    return Sample(input, output, expected, Case("", input, expected, (), row), keywords)


def _finding(
    name: str, judge: str, model: str, samples: list[Sample], verdicts: list[ScorerResult]
) -> JudgeCheck:
    pairs = list(zip(samples, verdicts, strict=True))
    unjudged = [v for v in verdicts if v.errored or v.had_no_expectation]
    # A judge that finds no claim in a false statement has missed it too.
    missed = [s for s, v in pairs if (v.passed and v.score) or (v.skipped and v not in unjudged)]
    example = as_text(missed[0].output) if missed else ""
    cause = (unjudged[0].reason or "") if unjudged else ""
    texts = [shorten(hide_secrets(text), 200) for text in (example, cause)]
    return JudgeCheck(name, judge, model, len(samples), len(missed), len(unjudged), *texts)
