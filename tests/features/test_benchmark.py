import asyncio
import json
import math
from pathlib import Path
from xml.etree import ElementTree

import pandas
import pytest

from provider import Reply, error
from support import never_called, python, shout, tallymark, write
from tallymark import (
    Agent,
    AgentResult,
    Benchmark,
    BenchmarkResults,
    LLMClient,
    PromptCatalog,
    ScorerResult,
    UsageError,
)

DATA = pandas.DataFrame({"content": ["a", "b"], "reference": ["A", "x"], "tone": ["dry", "warm"]})


class Halfway:
    def score(self, row):
        return (1.0 if row.output == row["reference"] else 0.5), f"for {row.content}, {row.tone}"


class Chat:
    def __init__(self):
        self.messages, self.seen = ["earlier"], []

    def reset(self):
        self.messages.clear()

    def chat(self, text, generate_kwargs):
        self.messages.append(text)
        self.seen.append((list(self.messages), generate_kwargs))
        return {"a": "A"}[text]


@pytest.mark.parametrize(("mark", "rate"), [({}, 0.5), ({"pass_threshold": 0.5}, 1)])
def test_metrics_by_client_in_the_order_given(mark, rate):
    results = Benchmark("{content}", DATA, Halfway(), **mark).run({"z": str, "a": shout})
    assert list(results.metrics.index) == ["z", "a"]
    assert dict(results.metrics.iloc[1, :2]) == {"score": 0.75, "pass_rate": rate}
    assert (results.prompt, results.ranking) == ("{content}", ["a", "z"])
    assert results.runs["a"].cases[1].scores["halfway"].reason == "for b, warm"


def test_columns_fill_the_prompt_and_other_braces_survive():
    data = [{"content": "{tone}", "tone": "dry"}]
    benchmark = Benchmark('{"k": {x}} {tone} {content} ', data, lambda output: True)
    [case] = asyncio.run(benchmark.arun({"echo": str})).runs["echo"].cases
    assert (case.input, case.output) == ("{tone}", '{"k": {x}} dry {tone} ')


def test_slips_are_refused_before_any_call():
    with pytest.raises(UsageError, match="or another column"):
        Benchmark("{contnet}", DATA, "exact_match")
    with pytest.raises(UsageError, match="'b' has no tone"):
        Benchmark("{tone}", [{"input": "a", "tone": "dry"}, {"input": "b"}], Halfway())
    for other in (3, "openai:no-key"):
        with pytest.raises(UsageError):
            Benchmark("{content}", DATA, "exact_match").run({"a": never_called, "b": other})
    assert not Path("agent-was-called").exists()


def test_a_stateful_client_gets_fresh_chats_and_its_messages_back():
    chat, settings = Chat(), {"temperature": 0}
    results = Benchmark("{content}", DATA, Halfway(), generate_kwargs=settings).run(
        {"1": chat, "2": chat}
    )
    assert (chat.seen, chat.messages) == ([(["a"], settings), (["b"], settings)] * 2, ["earlier"])
    assert list(results.metrics.loc["1", ["score", "error_rate"]]) == [0.5, 0.5]


def test_an_agent_runs_its_loop(provider):
    def look():
        return "A"

    def answer(seen):
        last = seen.body["messages"][-1]
        return last["content"] if last["role"] == "tool" else Reply(tool_calls=[("look", "{}")])

    provider.answer = answer
    client = Agent(tools=[look], llm="openai:house").as_model_client()
    results = Benchmark("{content}", DATA, "exact_match", 0.7, {"top_p": 0.5}).run(
        {"agent": client}
    )
    assert (results.metrics.loc["agent", "score"], client.messages) == (0.5, [])
    assert {seen.body["top_p"] for seen in provider.seen} == {0.5}
    assert (client.chat("a"), len(client.messages)) == ("A", 4)


def test_a_model_that_fails_has_no_rank_and_costs_the_others_nothing(provider, db):
    provider.answer = lambda seen: "A" if seen.body["model"] == "up" else error(404, "No model.")
    benchmark, models = Benchmark("{content}", DATA, "exact_match"), ["openai:down", "openai:up"]
    results = benchmark.run(models, db=db)
    assert (results.ranking, math.isnan(results.metrics["score"].iloc[0])) == (["openai:up"], True)
    assert "No model." in results.summary()
    provider.seen.clear()
    provider.says("A")
    assert list(benchmark.run(models, resume=results.name, db=db).metrics["score"]) == [0.5, 0.5]
    assert [seen.body["model"] for seen in provider.seen] == ["down", "down"]
    with pytest.raises(UsageError, match="prompt_template"):
        Benchmark("{content}?", DATA, "exact_match").run(models, resume=results.name, db=db)


def test_a_killed_benchmark_resumes():
    program = """
        import os, time, tallymark
        def model(text):
            if text == "5" and not RESUME:
                time.sleep(0.3)
                os._exit(9)
            print(text, flush=True)
            return text
        rows = [{"content": str(n), "reference": str(n)} for n in range(8)]
        benchmark = tallymark.Benchmark("{content}", rows, "exact_match")
        print(benchmark.run({"m": model}, concurrency=1, run_name="b", resume=RESUME).ranking)
    """
    assert python(program.replace("RESUME", "None")).returncode == 9
    assert python(program.replace("RESUME", "'b'")).stdout.split() == ["5", "6", "7", "['m']"]


def test_files_and_the_catalog():
    clients = {"=<b>": lambda text: AgentResult(text.upper(), cost=0.25), "free": str}
    results = Benchmark("{content}", DATA, "exact_match").run(clients)
    for kind in ("csv", "json", "svg"):
        getattr(results, f"to_{kind}")(f"r.{kind}")
    assert Path("r.csv").read_text().splitlines()[1].startswith("'=<b>,0.5,0.5,")
    assert json.loads(Path("r.json").read_text())["=<b>"]["cost"] == 0.5
    assert {"=<b>", "No score or cost: free"} <= set(
        ElementTree.parse("r.svg").getroot().itertext()
    )
    catalog = PromptCatalog()
    results.to_catalog(catalog, "p")
    BenchmarkResults(results.metrics, "other").to_catalog(catalog, "p")
    new, old = catalog.retrieve_all("p", "free")
    assert (new.prompt, old.prompt, new.metrics) == ("other", "{content}", old.metrics)


def test_the_command():
    write("rows.csv", "content,reference\na,A\nb,B\n")
    write(
        "models.py", "def good(text): return text.upper()\ndef bad(text): return {'a': 'A'}[text]"
    )
    command = ["benchmark", "--dataset", "rows.csv", "--model", "good=models.py:good"]
    assert tallymark(*command).returncode == 0
    done = tallymark(*command, "--model", "bad=models.py:bad")
    assert (done.returncode, "good cannot be told from bad: +0.500" in done.stdout) == (3, True)


def test_junk_that_breaks_the_scorer_gains_nothing():
    rows = [{"question": n, "answer": n} for n in range(10)]
    benchmark = Benchmark("{question}", rows, lambda output, expected: int(output) == expected)
    clients = {"junk": lambda n: n if n == "1" else "?", "solid": lambda n: min(int(n), 8)}
    assert list(benchmark.run(clients).metrics["score"]) == [0.1, 0.9]


def test_a_scorers_own_veto_holds():
    vetoing = Benchmark("{content}", DATA, lambda output: ScorerResult(0.9, False, "leaks"))
    assert list(vetoing.run({"m": shout}).metrics.iloc[0, :2]) == [0.9, 0]


def test_resuming_refuses_another_model_under_the_same_name(provider):
    benchmark = Benchmark("{content}", DATA, "exact_match")
    name = benchmark.run({"m": "openai:one"}).name
    with pytest.raises(UsageError, match="openai:one"):
        benchmark.run({"m": "openai:two"}, resume=name)


def test_a_row_passes_from_0_7_and_needs_no_reference():
    data = pandas.DataFrame({"content": ["0.69", "0.7"]})
    results = Benchmark("{content}", data, lambda output: float(output)).run({"m": str})
    assert list(results.metrics.loc["m", ["score", "pass_rate"]]) == [0.695, 0.5]


def test_generate_kwargs_reach_one_of_our_clients(provider):
    benchmark = Benchmark("Say {content}", DATA, "exact_match", generate_kwargs={"max_tokens": 9})
    benchmark.run({"m": LLMClient("vllm:house", base_url=provider.url)})
    sent = sorted((seen.prompt, seen.body["max_tokens"]) for seen in provider.seen)
    assert sent == [("Say a", 9), ("Say b", 9)]
