"""An agent and a scorer are known by what they are, and not by their names or their layout."""

import datetime
import json
import operator
import re
import textwrap
from pathlib import Path
from unittest import mock

import numpy
import pydantic_ai
import pytest

from support import outcomes, python, shout, shouting_cases, tallymark, write
from tallymark import (
    Agent,
    LLMClient,
    LLMJudge,
    Scorer,
    TrajectoryMatch,
    UsageError,
    audit_judge,
    evaluate,
    gate,
    load_run,
    rescore,
)

FILES = {
    "bot.py": """
        import os, time
        from pathlib import Path
        from helpers import polish

        STARTED = time.time()

        PROMPT, TOOLS = open("prompt.txt").read(), {"depth": 2}

        RULES, IS_STRICT = open("rules.txt").readlines(), "strict" in open("mode.txt").read()
        LOG, CHAT = "asked.txt", [open("system.md").read()]

        def style():
            print("asked", file=open(LOG, "a"))
            tone = (Path(__file__).parent / "prompts" / "tone.md").read_text()
            return RULES, IS_STRICT, open("style.md").read(), open(LOG).read(), tone, CHAT.append(1)

        def unused():
            return 1

        def answer(text, ending=""):
            from late import tail
            if text == "q1" and not os.path.exists("up"):
                raise ConnectionError
            return STARTED and PROMPT and TOOLS and style() and polish(text) + tail() + ending
    """,
    "helpers.py": "from deeper import loud\ndef polish(text): return loud(text)",
    "deeper.py": "def loud(text): return text.upper()",
    "late.py": "def tail(): return ''",
    "prompt.txt": "Be loud.",
    "rules.txt": "Never swear.",
    "mode.txt": "strict",
    "style.md": "Be brief.",
    "system.md": "You help.",
    "prompts/tone.md": "Be warm.",
    "cases.json": json.dumps(shouting_cases(2)),
}
RUN = ("eval", "run", "--agent", "bot.py:answer", "--dataset", "cases.json")


def resumed_after(name, old, new, *flags):
    """Run the agent until it errs, edit one of its files, and resume the run."""
    for path, text in FILES.items():
        write(path, text)
    assert tallymark(*RUN).returncode == 3
    assert old in FILES[name]
    write(name, textwrap.dedent(FILES[name]).replace(old, new))
    write("up", "")
    return tallymark(*RUN, "--resume", "latest", *flags)


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("bot.py", "+ ending", "+ ending * 2", "code in bot changed"),
        ("bot.py", '"depth": 2', '"depth": 3', "code in bot changed"),
        ("prompt.txt", "loud", "quiet", "code in bot, prompt.txt changed"),
        ("rules.txt", "Never", "Always", "code in bot, rules.txt changed"),
        ("mode.txt", "strict", "lax", "code in bot, mode.txt changed"),
        ("style.md", "brief", "long", "code in style.md changed"),
        ("system.md", "help", "hinder", "code in system.md changed"),
        ("prompts/tone.md", "warm", "cold", "code in tone.md changed"),
        ("deeper.py", "upper()", "upper().strip()", "code in deeper changed"),
        ("late.py", "''", "str()", "code in late changed"),
    ],
)
def test_a_run_that_is_resumed_with_other_code_is_invalid(name, old, new, said):
    done = resumed_after(name, old, new)
    assert (done.returncode, said in done.stdout) == (3, True), done.stdout
    assert (
        tallymark("eval", "show", "--fail-under=exact_match=1", "--allow-changes").returncode == 0
    )


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("bot.py", "return 1", "return 2"),
        ("bot.py", "import os", "# A comment.\n\nimport os"),
        ("deeper.py", ": return text.upper()", ":\n    return (text\n  .upper())  # loud"),
    ],
)
def test_comments_layout_and_unused_code_are_no_change(name, old, new):
    assert resumed_after(name, old, new).returncode == 0


def test_a_run_that_is_resumed_with_other_params_is_invalid():
    done = resumed_after("bot.py", "import os", "import os", "--param", "ending=!")
    assert (done.returncode, "ending was not set, and is now '!'" in done.stdout) == (3, True)
    assert gate(rescore("latest", ["contains"])).outcome == "invalid"


def test_a_script_may_be_edited_to_resume_its_own_run():
    script = """
        import os, tallymark
        def agent(text):
            return text if os.path.exists("up") else 1 / 0
        print(tallymark.gate(tallymark.evaluate(agent, [dict(input=1, expected=1)], {})).outcome)
    """
    assert python(script.format("")).stdout == "invalid\n"
    write("up", "")
    assert python(script.format("resume='latest'")).stdout == "passed\n"


def test_an_agents_own_state_is_no_change():
    asked, noted = [], []

    def note(notes, text):
        notes.append(text)

    def agent(text):
        asked.append(text)
        note(noted, text)
        return 1 / 0 if len(asked) == 1 else shout(text)

    evaluate(agent, shouting_cases(2), concurrency=1)
    assert gate(evaluate(agent, shouting_cases(2), resume="latest"))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"prompt": "Whisper."}, "settings changed"),
        ({"model": "openai:gpt-4o"}, "settings changed"),
        ({"url": "/other"}, "the endpoint was"),
    ],
)
def test_the_model_the_prompt_and_the_endpoint_are_part_of_an_agent(provider, change, said):
    def run(prompt="Shout.", model="openai:gpt-4o-mini", url=""):
        client = LLMClient(model, base_url=provider.url + url)
        return evaluate(Agent("desk", prompt, llm=client), shouting_cases(1))

    assert run().compare(run()).agent_changes == []
    assert said in str(run().compare(run(**change)))


def test_a_reference_is_called_with_its_params():
    write("padding.py", "def answer(text, depth): return text * depth")
    run = evaluate("padding.py:answer", [{"input": "a", "expected": "aaa"}], params={"depth": 3})
    assert outcomes(run) == ["passed"]
    assert load_run("latest").info.agent.params == {"depth": 3}
    assert "padding.py:answer(depth=3) #" in tallymark("eval", "list").stdout


def test_a_key_is_neither_stored_nor_a_change():
    old, new = (
        evaluate(lambda text, api_key: text, shouting_cases(1), params={"api_key": key})
        for key in ("first-0123456789", "second-0123456789")
    )
    assert (new.info.agent.params, old.compare(new).agent_changes) == ({"api_key": "***"}, [])


SCORER = """
import re, typing, uuid
LIMIT, WORDS = 80, re.compile("damn")
KIND = typing.Literal["a"]
THREAD = {"id": f"thread-{uuid.uuid4()}"}

class Reply:
    size: int

def is_short(text):
    return Reply and KIND and THREAD and len(text) < LIMIT

def clean(output):
    for word in output.split():
        if WORDS.match(word):
            return False
    return is_short(output)
"""


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("\n    return is_short", "\n        return is_short", 3),
        ("80", "800", 3),
        ('"damn"', '"darned"', 3),
        ("< LIMIT", "<= LIMIT", 3),
        ("size: int", "size: float", 3),
        ('Literal["a"]', 'Literal["a", "b"]', 3),
        ("def clean(output):", 'def clean(  output ):  # why\n    """No swearing."""\n', 0),
    ],
)
def test_a_scorer_is_its_syntax_its_helpers_and_their_data(old, new, code):
    write("cases.json", json.dumps(shouting_cases(2, output="Fine")))
    run = ("eval", "run", "--dataset", "cases.json", "--scorers", "checks.py:clean")
    write("checks.py", SCORER)
    assert tallymark(*run, "--json", "baseline.json").returncode == 0
    write("checks.py", SCORER.replace(old, new))
    assert tallymark(*run, "--baseline", "baseline.json").returncode == code


def avoiding(words):
    return Scorer.code("clean")(lambda output: not any(word in output for word in words))


class Avoids(Scorer):
    def __init__(self, is_bad):
        self.is_bad = is_bad

    def replace(self, is_bad):
        self.is_bad = is_bad

    def check(self, sample):
        return not self.is_bad(sample.output)


class Under:
    def __init__(self, limit):
        self.limit = limit

    def set_limit(self, limit):
        self.limit = limit

    def __call__(self, output):
        return len(output) < self.limit


def holding(token):
    return lambda output: token is not None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (operator.gt, operator.lt),
        (re.compile("a").search, re.compile("b").search),
        (range(5), range(500)),
        (datetime.date(2026, 1, 1), datetime.date(2027, 1, 1)),
        ("yes", "no"),
        (Under(5), Under(0)),
        ((shout, avoiding), (avoiding, shout)),
    ],
)
def test_any_kind_of_captured_value_is_part_of_a_scorer(old, new):
    before, same, other = (
        evaluate(shout, shouting_cases(1), [holding(v)]) for v in (old, old, new)
    )
    assert [gate(run, baseline=before).outcome for run in (same, other)] == ["passed", "invalid"]


@pytest.mark.parametrize("pair", [({"model": "a"}, {"model": "b"}), (["a"], ["b"]), (True, False)])
def test_the_data_that_an_agent_holds_is_part_of_it(pair):
    def run(settings):
        return evaluate(lambda text: settings and text, shouting_cases(1))

    assert run(pair[0]).compare(run(pair[1])).agent_changes != []


def test_the_code_that_runs_counts_and_not_its_edited_file():
    write("stale.py", "def answer(text): return text")
    before = evaluate("stale.py:answer", shouting_cases(1))
    write("stale.py", "def answer(text): return text.upper()")
    stale = evaluate("stale.py:answer", shouting_cases(1))
    write("cases.json", json.dumps(shouting_cases(1)))
    tallymark("eval", "run", "--agent", "stale.py:answer", "--dataset", "cases.json")
    assert outcomes(stale) == outcomes(before)
    assert stale.compare(load_run("latest")).agent_changes != []


@pytest.mark.parametrize(
    "make",
    [
        avoiding,
        lambda words: avoiding({(word,)[0] for word in words}),
        lambda words: Avoids(lambda text: text in words),
        lambda words: TrajectoryMatch(args=lambda made, wanted: made not in words),
    ],
)
def test_the_data_that_a_scorer_captures_is_part_of_it(make):
    def run(words, **options):
        cases = shouting_cases(1, output="Hi", tool_calls=[], expected_tool_calls=[])
        return evaluate(None, cases, [make(words)], **options)

    before = run(["damn"])
    assert [gate(run(w), baseline=before).outcome for w in (["damn"], [])] == ["passed", "invalid"]
    with pytest.raises(UsageError, match="has changed"):
        run([], resume=before.run_id)


def test_what_a_scorer_records_as_it_runs_is_no_part_of_it():
    seen = []
    noting = Scorer.code("noting")(lambda output: seen.append(output) is None)
    before = evaluate(shout, shouting_cases(2), [noting])
    assert gate(evaluate(shout, shouting_cases(2), [noting]), baseline=before)


def test_a_scorer_whose_data_changed_in_place_resumes_as_invalid():
    scorer = avoiding(words := ["damn"])
    evaluate(shout, shouting_cases(1), [scorer])
    words.clear()
    assert gate(evaluate(shout, shouting_cases(1), [scorer], resume="latest")).outcome == "invalid"


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ({"criteria": "Polite?"}, {"criteria": "Brief?"}, False),
        ({"criteria": "Polite?"}, {"criteria": "Polite?", "scale": "1-5"}, True),
        ({"criteria": "Polite?", "name": "tone"}, {"criteria": "Kind?", "name": "tone"}, True),
    ],
)
def test_a_judge_keeps_its_labels_and_shares_them_with_no_other(provider, first, second, is_shared):
    one, other = (evaluate(shout, shouting_cases(1), [LLMJudge(**s)]) for s in (first, second))
    audit_judge(one, labels={one.cases[0].id: True}, save=True)
    if is_shared:
        assert audit_judge(other).agreement.n == 1
    else:
        with pytest.raises(UsageError, match="has a label"):
            audit_judge(other)


@pytest.mark.parametrize("change", [{"instructions": "Whisper."}, {"model": "openai-chat:other"}])
def test_another_frameworks_prompt_and_model_are_part_of_an_agent(provider, change):
    def run(**settings):
        usual = {"model": "openai-chat:m", "instructions": "Shout."}
        return evaluate(pydantic_ai.Agent(**usual | settings), shouting_cases(1))

    assert [bool(run().compare(run(**s)).agent_changes) for s in ({}, change)] == [False, True]


class Listed(Scorer):
    def prepare(self):
        self.words = Path("words.txt").read_text().split()

    def check(self, sample):
        return sample.output not in self.words


def test_what_a_scorer_loads_is_part_of_it():
    runs = [
        write("words.txt", words) and evaluate(shout, shouting_cases(1), [Listed()])
        for words in ("damn", "damn", "")
    ]
    assert [gate(run, baseline=runs[0]).outcome for run in runs[1:]] == ["passed", "invalid"]


class Node:
    pass


class Proxy:
    @property
    def __class__(self):
        raise RuntimeError("there is no request")


def tangle():
    nodes = [Node() for _ in range(30)]
    for node in nodes:
        node.peers = dict(enumerate(nodes))
    return nodes[0]


@pytest.mark.parametrize(
    "make",
    [tangle, Proxy, mock.MagicMock, lambda: numpy.ones((10_000, 768)), lambda: {Node(): 1}],
)
def test_an_odd_value_that_has_not_changed_is_the_same(make):
    def run(value):
        return evaluate(lambda text: [value] and shout(text), shouting_cases(1), [holding(value)])

    comparison = run(make()).compare(run(make()))
    assert (comparison.changed_scorers, comparison.agent_changes) == ([], [])
