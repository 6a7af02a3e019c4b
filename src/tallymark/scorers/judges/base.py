"""What judges have in common: a model, a prompt, and the fields that it shows."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.fields import PARAMETER_FIELD, spellings
from tallymark.core.kinds import ModelLike
from tallymark.core.records import ScorerResult
from tallymark.core.settings import proportion
from tallymark.core.values import as_text
from tallymark.models.client import LLMClient, as_client, default_judge
from tallymark.models.replies import BadReply
from tallymark.scorers.base import PlannedCall, Scorer
from tallymark.scorers.judges.asking import ask
from tallymark.scorers.judges.known_wrong import BY_PROMPT, checked_cases
from tallymark.scorers.judges.templates import Fence, Template, built_in_prompts, load_template
from tallymark.scorers.sample import Sample

T = TypeVar("T")

NO_REASON = "the judge gave no reason"

# Placeholders that a judge fills from its own settings; any other names a field of the case.
_OWN = ("case", "criteria", "guidance")
_BOOKKEEPING = ("id", "doc_id", "document_id", "metadata", "score", "type")
# A rule of thumb that has more characters than this to read gets a thread.
_LONG = 20_000


class Grade(Struct):
    reasoning: str
    score: float


class Judge(Scorer):
    """A scorer that asks a model. Subclasses are dataclasses with `llm` and `prompt_template`."""

    llm: Any
    prompt_template: Any
    prompt: ClassVar[str]
    """The name of its file in `prompts/`."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The fields without which its prompt makes no sense."""
    whole_case: ClassVar[bool] = False
    """Whether its prompt must have `{case}`, since it shows more than the fields as they are."""
    _template: Template
    _system: Template

    def __post_init__(self) -> None:
        proportion("threshold", self.threshold)
        self._keep(name=self.name or type(self).name)
        checked_cases(getattr(self, "known_wrong", None) or ())
        template = load_template(self.prompt, self.prompt_template)
        self._keep(llm=None if self.llm is None else as_client(self.llm))
        self._keep(_template=template, _system=load_template("system"))
        shown = {spelling for name in template.names for spelling in spellings(name)}
        shown |= {PARAMETER_FIELD.get(name, name) for name in template.names}
        judged = [*self.needs, *(["output"] if "output" in self.shows else [])]
        unseen = ["case"] if self.whole_case else [name for name in judged if name not in shown]
        if unseen and "case" not in shown:
            raise UsageError(
                f"The prompt of {self.name} has no {{{unseen[0]}}}, so its judge would not see "
                "what it is to judge. Add that; {case} stands for all that it needs."
            )

    @property
    def shows(self) -> tuple[str, ...]:
        """The fields that `{case}` stands for, where the case has them."""
        return ("input", "output")

    @property
    def requires(self) -> tuple[str, ...]:
        named = [n for n in self._template.names if n not in (*_OWN, "output", "actual_output")]
        return (*self.needs, *named)

    @property
    def reads(self) -> tuple[str, ...]:
        return self.shows

    @property
    def own_prompt(self) -> str | None:
        """Its prompt, wherever that was read from, if it is other than the built-in one."""
        text = self._template.text
        return None if text == built_in_prompts()[f"{self.prompt}.md"].strip() else text

    @property
    def client(self) -> LLMClient:
        """Its own model, else the default one."""
        client: LLMClient = self.llm or default_judge()
        return client

    def planned_calls(self) -> Sequence[PlannedCall]:
        return [PlannedCall(self.client, self._question())]

    def known_wrong_cases(self) -> Sequence[dict[str, Any]]:
        given = getattr(self, "known_wrong", None)
        if given is None:
            return BY_PROMPT.get(self.prompt, ()) if self.is_ready_made else ()
        return checked_cases(given)

    @property
    def is_ready_made(self) -> bool:
        """Whether it asks our own question, to which we know what a wrong answer is."""
        return True

    def case(self, sample: Sample) -> Mapping[str, Any]:
        """Return what `{case}` stands for."""
        case = {name: field_text(sample, name) for name in self.shows}
        return {name: text for name, text in case.items() if text is not None or name == "output"}

    def reason_to_skip(self, sample: Sample) -> str | None:
        """Say why there is nothing to judge, if there is not."""
        return None

    async def check(self, sample: Sample) -> ScorerResult:
        if reason := self.reason_to_skip(sample):
            return ScorerResult.not_applicable(reason)
        return await self.grade(self.render(sample))

    def render(
        self, sample: Sample, case: Mapping[str, Any] | None = None, **settings: str
    ) -> tuple[str, Fence]:
        """Return the prompt. `case` replaces the fields that `{case}` stands for."""
        case = self.case(sample) if case is None else case
        names = self._template.names
        named = {name: field_text(sample, name) for name in names if name not in _OWN}
        fence = Fence({**(case if "case" in names else {}), **named})
        values = {name: fence[name] for name in named} | {"criteria": "", "guidance": ""} | settings
        if "case" in names:
            values["case"] = "\n".join(fence[name] for name in case)
        prompt = self._template.fill(values)
        for name, text in settings.items():  # a setting counts, whatever the template says
            if text and name not in names:
                prompt += f"\n\n{'Criteria: ' * (name == 'criteria')}{text.strip()}"
        return prompt, fence

    async def ask(
        self,
        rendered: tuple[str, Fence],
        reply_type: type[T],
        form: str,
        validate: Callable[[T], None] = lambda reply: None,
    ) -> T:
        """Return the judge's reply, which is asked for in the `form` shown."""
        prompt, fence = rendered
        system = self._system.fill({"mark": fence.mark})
        # Last, so that the judged text never has the final word.
        prompt += f"\n\nReply with JSON only: {form}"
        judged = list(fence.texts.values())
        return await ask(self.client, system, prompt, reply_type, validate, judged=judged)

    async def grade(
        self, rendered: tuple[str, Fence], scale: tuple[float, float] = (0, 1), binary: bool = False
    ) -> ScorerResult:
        """Ask for one number on a scale, and return it as a score from 0 to 1."""
        low, high = scale

        def validate(reply: Grade) -> None:
            if binary and reply.score == 0.5:
                raise BadReply("has the score 0.5, which is neither yes nor no")
            if not low <= reply.score <= high:
                raise BadReply(f"has the score {reply.score:g}, outside {low:g} to {high:g}")

        wanted = f"{low:g} (worst) to {high:g} (best)"
        if binary:
            wanted = "1 if it meets the criteria, else 0"
        form = f'{{"reasoning": "<brief>", "score": <{wanted}>}}'
        reply = await self.ask(rendered, Grade, form, validate)
        details = None if scale == (0, 1) else {"raw_score": reply.score}
        score = round((reply.score - low) / (high - low), 12)
        return ScorerResult(score, reason=reply.reasoning.strip() or NO_REASON, details=details)

    def __tallymark_settings__(self) -> dict[str, Any]:
        description = super().__tallymark_settings__()
        prompts = f"{self._system.text}\0{self._template.text}".encode(errors="replace")
        for setting in ("prompt_template", "known_wrong"):  # the second changes no verdict
            description["settings"].pop(setting, None)
        description["settings"] |= {
            "llm": self.client,
            "prompt": blake2b(prompts, digest_size=6).hexdigest(),
        }
        return description

    def _question(self) -> Any:
        """Equal for judges whose requests are the same."""
        return self._template.text

    def _keep(self, **attributes: Any) -> None:
        """Set attributes of a frozen dataclass while it is being made."""
        for name, value in attributes.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class HeuristicOrJudge(Judge):
    """A scorer that goes by a rule of thumb, or asks a model.

    `mode` is `heuristic` or `llm`. Without one it is `usual_mode`, or `llm` if one is given.
    """

    usual_mode: ClassVar[str] = "llm"

    mode: str | None = None
    llm: ModelLike | None = None
    threshold: float = 0.5
    prompt_template: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        self._keep(mode=self.mode or (self.usual_mode if self.llm is None else "llm"))
        if self.mode not in ("heuristic", "llm"):
            raise UsageError(f'mode must be "heuristic" or "llm", not {self.mode!r}.')
        super().__post_init__()

    def planned_calls(self) -> Sequence[PlannedCall]:
        try:
            return super().planned_calls() if self.mode == "llm" else ()
        except UsageError as error:
            raise UsageError(
                f'{error} To have {self.name} count words, with no model, give it mode="heuristic".'
            ) from None

    async def check(self, sample: Sample) -> ScorerResult:
        if self.mode == "llm":
            return await super().check(sample)
        if sum(len(as_text(sample.get(name))) for name in (*self.shows, "output")) > _LONG:
            return await asyncio.to_thread(self.estimate, sample)
        return self.estimate(sample)

    def estimate(self, sample: Sample) -> ScorerResult:
        """Return the verdict of the rule of thumb."""
        raise NotImplementedError

    def __tallymark_settings__(self) -> dict[str, Any]:
        if self.mode == "llm":
            return super().__tallymark_settings__()
        return Scorer.__tallymark_settings__(self)


def passages(context: Any) -> list[str]:
    """Return a context as its chunks of text."""
    chunks = context if isinstance(context, list | tuple) else [context]
    return [text for chunk in chunks if (text := _passage(chunk)).strip()]


def _passage(chunk: Any) -> str:
    if isinstance(chunk, dict):
        rest = [value for key, value in chunk.items() if key not in _BOOKKEEPING]
        if len(rest) == 1 and chunk.keys() & {"page_content", "content", "text"}:
            return as_text(rest[0])
    return as_text(chunk)


def field_text(sample: Sample, name: str) -> Any:
    """Return a field as a judge should read it."""
    if name == "context":  # what was retrieved, where a case also has the ideal context
        context = sample.get("retrieval_context")
        return None if context is None else "\n\n".join(passages(context))
    value = sample.get(name)
    is_choice = isinstance(value, list) and not isinstance(sample.output, list | tuple)
    if name in ("expected", "expected_output") and is_choice and value:
        return as_text(value[0]) if len(value) == 1 else f"Any one of: {as_text(value)}"
    return value
