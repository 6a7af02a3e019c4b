"""Look through a stored trace, fork it, and keep the result as a test."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from tallymark.agents.tools import Tool, by_name
from tallymark.core.errors import UsageError
from tallymark.core.files import PathLike
from tallymark.core.location import Location
from tallymark.core.loop import run_sync
from tallymark.core.scope import RunScope, inside, watching_calls
from tallymark.core.settings import positive_int, text_list
from tallymark.core.usage import total_cost
from tallymark.core.values import as_text, count, for_stdout
from tallymark.datasets.regressions import append_case, case_from_trace
from tallymark.messages.chat import is_chat, text_of
from tallymark.messages.traces.step import Step
from tallymark.messages.traces.trace import Trace
from tallymark.models.client import as_client
from tallymark.replaying.divergence import ReplayComparison, first_divergence
from tallymark.replaying.recording import Recording
from tallymark.replaying.rerun import Changes, Rerun
from tallymark.reports.trace_text import trace_text
from tallymark.store.runs import Store
from tallymark.store.traces import Traces
from tallymark.tracing import spans
from tallymark.tracing.stored import load_trace


class Replay:
    """A stored trace, as numbered steps that can be inspected and run again.

    `Replay.load(trace_id)` opens one, and `fork_at(step)` starts a rerun from one of its steps.

    Args:
        trace: The trace.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.
    """

    def __init__(self, trace: Trace, db: Location | Store = None) -> None:
        self.trace, self.db = trace, db

    @classmethod
    def load(cls, trace_id: str, *, db: Location = None) -> Self:
        """Open a stored trace for inspection and replay.

        Args:
            trace_id: The trace's id, the start of its id, or `"latest"`.
            db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

        Returns:
            The replay, whose steps can be listed with `steps()` and forked with `fork_at()`.
        """
        return cls(load_trace(trace_id, db=db), db)

    @classmethod
    def from_platform(cls, trace_id: str, *, db: Location = None) -> Self:
        """Open a trace that is on the team server. Reruns are made here, and stored in `db`."""
        from tallymark.remote.connection import connection

        return cls(Trace(connection().call("GET", ["traces", trace_id], list[Step])), db)

    def steps(self) -> list[Step]:
        """Return the agent's steps. `fork_at` counts them from 0."""
        return list(self.trace.steps)

    def inspect(self, step: int) -> Step:
        """Return one step."""
        if type(step) is not int or not 0 <= step < len(self.trace.steps):
            size = count(len(self.trace.steps), "step")
            raise UsageError(f"The trace has {size}, numbered from 0, and no step {step!r}.")
        return self.trace.steps[step]

    def summary(self) -> str:
        """Return the steps as text."""
        return for_stdout(trace_text(self.trace))

    def fork_at(self, step: int) -> "ForkedReplay":
        """Prepare to rerun the trace from one step, keeping the steps before it as recorded.

        Args:
            step: The position in `steps()` of the first step to run again, counting from 0.

        Returns:
            A fork, which can be modified and then run with `rerun()`.

        Raises:
            UsageError: If the trace cannot be rerun from that step.
        """
        self.inspect(step)
        Recording(self.trace, step)  # raises if the trace cannot be forked here
        return ForkedReplay(self, step)

    def __repr__(self) -> str:
        return self.summary()


class ReplayResult(Struct, frozen=True, kw_only=True):
    """What a rerun of a trace did.

    Attributes:
        original_output: The answer in the trace. `new_output` is that of the rerun.
        steps: The rerun's steps.
        comparison: Where the rerun first differs from the trace.
        tool_dispositions: For each tool call, whether it was replayed, run or blocked.
        cost: What the rerun's model calls cost, if that is known.
    """

    input: Any
    original_output: Any
    new_output: Any
    steps: list[Step]
    """The new steps only."""
    comparison: ReplayComparison
    tool_dispositions: list[dict[str, Any]]
    """Each call's `name`, `arguments` and `disposition`: recorded, stubbed, live or blocked."""
    cost: float | None
    trace_id: str | None
    source_trace_id: str
    fork_step: int
    modifications: dict[str, Any]

    @property
    def steps_executed(self) -> int:
        """How many steps were run anew."""
        return len(self.steps)

    @property
    def blocked_tool_calls(self) -> list[dict[str, Any]]:
        """The calls that the recording could not answer, and that did not run."""
        return [call for call in self.tool_dispositions if call["disposition"] == "blocked"]

    def save_as_test(
        self,
        dataset_path: PathLike,
        input: Any = None,
        expected_output: Any = None,
        source_trace_id: str | None = None,
        *,
        fork_step: int | None = None,
        modifications: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Add a case to a JSONL file, and return it. With nothing expected, it needs review."""
        case = case_from_trace(
            self.input if input is None else input,
            expected_output,
            self.new_output,
            source_trace_id or self.source_trace_id,
            fixed_trace_id=self.trace_id,
            fork_step=self.fork_step if fork_step is None else fork_step,
            modifications=modifications or self.modifications or None,
        )
        append_case(dataset_path, case)
        return case

    def __repr__(self) -> str:
        blocked = ", ".join(call["name"] for call in self.blocked_tool_calls)
        lines = [str(self.comparison), *([f"Blocked: {blocked}"] if blocked else [])]
        return for_stdout("\n".join([*lines, f"Output: {self.new_output!r}"]))


class ForkedReplay:
    """A trace that is to be run again from one of its steps. `Replay.fork_at` makes one.

    Each method that changes something returns the fork, so that they can be chained. `rerun()` then
    carries the changes out, and returns a `ReplayResult`.
    """

    def __init__(self, replay: Replay, step: int) -> None:
        self._replay, self._step, self._changes = replay, step, Changes()

    @property
    def system_prompt(self) -> str:
        """The system prompt that the recording has at the fork."""
        messages = Recording(self._replay.trace, self._step).messages
        told = (m.get("content") for m in messages if m["role"] in ("system", "developer"))
        return "\n\n".join(filter(None, map(text_of, told)))

    def modify_prompt(self, new_prompt: str) -> Self:
        """Replace the system prompt."""
        return self._with(prompt=as_text(new_prompt))

    def modify_input(self, new_input: Any) -> Self:
        """Replace the user's last message."""
        return self._with(input=as_text(new_input))

    def with_model(self, llm: Any) -> Self:
        """Ask another model: an `LLMClient`, `"provider:model"` or a function."""
        return self._with(llm=as_client(llm))

    def modify_config(
        self, *, model: Any = None, max_steps: int | None = None, **parameters: Any
    ) -> Self:
        """Set the model, the limit on its calls, or parameters such as `temperature`."""
        if model is not None:
            self.with_model(model)
        if max_steps is not None:
            self._with(max_steps=positive_int("max_steps", max_steps))
        return self._with(parameters=self._changes.parameters | parameters)

    def with_tools(self, tools: Iterable[Any]) -> Self:
        """Give the tools' functions. None runs unless `with_tool_policy` allows it by name."""
        return self._with(tools=self._changes.tools | by_name(tools))

    def with_tool_override(self, name: str, tool: Any) -> Self:
        """Run this function in place of a tool."""
        self.with_tools([Tool(getattr(tool, "function", tool), name)])
        return self._with(live=self._changes.live | {name})

    def with_tool_stub(self, name: str, returns: Any) -> Self:
        """Answer every call of a tool with one value."""
        return self._with(stubs=self._changes.stubs | {name: returns})

    def with_tool_policy(self, policy: str = "block", *, allow: Iterable[str] = ()) -> Self:
        """Say what becomes of a call that is not in the recording, and which tools run live."""
        if policy not in ("block", "error"):
            raise UsageError('The policy is "block" or "error". Name live tools, in allow=.')
        return self._with(policy=policy, live=self._changes.live | set(text_list("allow", allow)))

    def with_determinism(self, mode: str) -> Self:
        """Ask the model (`live`), or take its replies from the recording too (`recorded`)."""
        if mode not in ("live", "recorded"):
            raise UsageError(f'The mode is "live" or "recorded", not {mode!r}.')
        return self._with(mode=mode)

    def rerun(self) -> ReplayResult:
        """Run the trace from the fork, with this fork's changes, until the model answers.

        Returns:
            The original and new outputs, the new steps, and where the two runs first differ.
        """
        return run_sync(self.arerun())

    async def arerun(self) -> ReplayResult:
        """The same as `rerun`, awaited."""
        trace, changes = self._replay.trace, self._changes
        recording = Recording(trace, self._step)
        rerun, input = Rerun(recording, changes), trace.input
        if changes.input is not None and is_chat(input):
            input = [*input[:-1], {"role": "user", "content": changes.input}]
        elif changes.input is not None:
            # Unless the input is text, only the agent's code knows how it became the message.
            input = changes.input if isinstance(input, str) else None
        with (
            spans.outside_any_trace(),
            _traced_into(self._replay.db),
            spans.step("agent", trace.agent or "replay", input, starts=True) as opened,
            watching_calls() as spent,
        ):
            await rerun.go()
            output = rerun.structured or text_of(rerun.messages[-1].get("content")) or ""
            spans.finish(opened, "agent", output)
        return ReplayResult(
            input=input,
            original_output=recording.output,
            new_output=output,
            steps=rerun.steps,
            comparison=first_divergence(recording.rest, rerun.steps),
            tool_dispositions=rerun.dispositions,
            cost=total_cost([call.cost for call in spent]),
            trace_id=opened.trace_id,
            source_trace_id=trace.id,
            fork_step=self._step,
            modifications=changes.described(),
        )

    def compare(self, new_result: ReplayResult) -> ReplayComparison:
        """Return where a rerun first differs from the recording."""
        return new_result.comparison

    def _with(self, **changes: Any) -> Self:
        self._changes = replace(self._changes, **changes)
        return self


@contextmanager
def _traced_into(db: Location | Store) -> Iterator[None]:
    """Keep the enclosed spans in a store, which may be one project's part of a database."""
    scope = RunScope(keeps_traces=False) if isinstance(db, Store) else RunScope(db=db)
    with inside(scope) as context:
        yield
    if isinstance(db, Store):
        Traces(db).add(context.spans or ())
