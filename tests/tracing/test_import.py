import gzip
import json
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from provider import Reply
from support import tallymark, write
from tallymark import (
    Agent,
    Dataset,
    Replay,
    Step,
    Trace,
    UsageError,
    enable_tracing,
    evaluate,
    import_traces,
    list_traces,
    load_trace,
)
from tallymark.reports.trace_text import trace_text


def otlp(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def span(number, attributes=(), **fields):
    pairs = [{"key": k, "value": {"stringValue": v}} for k, v in dict(attributes).items()]
    ids = {"traceId": "AB" * 16, "spanId": f"{number:016x}", "startTimeUnixNano": number}
    return ids | {"name": "s", "attributes": pairs} | fields


@pytest.mark.parametrize("name", ["spans.pb", "spans.pb.gz", "spans.json"])
def test_an_export_imports_as_the_trace_that_was_stored_live(name, provider, db):
    tracing, exporter = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    enable_tracing("live.db", provider=tracing)
    provider.says(Reply(tool_calls=[("invert", '{"n": 0}')]), "No.")

    def invert(n: int):
        return 1 / n

    id = Agent("desk", "Be brief.", [invert], "openai:house").run("1/0?").trace_id
    request = encode_spans(exporter.get_finished_spans())
    content = (
        request.SerializeToString()
        if ".pb" in name
        else json.dumps(MessageToDict(request)).encode()
    )
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert [import_traces(name, db=db).new_spans for _ in range(2)] == [4, 0]
    assert load_trace(id, db=db).spans == load_trace(id, db="live.db").spans
    assert [trace.id for trace in list_traces("failed", agent="desk", db=db)] == [id]


def test_a_trace_may_come_in_several_files_in_any_order(db):
    agents = [{"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": n} for n in "ab"]
    import_traces(write("1.json", otlp(span(2, agents[1], status={"code": 2}))), db=db)
    import_traces(write("2.jsonl", f"{otlp(span(1, agents[0]))}\n\n{otlp(span(3))}\n"), db=db)
    [trace] = list_traces("failed", agent="a", db=db)
    assert (trace.id, len(trace.spans)) == ("ab" * 16, 3)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", otlp(*map(span, range(1, 1500)), {"name": "s"}), "after span 1499: it lacks"),
        ("a.json", otlp(span(1))[:-9], "truncated"),
        ("a.json", otlp(span(1), span(2, traceId="xyz")), "not an id"),
        ("a.json", '{"input": "a"}', "resourceSpans"),
        ("a.json", '{"data": ' + "[" * 100_000, "recursion"),
        ("a.json", "", "no span"),
        ("a.pb", "not protobuf", "Could not import"),
        ("a.json.gz", "not gzip", "Could not read"),
    ],
    ids=range(8),
)
def test_a_broken_file_stores_nothing(name, text, cause):
    done = tallymark("traces", "import", write(name, text))
    assert (done.returncode, cause in done.stderr, list_traces()) == (2, True, []), done.stderr


def test_an_oversized_file_is_refused():
    Path("big.json.gz").write_bytes(gzip.compress(b" " * 2**20) * 300)
    with pytest.raises(UsageError, match="over the limit of 256 MB"):
        import_traces("big.json.gz")


KEYS = [
    "role",
    "parts",
    "type",
    "content",
    "tool_calls",
    "name",
    "arguments",
    "function",
    "message",
]
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "tool_call", "text", "{", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)
NAMES = ["gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.definitions"]
NAMES += ["gen_ai.system_instructions", "llm.input_messages.0.message", "gen_ai.prompt.0.role"]


@given(st.dictionaries(st.sampled_from(NAMES), JSON.map(json.dumps)), st.integers(1, 2**120))
def test_any_attributes_import_and_show(attributes, id):
    one = span(1, attributes | {"gen_ai.operation.name": "chat"}, traceId=f"{id:032x}")
    [id] = import_traces(write("a.json", otlp(one))).trace_ids
    assert "0. model" in trace_text(load_trace(id), full=True)
    assert len(Dataset.from_traces(trace_ids=[id], recorded=True)) <= 1


@pytest.mark.parametrize(
    ("name", "spans", "kinds"),
    [
        ("rag_earnings_agent", 18, ["retriever", "model"]),
        ("smol_deep_research_agent", 8, ["model"] * 6),
    ],
)
def test_public_openinference_traces(public_data, name, spans, kinds):
    assert import_traces(public_data / "traces_openinference" / f"{name}.json").spans == spans
    trace = load_trace("latest")
    assert [step.kind for step in trace.steps] == kinds
    assert len(trace.context or ()) == 3 * kinds.count("retriever")
    assert Replay(trace).fork_at(1).with_model(lambda prompt: "new").rerun().new_output == "new"


@pytest.mark.parametrize(("name", "spans", "score"), [("helm", 96, 1), ("k8s", 73, 0)])
def test_public_jaeger_traces(public_data, name, spans, score):
    assert import_traces(public_data / "traces_otel" / f"{name}.json").spans == spans
    golden = json.loads((public_data / "traces_otel" / "eval_set_helm.json").read_bytes())
    calls = golden["eval_cases"][0]["conversation"][0]["intermediate_data"]["tool_uses"]
    cases = Dataset.from_traces(recorded=True)
    run = evaluate(None, cases, ["trajectory_match"], expected_tool_calls=calls)
    assert run.metrics["trajectory_match"].avg_score == score
    rerun = Replay.load("latest").fork_at(0).with_determinism("recorded").rerun()
    assert (rerun.new_output, rerun.comparison.diverged_at) == (cases[0]["output"], None)


def test_the_commands_import_list_and_show():
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "check-stock"}
    path = write("one.json", otlp(span(1, tool)))
    assert tallymark("traces", "import", path).returncode == 0
    id = load_trace("latest").id
    assert id[:8] in tallymark("traces", "list").stdout
    assert "check-stock" in tallymark("traces", "show", id).stdout


def test_steps_that_begin_in_one_tick_of_the_clock_keep_their_order():
    def step(id, end, parent):
        return Step("t", id, id, 1.0, end, parent, "tool" if parent else "agent", id)

    trace = Trace([step("pay", 1.016, "desk"), step("check", 1.0, "desk"), step("desk", 2.0, None)])
    assert [step.subject for step in trace.steps] == ["desk", "check", "pay"]
