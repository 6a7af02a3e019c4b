"""A baseline as a small file to commit: a line for each case, with its verdicts and no texts."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any, TextIO

import msgspec
from msgspec.structs import replace

from tallymark.analysis.edits import DIGEST, case_digester, is_live
from tallymark.analysis.pairing import SETTINGS_KEY
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.run import COLLECTED, DatasetInfo, RunInfo
from tallymark.core.values import as_text
from tallymark.store.runs import StoredRun

MARK = "tallymark_baseline"
_VERSION = 1


def write_baseline(run: StoredRun, file: TextIO) -> None:
    """Write a run so that a diff of two such files shows the cases whose verdicts moved."""
    spec, digest = run.info.spec, case_digester(run.info.spec, is_live(run.info.spec))
    info = replace(run.info, attempts=run.info.attempts[-1:], gated=None, check_calls=[])
    info.former_names, info.spec = {}, replace(spec, dataset=_without_folders(spec.dataset))
    file.write(f'{{\n"{MARK}": {_VERSION},\n"run": {as_text(info)},\n"cases": [')
    for number, (id, results) in enumerate(groupby(run.results(), lambda result: result.id)):
        trials = list(results)
        line: dict[str, Any] = {"id": id, "case": next(filter(None, map(digest, trials)), None)}
        line |= {"tags": trials[0].tags} if trials[0].tags else {}
        line["scores"] = _words(trials)
        if reruns := [rerun for trial in trials for rerun in trial.reruns]:
            if any(_words([rerun]) != _words(trials[:1]) for rerun in reruns):
                line["reruns"] = _words(reruns)
        if spec.kind == COLLECTED:
            details = {name: one.details or {} for name, one in trials[0].scores.items()}
            line["settings"] = {n: d[SETTINGS_KEY] for n, d in details.items() if SETTINGS_KEY in d}
        file.write(f"{',' if number else ''}\n{as_text(line)}")
    file.write("\n]\n}\n")


def read_baseline(document: dict[str, Any]) -> tuple[RunInfo, Iterator[CaseResult]]:
    """Return the run of such a file, and a result with the verdicts of each trial."""
    if document[MARK] != _VERSION:
        raise ValueError(f"it has version {document[MARK]}, which needs a later Tallymark")
    info, lines = msgspec.convert(document["run"], RunInfo), document["cases"]
    for id, times in Counter(line["id"] for line in lines).most_common(1):
        if times > 1:
            raise ValueError(f"the case {id!r} is there {times} times")
    if len(lines) != info.spec.dataset.size:
        raise ValueError(f"it has {len(lines)} of the run's {info.spec.dataset.size} cases")

    def results() -> Iterator[CaseResult]:
        for index, line in enumerate(lines):
            settings = line.get("settings", {})
            reruns = list(_trials(line.get("reruns", {}), settings))
            for repeat, scores in enumerate(_trials(line["scores"], settings)):
                case = {
                    "id": line["id"],
                    "index": index,
                    "input": None,
                    "tags": line.get("tags", ()),
                }
                result = msgspec.convert(case | {"fields": {DIGEST: line["case"]}}, CaseResult)
                again = tuple(replace(result, scores=one) for one in reruns if not repeat)
                yield replace(result, scores=scores, repeat=repeat, reruns=again)

    return info, results()


def _without_folders(dataset: DatasetInfo) -> DatasetInfo:
    """Leave out where a dataset's file is on this machine."""
    name = os.path.basename(dataset.name) if os.path.isabs(dataset.name) else dataset.name
    is_a_path = os.path.isabs(dataset.identity or "")
    return replace(dataset, name=name, identity=None if is_a_path else dataset.identity)


def _words(trials: list[CaseResult]) -> dict[str, str]:
    return {name: ", ".join(_word(one.scores[name]) for one in trials) for name in trials[0].scores}


def _trials(words: dict[str, Any], settings: dict[str, str]) -> Iterator[dict[str, ScorerResult]]:
    for trial in zip(*(str(text).split(",") for text in words.values()), strict=True):
        yield {n: _verdict(w, settings.get(n)) for n, w in zip(words, trial, strict=True)}


def _word(verdict: ScorerResult) -> str:
    is_plain = verdict.score in (None, float(verdict.passed))
    return verdict.outcome if is_plain else f"{verdict.outcome} {verdict.score:.7g}"


def _verdict(word: str, settings: str | None) -> ScorerResult:
    outcome, _, score = word.strip().partition(" ")
    details = {SETTINGS_KEY: settings} if settings else None
    if outcome in ("errored", "skipped"):
        return ScorerResult(errored=outcome == "errored", skipped=outcome == "skipped")
    if outcome not in ("passed", "failed"):
        raise ValueError(f"{word.strip()!r} is not passed, failed, errored or skipped")
    passed = outcome == "passed"
    return ScorerResult(float(score or passed), passed, details=details)
