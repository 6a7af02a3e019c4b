"""Workers run the agent that the driver has, or the run is refused."""

import textwrap

from clusters import AGENT, comparable, program

from support import write
from tallymark import load_run

STATE = """
    import collections, dataclasses, numpy, string
    from pack.inner import twice

    PROMPT, QUEUE, PAIRS = string.Template("old"), collections.deque(["old"]), {("old", 1)}
    ARRAY = numpy.array(["old"])

    @dataclasses.dataclass
    class Settings:
        tone: str = "old"
        model = "old"

    SETTINGS = Settings()
    def helper(): return "old"
    def answer(text, more="old"):
        held = {PROMPT.template, QUEUE[0], min(PAIRS)[0], str(ARRAY[0]), twice(more)[:3]}
        return sorted({*held, SETTINGS.tone, Settings.model, helper()})
"""
TRY = """
    import collections, state, string
    def attempt(agent, **more):
        try:
            result = evaluate(agent, "cases.jsonl", **more, **RAY).cases[0]
            print(result.error or result.output)
        except UsageError as error:
            print(error)
"""


def attempts(code):
    write("pack/inner.py", "def twice(text): return text * 2")
    write("state.py", STATE)
    return program(textwrap.dedent(TRY) + textwrap.dedent(code), cases=1).splitlines()


def test_a_copy_has_the_drivers_state(cluster):
    printed = attempts("""
        state.PROMPT, state.QUEUE[0], state.PAIRS = string.Template("new"), "new", {("new", 1)}
        state.ARRAY[0] = state.SETTINGS.tone = state.Settings.model = "new"
        state.helper = lambda: "new"
        attempt(state.answer, params={"more": "new"})
    """)
    assert printed == ["['new']"]


def test_a_reference_is_built_by_each_worker_unless_the_driver_has_changed_it(cluster):
    printed = attempts("""
        attempt("state.py:answer", params={"more": "new"})
        for name, value in {"PROMPT": string.Template("new"), "PAIRS": {("new", 1)}}.items():
            old = getattr(state, name)
            setattr(state, name, value)
            attempt("state:answer")
            setattr(state, name, old)
    """)
    assert printed[0] == "['new', 'old']"
    assert ["is not as it is on the driver" in line for line in printed[1:]] == [True, True]


HIDDEN_STATE = """
    import configparser, functools
    _client, CONFIG = None, configparser.ConfigParser()
    CONFIG["bot"] = {"tone": "old"}

    @functools.lru_cache
    def settings(name="a"): return {"tone": "old"}
    def cached(text): return settings()["tone"]

    def client():
        global _client
        _client = _client or {"tone": "old"}
        return _client
    def singleton(text): return client()["tone"]

    def lazy(text):
        from state import SETTINGS
        return SETTINGS.tone

    def foreign(text): return CONFIG["bot"]["tone"]
"""


def test_a_change_in_a_cache_a_singleton_or_a_late_import_is_refused(cluster):
    write("hidden.py", HIDDEN_STATE)
    printed = attempts("""
        import hidden
        names = ("cached", "singleton", "lazy", "foreign")
        for name in names:
            attempt(f"hidden:{name}")
        hidden.settings()["tone"] = hidden.client()["tone"] = "new"
        state.SETTINGS.tone = hidden.CONFIG["bot"]["tone"] = "new"
        for name in names:
            attempt(f"hidden:{name}")
    """)
    assert printed[:4] == ["old"] * 4
    assert ["is not as it is on the driver" in line for line in printed[4:]] == [True] * 4


def test_what_cannot_be_copied_whole_is_refused_with_the_remedy(cluster):
    write("lazy.py", "def answer(text):\n    import state\n    return state.helper()")
    write("cached.py", "import functools\n@functools.cache\ndef answer(text): return text")
    printed = attempts("""
        import cached, importlib, lazy
        from unittest import mock
        stub = mock.Mock()
        for refused in (agent.slow, lazy.answer, cached.answer, lambda text: stub()):
            attempt(refused)
        attempt(lambda text: importlib.import_module("state").helper())
    """)
    causes = ["lock", "imports state", "has a cache", "holds a mock", "cannot import state"]
    for line, cause in zip(printed, causes, strict=True):
        assert (cause in line, 'a reference, such as "agent.py:answer"' in line) == (True, True)


def test_a_reference_may_hold_clients_and_read_its_packages_data(provider):
    write("agent.py", AGENT)
    write("desk/terms.txt", "terms")
    write(
        "desk/__init__.py",
        """
        import importlib.resources, openai, pydantic_ai

        CLIENT, BOT = openai.OpenAI(), pydantic_ai.Agent("openai-chat:m")

        def terms(text):
            return CLIENT and (importlib.resources.files("desk") / "terms.txt").read_text()
        """,
    )
    printed = program(
        """
        for name in ("desk:terms", "desk:BOT"):
            print(evaluate(name, "cases.jsonl", **RAY).cases[0].output)
        """,
        cases=1,
    )
    assert printed.splitlines() == ["terms", "It is Lisbon."]


def test_every_built_in_scorer_can_be_shipped(cluster, provider, embedding_model):
    program("""
        from tallymark.scorers.registry import BUILT_IN
        scorers = [name for name in BUILT_IN if name != "forbidden_tools"]
        scorers += [ForbiddenTools(["rm"]), JudgePanel(["openai:a", "openai:b"]), Not("contains")]
        row = {"input": "q", "expected": "1", "context": ["a"], "schema": {"type": "integer"}}
        row |= {"expected_trajectory": ["a"], "relevant_ids": [1], "goal": "g", "role": "r"}
        chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "1"}] * 2
        def answer(text):
            return AgentResult("1", ["a"], messages=chat, retrieved_ids=[1], cost=0.0, latency_ms=1)
        for name, more in {"near": {}, "far": RAY}.items():
            evaluate(answer, [row], scorers, run_name=name, cache=False, expected_steps=1, **more)
    """)
    assert comparable("far") == comparable("near")
    assert sum(v.errored for v in load_run("far").cases[0].scores.values()) == 0
