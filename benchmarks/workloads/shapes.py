"""Inputs that are each large in one way. `SCALE` is 1 for a usual size, or 10."""

import json
import os
import random
import re
from functools import cache

from tallymark import (
    AgentResult,
    ConversationCoherence,
    Faithfulness,
    GoalCompletion,
    LLMJudge,
    RegexMatch,
)

WORDS = ["".join(random.Random(n).choices("etaoinshrdlucmé", k=2 + n % 8)) for n in range(20_000)]
TEXT_SCORERS = ["contains", "bleu", "rouge", "chrf", "token_f1", "levenshtein", "numeric_match"]
TALK_SCORERS = ["tool_call_correctness", "path_correctness", "trajectory_match", "cycle_efficiency"]
SHAPES = ["cases", "long outputs", "scorers", "tags", "columns", "turns", "repeats"]


def scale(shape: str) -> int:
    return int(os.environ["SCALE"]) if os.environ["SHAPE"] == shape else 0


@cache
def text(seed: object, words: int) -> str:
    return " ".join(random.Random(str(seed)).choices(WORDS, k=words)) + f" {len(str(seed))}."


def calls(number: int) -> list[dict]:
    turns = range(10 * scale("turns"))
    return [{"name": f"tool_{n % 7}", "arguments": {"page": n, "of": number}} for n in turns]


def rows() -> list[dict]:
    made = []
    for n in range(
        1000 * scale("cases") or (50 if scale("long outputs") or scale("turns") else 300)
    ):
        row = {"input": n, "expected": text(n, 500 * scale("long outputs") or 12)}
        row["tags"] = [
            f"t{(n * 7 + k) % (100 * scale('tags') or 5)}" for k in range(4 * scale("tags") or 1)
        ]
        row |= {f"column_{k}": text((n + k) % 99, 3) for k in range(50 * scale("columns"))}
        made.append(row | ({"expected_tool_calls": calls(n)} if scale("turns") else {}))
    return made


def answer(n: int, every: int = 5) -> AgentResult:
    n, words = int(n), 500 * scale("long outputs") or 12
    right = text(n, words)
    said = right if n % every else re.sub(r"\b\w{4}\b", "wrong", right) + " 0"
    turns = range(20 * scale("turns"))
    chat = [{"role": ("user", "assistant")[k % 2], "content": text((n, k), 30)} for k in turns]
    return AgentResult(said, calls(n + (not n % every)), right, chat or None)


def other_answer(n: int) -> AgentResult:
    return answer(n, 3)


def judge(prompt: str) -> str:
    claims = [{"claim": "It is so.", "reason": "It says so.", "supported": True}]
    return json.dumps({"claims": claims} if '"claims"' in prompt else {"reasoning": "", "score": 1})


def scorers() -> list:
    if scale("scorers"):
        return [RegexMatch(WORDS[n][:2], name=f"has_{n}") for n in range(10 * scale("scorers"))]
    if scale("long outputs"):
        judges = [LLMJudge(llm=judge), Faithfulness(judge)]
        return [*TEXT_SCORERS, "pii_leakage", "prompt_injection", *judges]
    if scale("turns"):
        counting = [kind(mode="heuristic") for kind in (ConversationCoherence, GoalCompletion)]
        return [*TALK_SCORERS, *counting, LLMJudge(llm=judge)]
    return ["exact_match", "contains"]


SCORERS = scorers() if "SHAPE" in os.environ else []
