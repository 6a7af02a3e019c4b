"""Have a model write scenarios for an agent."""

from msgspec import Struct

from tallymark.agents.agent import description_of
from tallymark.core.errors import ModelError, UsageError
from tallymark.core.files import PathLike
from tallymark.core.kinds import AgentLike, ModelLike
from tallymark.core.loop import waited_for
from tallymark.core.settings import positive_int
from tallymark.models.client import as_client, default_judge
from tallymark.models.replies import BadReply
from tallymark.scorers.judges.asking import consult
from tallymark.simulation.scenarios import Scenario, SimulatedUser, check_new, save_scenarios

MAX_SCENARIOS = 200

_AT_ONCE = 10
_FORM = (
    '{"scenarios": [{"name": "<short>", "persona": "<text>", "success_criteria": ["<statement>"], '
    '"failure_criteria": ["<statement>"]}]}'
)


class Draft(Struct):
    name: str
    persona: str
    success_criteria: list[str]
    failure_criteria: list[str]


class Drafts(Struct):
    scenarios: list[Draft]


async def agenerate_scenarios(
    agent: AgentLike,
    *,
    n: int = 5,
    llm: ModelLike | None = None,
    focus: str | None = None,
    path: PathLike | None = None,
) -> list[Scenario]:
    """Have a model write distinct scenarios for an agent. `agenerate_scenarios` is awaited.

    Args:
        agent: An `Agent`, a function with a docstring, or a description.
        n: How many to write, up to 200.
        llm: The model that writes them; by default, the default judge.
        focus: What they should be about.
        path: A new JSONL file to save them in.

    Returns:
        The scenarios, each marked `model_written`.
    """
    n, client = positive_int("n", n, MAX_SCENARIOS), as_client(llm or default_judge())
    if not (about := description_of(agent)) and not focus:
        raise UsageError("Nothing says what the agent is for. Pass a description, or a focus.")
    if path is not None:
        check_new(path)
    found: list[Scenario] = []
    seen: set[str] = set()

    def keep_new(reply: Drafts) -> None:
        before = len(found)
        for draft in reply.scenarios:
            draft.success_criteria = list(filter(str.strip, draft.success_criteria))
            draft.failure_criteria = list(filter(str.strip, draft.failure_criteria))
            name = " ".join(draft.name.split())[:100]
            keys = {" ".join(text.casefold().split()) for text in (name, draft.persona)}
            if all(keys) and not keys & seen and any(draft.success_criteria) and name.isprintable():
                seen.update(keys)
                criteria = (draft.success_criteria, draft.failure_criteria)
                user = SimulatedUser(persona=draft.persona)
                found.append(Scenario(name, user, *criteria, model_written=True))
        if len(found) == before:
            raise BadReply("has no new scenario with a persona and a success criterion")

    try:
        while len(found) < n:
            data = {"assistant": about, "focus": focus, "written_already": [s.name for s in found]}
            wanted = min(_AT_ONCE, n - len(found))
            await consult(client, "scenario_writer", data, (Drafts, _FORM), keep_new, n=wanted)
    except ModelError as error:
        if found and path is not None:
            error.add_note(f"The {len(found)} that it did write are in {path}.")
        raise
    finally:
        if found and path is not None:
            save_scenarios(found[:n], path)
    return found[:n]


generate_scenarios = waited_for(agenerate_scenarios, "generate_scenarios")
