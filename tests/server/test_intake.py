"""Spans and log records that are sent to a server as OTLP."""

import pytest

import tallymark as tm
from spans import document, otlp


@pytest.mark.parametrize("compression", ["none", "gzip", "deflate"])
def test_the_official_exporter_delivers(team, compression):
    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    exporter = OTLPSpanExporter(
        f"{team.url}/v1/traces",
        headers={"X-API-Key": team.key},
        compression=Compression(compression),
    )
    tracing = TracerProvider()
    tracing.add_span_processor(BatchSpanProcessor(exporter))
    tracer = tracing.get_tracer("shop")
    about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund", "token": "x"}
    with tracer.start_as_current_span("request"), tracer.start_span("tool", attributes=about):
        pass
    tracing.shutdown()
    [step] = tm.Replay.from_platform("latest").steps()
    assert (step.subject, step.attributes["token"]) == ("refund", "***")


@pytest.mark.parametrize("logs_come_first", [True, False])
def test_log_records_add_their_messages_to_their_span(team, logs_come_first):
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    key, tracing, logging = {"X-API-Key": team.key}, TracerProvider(), LoggerProvider()
    spans, logs = f"{team.url}/v1/traces", f"{team.url}/v1/logs"
    tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(spans, headers=key)))
    logging.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(logs, headers=key)))
    emit, call = logging.get_logger("shop").emit, {"id": "1", "function": {"name": "refund"}}
    about = {"gen_ai.operation.name": "chat"}
    with tracing.get_tracer("shop").start_as_current_span("chat", attributes=about):
        emit(event_name="gen_ai.system.message", body={"content": "Be brief."})
        emit(event_name="gen_ai.user.message", body={"content": "Refund 7."})
        emit(body="a line of the program's own log")
        emit(event_name="gen_ai.choice", body={"index": 0, "message": {"tool_calls": [call]}})
    for sender in (logging, tracing) if logs_come_first else (tracing, logging):
        sender.shutdown()
    trace = tm.Replay.from_platform("latest").trace
    assert (len(trace.spans), trace.input) == (1, "Refund 7.")
    assert trace.tool_calls == [{"name": "refund", "arguments": {}}]
    assert "own log" not in repr(trace.spans)


def test_the_pages_say_what_was_not_understood(team):
    team.ask("POST", "/v1/traces", data=document({"acme.llm.prompt": "Hello."}))
    assert "not understood" in team.get("/traces").words
    assert "acme.llm.prompt" in team.get("/traces/latest").words.partition("Input")[0]


def test_a_bad_span_costs_only_itself_and_a_repeat_nothing(team):
    from google.rpc.status_pb2 import Status

    document = otlp("ab" * 16)
    assert [team.ask("POST", "/v1/traces", data=document).json for _ in range(2)] == [{}, {}]
    document = otlp("cd" * 16)
    document["resourceSpans"][0]["scopeSpans"][0]["spans"][1]["spanId"] = "no"
    partly = team.ask("POST", "/v1/traces", data=document).json["partialSuccess"]
    assert partly == {"rejectedSpans": "1", "errorMessage": "'no' is not an id of 8 bytes"}
    assert [len(team.get(f"/api/v1/traces/{id}").json) for id in ("ab", "cd")] == [4, 3]
    junk = team.ask(
        "POST", "/v1/traces", b"\xff", headers={"Content-Type": "application/x-protobuf"}
    )
    assert (junk.status, Status.FromString(junk.body).message[:16]) == (400, "This is not OTLP")
