"""Where a rerun first differs from its recording."""

from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import Any

from msgspec import Struct

from tallymark.core.values import as_text, for_stdout, quoted
from tallymark.messages.chat import read_calls
from tallymark.messages.traces.step import Step
from tallymark.tracing.attributes import data


class ReplayComparison(Struct, frozen=True):
    """The first step at which two runs differ. All three are `None` if they do not."""

    diverged_at: int | None = None
    original: Step | None = None
    new: Step | None = None

    def __repr__(self) -> str:
        if self.diverged_at is None:
            return "The rerun does what the recording did."
        then, now = (quoted(_gist(s), 300) if s else "nothing" for s in (self.original, self.new))
        head = f"The rerun diverges at step {self.diverged_at}."
        return for_stdout(f"{head}\n  before  {then}\n  now     {now}")


def first_divergence(original: Sequence[tuple[int, Step]], new: Sequence[Step]) -> ReplayComparison:
    """Compare the numbered steps after a fork with those of a rerun."""
    numbers = {id(step): number for number, step in original}
    then = [step for _, step in original]
    if not any(step.kind == "tool" for step in then):  # its tools may have had no spans
        new = [step for step in new if step.kind != "tool"]
    for old, now in zip_longest(_in_order(then), _in_order(new)):
        if old is None or now is None or _gist(old) != _gist(now):
            return ReplayComparison(numbers.get(id(old), original[-1][0] + 1), old, now)
    return ReplayComparison()


def _in_order(steps: Sequence[Step]) -> list[Step]:
    """Sort each group of tool calls, since tools that ran side by side have no order."""
    ordered: list[Step] = []
    for kind, group in groupby(steps, lambda step: step.kind):
        run = list(group)
        if kind == "tool":
            run.sort(key=lambda step: as_text([step.subject, step.input]))
        ordered += run
    return ordered


def _gist(step: Step) -> Any:
    if step.kind == "tool":
        return {step.subject: step.input or {}, "gave": step.error or data(as_text(step.output))}
    reply = step.reply or {}
    return read_calls(reply["tool_calls"]) if reply.get("tool_calls") else reply.get("content")
