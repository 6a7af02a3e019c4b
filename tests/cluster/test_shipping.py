"""Workers run the agent that the driver has, or the run is refused."""

from clusters import AGENT, comparable, program

from support import write
from tallymark import load_run


def test_workers_get_the_drivers_code_and_settings_or_the_run_is_refused(cluster):
    write("pack/inner.py", "def twice(text): return text * 2")
    printed = program("""
        import os, sys, threading, types
        from pack.inner import twice
        agent.STYLE["ending"] = "!"
        lock = threading.Lock()
        absent = sys.modules["absent"] = types.ModuleType("absent")
        exec("def f(text): return text", vars(absent))
        for refused in (lambda text: lock and text, absent.f):
            try:
                evaluate(refused, "cases.jsonl", **RAY)
            except UsageError as error:
                print(str(error).splitlines()[0], os.path.exists(".tallymark"))
        print(evaluate(lambda text: twice(agent.shout(text)), "cases.jsonl", **RAY).cases[0].output)
    """).splitlines()
    assert printed[0].startswith("The agent <lambda> cannot be sent to Ray's workers (TypeError:")
    assert printed[1].endswith("No module named 'absent' False")
    assert printed[2] == "Q0!Q0!"


def test_workers_see_the_state_that_the_drivers_modules_are_in(cluster):
    write(
        "state.py",
        """
        import asyncio, contextvars, dataclasses, numpy, pandas, threading
        asyncio.run(asyncio.sleep(0))
        _prompt, PAIR, USER = "old", ("old",), contextvars.ContextVar("user", default="old")
        CLIENT, ARRAY, TABLE = None, numpy.array(["old"]), pandas.DataFrame({"a": ["old"]})

        @dataclasses.dataclass
        class Settings:
            tone: str = "old"
            model = "old"

        SETTINGS = Settings()
        def helper(): return "old"
        def answer(text):
            held = {str(ARRAY[0]), TABLE.a[0]}
            return {_prompt, PAIR[0], USER.get(), SETTINGS.tone, Settings.model, helper(), *held}
        """,
    )
    printed = program("""
        import state, threading
        def run():
            try:
                print(evaluate(state.answer, "cases.jsonl", **RAY).cases[0].output)
            except UsageError as error:
                print(error)
        run()
        state._prompt = state.SETTINGS.tone = state.Settings.model = "new"
        state.ARRAY[0] = state.TABLE.loc[0, "a"] = "new"
        state.PAIR, state.helper, _ = ("new",), lambda: "new", state.USER.set("new")
        run()
        source = open("state.py").read()
        open("state.py", "w").write(source.replace("{_prompt,", "{_prompt.upper(),"))
        run()
        open("state.py", "w").write(source)
        state.CLIENT = threading.Lock()
        run()
    """).splitlines()
    assert printed[:2] == ["['old']", "['new']"]
    assert "state.answer is not there as it is on the driver" in printed[2]
    assert printed[3].startswith("The global state.CLIENT cannot be sent")


def test_workers_see_caches_package_data_and_the_settings_in_other_libraries(provider):
    write("agent.py", AGENT)
    write("desk/terms.txt", "terms")
    write(
        "desk/__init__.py",
        """
        import functools, importlib.resources, pkgutil, sys, types
        import anthropic, openai, pydantic_ai
        from langgraph.checkpoint.memory import MemorySaver
        from langgraph.graph import StateGraph

        TONE, CLIENT, UNUSED = "old", openai.OpenAI(), anthropic.Anthropic(api_key="none")
        BOT = pydantic_ai.Agent("openai-chat:old")
        GRAPH = StateGraph(dict).add_node("a", lambda state: state).set_entry_point("a")
        GRAPH = GRAPH.compile(MemorySaver())

        @functools.cache
        def settings(): return types.SimpleNamespace(model="old")
        @functools.lru_cache
        def tone(text): return TONE
        tone("q0")

        def data(text):
            terms = importlib.resources.files("desk") / "terms.txt"
            return [terms.read_text(), pkgutil.get_data("desk", "terms.txt").decode(), sys.argv]
        def cached(text): return [settings().model, tone(text)]
        def graph(text): return GRAPH.invoke({"text": text}, {"configurable": {"thread_id": "1"}})
        def direct(text):
            said = CLIENT.chat.completions.create(model="m", messages=[])
            return said if isinstance(said, str) else str(CLIENT.base_url)
    """,
    )
    printed = program(
        """
        import desk, functools, pydantic_ai
        from unittest import mock
        from pydantic_ai.models.test import TestModel
        def both(agent):
            try:
                near, far = (evaluate(agent, "cases.jsonl", **to).cases[0] for to in ({}, RAY))
                assert (near.output, near.error) == (far.output, None), (near, far)
                print(far.output)
            except UsageError as error:
                print(error)
        desk.settings().model = desk.TONE = "new"
        desk.tone.cache_clear()
        desk.CLIENT.base_url = str(desk.CLIENT.base_url) + "new/"
        desk.BOT.model = pydantic_ai.models.infer_model("openai-chat:new")
        for agent in (desk.data, desk.cached, desk.graph, desk.direct, desk.BOT):
            both(agent)
        with desk.BOT.override(model=TestModel(custom_output_text="overridden")):
            both(desk.BOT)
        with mock.patch.object(desk.CLIENT.chat.completions, "create", lambda **_: "stubbed"):
            both(desk.direct)
        with mock.patch.object(desk.CLIENT.chat.completions, "create", return_value="mocked"):
            both(desk.direct)
        @functools.cache
        def here(text): return text
        both(here)
    """,
        cases=1,
    ).splitlines()
    assert printed[:3] == ["['terms', 'terms', ['program.py']]", "['new', 'new']", "{'text': 'q0'}"]
    assert printed[3].endswith("/new/")
    assert [seen.body["model"] for seen in provider.seen] == ["m", "m", "new", "new"]
    assert printed[5:7] == ["overridden", "stubbed"]
    assert "desk.CLIENT.chat.completions.create cannot be sent" in printed[7]
    assert printed[7].endswith("(it holds a mock). Use a plain function in its place.")
    assert printed[8].endswith("Move that from the main script to a module.")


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
