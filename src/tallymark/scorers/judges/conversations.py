"""Scorers of a whole conversation."""

import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, ClassVar

from tallymark.core.kinds import ModelLike
from tallymark.core.records import ScorerResult
from tallymark.core.values import as_text, quoted
from tallymark.messages.chat import is_chat, read_chat
from tallymark.messages.turns import new_answers
from tallymark.scorers.expected import NO_TEXT, references, text_in
from tallymark.scorers.judges.base import HeuristicOrJudge, Judge
from tallymark.scorers.judges.qualities import ReadyJudge
from tallymark.scorers.sample import Sample
from tallymark.scorers.words import words

_CORRECTION = re.compile(
    r"(?i)\b(?:i was (?:wrong|mistaken)|my (?:mistake|error)|i misspoke|i take that back|"
    r"let me correct|scratch that|correction:|actually,? no\b|that(?:'s| is| was) "
    r"(?:incorrect|not (?:right|correct))|contrary to what i said|ignore what i said)"
)
_ITEM = re.compile(r"(?m)^[ \t]*(?:[-*•]|\d+[.)])[ \t]+(.+)")
_FILLERS = frozenset(
    words(
        "a an and are as at be been but by can do does for from has have in into is it its of on "
        "or should that the their them then they this to was were will with"
    )
)
_TOPIC_OVERLAP = 0.05


def turns_of(sample: Sample) -> list[dict[str, str]]:
    """Return the conversation, up to and including the output."""
    given = sample.get("conversation")
    turns = [] if given is None else read_chat(given).turns
    output = sample.text.strip()
    said = [turn["content"].strip() for turn in turns if turn["role"] == "assistant"]
    # An agent's own messages hold its answer, and so does a record with no agent run on it.
    is_whole = "messages" in sample.measured or not sample.is_live
    if is_whole and (not output or said[-1:] == [output]):
        return turns
    if (not turns or turns[-1]["role"] == "assistant") and not is_chat(sample.input):
        if asked := as_text(sample.input):
            turns.append({"role": "user", "content": asked})
    return [*turns, {"role": "assistant", "content": output}]


def _own_words(sample: Sample) -> str:
    """Return what the assistant said; of a live agent, only what it said in this trial."""
    return text_in(new_answers(sample.history if sample.is_live else None, turns_of(sample)))


class _OfConversation(Judge):
    """Shows a judge the conversation, turn by turn."""

    needs: ClassVar[tuple[str, ...]] = ("conversation",)
    shows: tuple[str, ...] = ("conversation",)
    whole_case = True

    def precheck(self, sample: Sample) -> None:
        turns_of(sample)

    def case(self, sample: Sample) -> Mapping[str, Any]:
        # Each turn has its own fence, so that one cannot pass itself off as the next.
        turns = turns_of(sample)
        return {
            f"{re.sub(r'[^a-z]', '', t['role'])}{n}": t["content"] for n, t in enumerate(turns, 1)
        }

    def reason_to_skip(self, sample: Sample) -> str | None:
        has_answer = any(turn["role"] == "assistant" for turn in turns_of(sample))
        return None if has_answer else "the assistant says nothing in the conversation"


@dataclass(frozen=True, kw_only=True)
class ConversationCoherence(_OfConversation, HeuristicOrJudge):
    """Whether the assistant keeps to the thread and does not contradict itself.

    Args:
        mode: `"llm"` asks a model. `"heuristic"` looks at the words alone, and costs nothing.
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
        name: Its name in results and in thresholds.
    """

    name: str = "conversation_coherence"
    prompt = "conversation_coherence"

    def estimate(self, sample: Sample) -> ScorerResult:
        turns = [turn for turn in turns_of(sample) if turn["role"] in ("user", "assistant")]
        if len(turns) < 2:
            return ScorerResult.not_applicable("the conversation has only one turn")
        faults = []
        bags = [set(words(turn["content"])) for turn in turns]
        for number, (before, now) in enumerate(pairwise(bags), 2):
            if found := _CORRECTION.search(turns[number - 1]["content"].replace("\u2019", "'")):
                faults.append(f"turn {number} has a correction ({quoted(found[0])})")
            if not now or len(before & now) < _TOPIC_OVERLAP * len(before | now):
                faults.append(f"turn {number} shares hardly a word with the one before")
        score = 1 - len(faults) / (2 * (len(turns) - 1))
        return ScorerResult(score, reason="; ".join(faults[:5]) or None)


@dataclass(frozen=True, kw_only=True)
class GoalCompletion(_OfConversation, HeuristicOrJudge):
    """Whether the assistant met the case's `goal`, or else its expected value.

    Args:
        mode: `"llm"` asks a model. `"heuristic"` looks at the words alone, and costs nothing.
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
        name: Its name in results and in thresholds.
    """

    name: str = "goal_completion"
    prompt = "goal_completion"
    needs = ("goal|expected_outcome|expected",)
    shows = ("conversation", "tool_calls")

    def case(self, sample: Sample) -> Mapping[str, Any]:
        case = {"goal": sample.get(self.needs[0]), **super().case(sample)}
        calls = sample.get("tool_calls")
        return case if calls is None else case | {"tool_calls": calls}

    def reason_to_skip(self, sample: Sample) -> None:
        """Never skip a case, because an empty answer counts as missing the goal."""

    async def check(self, sample: Sample) -> ScorerResult:
        return NO_TEXT if sample.get(self.needs[0]) in ([], {}) else await super().check(sample)

    def estimate(self, sample: Sample) -> ScorerResult:
        # Only the assistant's words count: the user usually states the goal.
        said, goal = _keywords(_own_words(sample)), sample.get("goal|expected_outcome")
        goals = references(sample) if goal is None else [goal]
        return max((self._measure(one, said) for one in goals), key=lambda r: r.score or 0.0)

    def _measure(self, given: Any, said: list[str]) -> ScorerResult:
        items = (
            list(map(as_text, given)) if isinstance(given, list) else _ITEM.findall(as_text(given))
        )
        wanted = _keywords("\n".join(items) if isinstance(given, list) else as_text(given))
        if not wanted:
            return ScorerResult.not_applicable("the case has no goal with words to look for")
        vocabulary = set(said)
        recall = _recall(set(wanted), vocabulary)
        pairs = _recall(set(pairwise(wanted)), set(pairwise(said))) if len(wanted) > 1 else recall
        score = 0.6 * recall + 0.4 * pairs
        if items:
            met = sum(_recall(set(_keywords(item)), vocabulary) >= 0.5 for item in items)
            score = 0.4 * recall + 0.3 * pairs + 0.3 * met / len(items)
        absent = [word for word in dict.fromkeys(wanted) if word not in vocabulary]
        reason = f"never says {', '.join(absent[:10])}" if absent else "has every word of the goal"
        return ScorerResult(round(score, 12), reason=reason)


@dataclass(frozen=True)
class KnowledgeRetention(_OfConversation, ReadyJudge):
    """Whether the assistant remembers what the user has told it.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "knowledge_retention"
    prompt = "knowledge_retention"


@dataclass(frozen=True)
class ConversationRelevancy(_OfConversation, ReadyJudge):
    """Whether each reply addresses what the user said, given what came before.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "conversation_relevancy"
    prompt = "conversation_relevancy"


@dataclass(frozen=True)
class RoleAdherence(_OfConversation):
    """Whether the assistant keeps to its role throughout a conversation.

    Args:
        role: The role; by default, the case's `role`, else its system message.
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    role: str | None = None
    llm: ModelLike | None = None
    threshold: float = 0.7
    _: KW_ONLY
    name: str = "role_adherence"
    prompt_template: str | os.PathLike[str] | None = None
    prompt = "role_adherence"
    shows = ("conversation", "role")

    def case(self, sample: Sample) -> Mapping[str, Any]:
        role = self.role or sample.get("role")
        return {**({"role": role} if role else {}), **super().case(sample)}

    def reason_to_skip(self, sample: Sample) -> str | None:
        roles = (turn["role"] for turn in turns_of(sample))
        if not (self.role or sample.get("role") or {"system", "developer"} & set(roles)):
            return "the case has no role to keep to: give one, or a system message"
        return super().reason_to_skip(sample)

    def _question(self) -> Any:
        return self._template.text, self.role


def _keywords(text: str) -> list[str]:
    return [word for word in words(text) if word not in _FILLERS]


def _recall(wanted: set[Any], said: set[Any]) -> float:
    return len(wanted & said) / len(wanted) if wanted else 1.0
