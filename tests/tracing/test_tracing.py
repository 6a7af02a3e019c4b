import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from provider import Reply
from support import python, tallymark, write
from tallymark import (
    Agent,
    Dataset,
    ForbiddenTools,
    LLMClient,
    enable_tracing,
    evaluate,
    gate,
    list_traces,
    load_trace,
    mark_trace,
    prune_traces,
    record_guardrail,
    traced,
)


@traced(kind="retriever")
def search(question):
    return [f"about {question}"]


@traced(kind="tool")
def lookup(key):
    return {"a": 1, "rude": 2}[key]


@traced(kind="agent", name="desk")
def desk(question):
    search(question)
    if question == "rude":
        record_guardrail("manners", "it was rude")
    try:
        return f"It is {lookup(question)}."
    except KeyError:
        return "It is 0."


def inputs(filter="all", **options):
    return [case["input"] for case in Dataset.from_traces(filter, **options)]


def test_the_filters(db):
    enable_tracing(db, provider=TracerProvider())
    for question in ("a", "unknown", "rude", "a"):
        desk(question)
    newest, rude, *_ = list_traces(db=db)
    mark_trace(newest.id[:10], favorite=True, db=db)
    mark_trace(rude.id, note="check the tone", db=db)
    assert inputs(db=db) == ["a", "rude", "unknown", "a"]
    assert inputs("failed", db=db) == ["unknown"]
    assert inputs("guardrail", db=db) == inputs("noted", db=db) == ["rude"]
    assert inputs(agent="other", db=db) == inputs(since_hours=0, db=db) == []
    assert Dataset.from_traces("favorites", agent="desk", db=db)[0]["expected"] == "It is 1."
    assert Dataset.from_traces(dedup_by="input", db=db).dropped == {"with a repeated input": 1}
    assert Dataset.from_traces(limit=2, db=db).dropped == {"or more past the limit": 1}
    assert (prune_traces(1, db=db), prune_traces(0, db=db), inputs(db=db)) == (0, 2, ["a", "rude"])


def test_an_unreviewed_case_cannot_turn_a_gate_green():
    desk("a")
    assert gate(evaluate(desk, Dataset.from_traces()), "overall=0", 1).outcome == "invalid"
    assert gate(evaluate(desk, Dataset.from_traces(mark_output_as_expected=True)), "overall=1")


def test_a_case_links_to_its_trace_and_scorers_read_it():
    def grounded(context):
        return context == ["about a"]

    case = {"input": "a", "expected_trajectory": ["lookup"]}
    run = evaluate(desk, [case], ["path_correctness", grounded], db="other.db")
    assert gate(run, "overall=1")
    assert load_trace(run.cases[0].measured["trace_id"], db="other.db").output == "It is 1."
    assert (inputs(db="other.db"), inputs(db="other.db", include_experiments=True)) == ([], ["a"])


def test_traces_are_scored_as_they_are():
    desk("a")
    cases = Dataset.from_traces(recorded=True)
    assert gate(
        evaluate(None, cases, ["path_correctness"], expected_trajectory=["lookup"]), "cases=1"
    )


def test_the_users_exporters_go_on_and_get_nothing_unasked():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    @traced
    async def work(number):
        with provider.get_tracer("theirs").start_as_current_span("query"):
            return number

    asyncio.run(work(1))
    assert [span.name for span in exporter.get_finished_spans()] == ["query"]
    enable_tracing(provider=provider)
    asyncio.run(work(2))
    assert len(exporter.get_finished_spans()) == 3
    assert [span.name for span in load_trace("latest").spans] == ["work", "query"]


@pytest.mark.parametrize(
    "options",
    [{"content": False}, {"redact": lambda text: text.replace("private", "#")}, {"redact": int}],
)
def test_content_is_left_out_or_redacted(options):
    provider = TracerProvider()
    enable_tracing(provider=provider, **options)
    with provider.get_tracer("theirs").start_as_current_span(
        "GET /private", attributes={"url": "private"}
    ):
        desk("private")
    trace = load_trace("latest")
    assert (len(trace.spans), trace.failed, "private" in repr(trace.spans)) == (4, True, False)


def test_keys_never_reach_the_store(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "hunter2-hunter2")
    traced(lambda url, headers: "ok")("https://u:pw@shop/?k=hunter2-hunter2", "Bearer " + "x" * 20)
    assert load_trace("latest").input == {
        "url": "https://u:***@shop/?k=***",
        "headers": "Bearer ***",
    }


def test_a_broken_store_does_not_break_the_program(caplog):
    enable_tracing(write("text.db", "This is no database. " * 20), provider=TracerProvider())
    assert desk("a") == "It is 1."
    enable_tracing(provider=TracerProvider())
    assert "were not stored" in caplog.text


def test_spans_are_stored_at_exit_and_a_run_that_traces_nothing_loads_no_tracing():
    done = python("""
        import sys, tallymark
        llm = tallymark.LLMClient(function=str.upper)
        tallymark.evaluate(llm.complete, [{"input": "a", "expected": "A"}])
        print([name for name in sys.modules if name.startswith("opentelemetry")])
        tallymark.Agent(llm=llm).run("b")
    """)
    assert (done.stdout, inputs()) == ("[]\n", ["b"]), done.stderr


def test_the_commands_never_write_over_a_reviewed_case():
    desk("\x1b[2J")
    id = load_trace("latest").id
    assert "\x1b" not in tallymark("traces", "list").stdout + tallymark("traces", "show").stdout
    assert tallymark("traces", "mark", id, "--note", "odd").returncode == 0
    curate = ["eval", "curate", "-o", "cases.jsonl"]
    assert "1 to review" in tallymark(*curate, "--filter", "noted").stdout
    reviewed = json.dumps({"input": "x", "expected": "y", "source_trace_id": id})
    write("cases.jsonl", reviewed)
    desk("a")
    load_trace("latest")
    assert tallymark(*curate).returncode == 2
    assert "Left out: 1 in the file already" in tallymark(*curate, "--append").stdout
    first, second = Path("cases.jsonl").read_text().splitlines()
    assert (first, json.loads(second)["input"]) == (reviewed, "a")


def test_a_trace_hides_no_call_and_counts_none_twice(provider):
    provider.says(Reply(tool_calls=[("lookup", '{"key": "a"}'), ("drop", "{}")]), "Done.")

    @traced(kind="agent")
    def partly_traced(question):
        LLMClient("openai:house").complete(question, [{"name": "lookup"}, {"name": "drop"}])
        return lookup("a")

    partly_traced("a")
    assert {call["name"] for call in load_trace("latest").tool_calls} == {"lookup", "drop"}
    provider.says(Reply(tool_calls=[("lookup", '{"key": "a"}')]), "Done.")
    assert (
        len(load_trace(Agent(tools=[lookup], llm="openai:house").run("a").trace_id).tool_calls) == 1
    )


def test_calls_that_a_trace_cannot_tell_are_no_pass():
    @traced(kind="agent")
    def threaded(question):
        with ThreadPoolExecutor() as pool:
            return (
                search(question)
                and traced(kind="tool")(lambda text: text)(question)
                and pool.submit(lookup, "a").result()
            )

    text_only = traced(lambda question: LLMClient(function=str.upper).complete(question).content)
    for agent in (threaded, text_only):
        run = evaluate(agent, [{"input": "a"}], [ForbiddenTools(["lookup"])], persist=False)
        assert gate(run).outcome == "invalid"
    assert not Path(".tallymark").exists()


def test_a_request_that_crashed_has_no_output():
    with pytest.raises(ZeroDivisionError):
        traced(lambda question: desk(question) and 1 / 0)("a")
    assert (load_trace("latest").input, load_trace("latest").output) == ("a", None)


def test_each_case_has_its_own_trace_and_no_key_in_its_result(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "hunter2-hunter2")
    login = traced(kind="tool")(lambda password, note, headers: {"api_key": "hunter3"})
    agent = traced(
        lambda _: bool(login("hunter4", "a\nsk-hunter5" + "x" * 20, {"hunter2-hunter2": 1}))
    )
    run = traced(lambda: evaluate(agent, [{"input": n, "expected": True} for n in "ab"]))()
    assert len({case.measured["trace_id"] for case in run.cases}) == 2
    assert "hunter" not in repr([list(run.cases), [trace.spans for trace in list_traces()]])


def test_a_child_process_stores_its_spans():
    python("""
        import multiprocessing, tallymark

        @tallymark.traced
        def work(text): return text

        if __name__ == "__main__":
            multiprocessing.Process(target=work, args=["in the child"]).start()
    """)
    assert inputs() == ["in the child"]


def test_the_command_curates_failures_into_a_new_folder():
    for question in ("a", "unknown", "unknown"):
        desk(question)
    load_trace("latest")
    options = ["--filter", "failed", "--since", "1", "--dedup-by", "input"]
    assert tallymark("eval", "curate", *options, "-o", "new/bad.jsonl").returncode == 0
    [case] = Dataset.load("new/bad.jsonl")
    assert (case["input"], case["needs_review"]) == ("unknown", True)
