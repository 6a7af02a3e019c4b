"""What is read from the spans of other programs."""

import json
import re

import pytest

from spans import document, stored_trace_of, trace_of
from support import tallymark, write
from tallymark import Dataset, Replay, UsageError, evaluate, import_traces, list_traces, load_trace

ASKED = [{"role": "user", "parts": [{"type": "text", "content": "Oslo?"}]}]
SAID = [{"role": "assistant", "parts": [{"type": "text", "content": "Rain."}]}]
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "weather"}
BARE = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai"}
BARE |= {"gen_ai.request.model": "gpt-4o-mini"}
TOKENS = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
FULL = BARE | TOKENS | {"gen_ai.input.messages": ASKED, "gen_ai.output.messages": SAID}
COST = pytest.approx((1000 * 0.15 + 100 * 0.6) / 1e6)


def test_every_captured_request_is_read_whole(public_data):
    files = sorted((public_data / "traces_captured").glob("*.json"))
    call = {"name": "get_weather", "arguments": {"city": "Oslo"}, "output": "rain"}
    for file in files:
        db = f"{file.stem}.db"
        assert import_traces(file, db=db).unread == {}
        trace = max(list_traces(db=db), key=lambda one: len(one.spans))
        said = ("Weather in Oslo?", "It is raining in Oslo.", [call])
        if "-events" in file.name:  # Its messages went to log records, which the file lacks.
            said = (None, None, None)
        cost = 450e-6 if "anthropic" in file.name else 63e-6  # That one is of claude-haiku-4-5.
        assert (file.name, trace.input, trace.output, trace.tool_calls) == (file.name, *said)
        assert (trace.input_tokens, trace.output_tokens) == (300, 30)
        assert (trace.cost, trace.failed) == (pytest.approx(cost), False)
        if said[0]:
            first = next(n for n, step in enumerate(trace.steps) if step.kind == "model")
            rerun = Replay(trace).fork_at(first).with_determinism("recorded").rerun()
            assert (rerun.new_output, rerun.blocked_tool_calls) == (said[1], []), file.name
    assert len(files) >= 17


@pytest.mark.parametrize(
    ("usage", "tokens", "dollars"),
    [
        ({"input_tokens": 10, "output_tokens": 5, "total_tokens": 115}, (10, 105), 64.5),
        ({"prompt_tokens": "1000", "completion_tokens": "0"}, (1000, 0), 150),
        ({"input_tokens": 1000, "output_tokens": 0, "cache_read.input_tokens": 800}, (1000, 0), 90),
        ({"input_tokens": 200, "output_tokens": 0, "cache_read_input_tokens": 800}, (1000, 0), 90),
        ({"input_tokens": 1000}, (1000, 0), None),
        ({"input_tokens": 1000, "output_tokens": "many"}, (1000, 0), None),
        ({}, (0, 0), None),
    ],
)
def test_a_span_is_priced_by_its_tokens_or_is_of_unknown_cost(usage, tokens, dollars):
    trace = stored_trace_of(BARE | {f"gen_ai.usage.{name}": n for name, n in usage.items()})
    assert (trace.input_tokens, trace.output_tokens) == tokens
    assert trace.cost == trace.steps[0].cost == (dollars and pytest.approx(dollars / 1e6))


def test_a_rate_that_is_set_later_prices_stored_spans():
    assert stored_trace_of(FULL | {"gen_ai.request.model": "house"}).cost is None
    rates = {"pricing": {"house": {"input_per_1m": 10, "output_per_1m": 0}}}
    write(".tallymark/models.json", json.dumps(rates))
    assert load_trace("latest").cost == pytest.approx(0.01)


@pytest.mark.parametrize(
    "spans",
    [
        [FULL, BARE | {"parent": 1}],
        [BARE, FULL | {"parent": 1}],
        [FULL, FULL | {"parent": 1}, BARE | TOKENS | {"parent": 2}],
        [FULL, BARE | {"parent": 1, "error": "429"}, BARE | TOKENS | {"parent": 1}],
        [FULL | {"lasts": True}, FULL | {"source": "another"}],
        [AGENT | TOKENS, FULL | {"parent": 1}],
        [FULL | AGENT, BARE | {"parent": 1}],
    ],
)
def test_a_call_that_is_traced_twice_is_one_call_with_its_content(spans):
    trace = stored_trace_of(*spans)
    assert (trace.input, trace.output, trace.input_tokens, trace.cost) == (
        "Oslo?",
        "Rain.",
        1000,
        COST,
    )
    assert len([step for step in trace.steps if step.kind == "model" and not step.error]) == 1


def test_two_alike_calls_side_by_side_are_two():
    assert stored_trace_of(FULL | {"lasts": True}, FULL).input_tokens == 2000


@pytest.mark.parametrize(
    "events",
    [
        [
            (
                "gen_ai.client.inference.operation.details",
                {"gen_ai.input.messages": ASKED, "gen_ai.output.messages": SAID},
            )
        ],
        [
            ("gen_ai.user.message", {"content": [{"text": "Oslo?"}]}),
            ("gen_ai.choice", {"message": [{"text": "Rain."}], "finish_reason": "end_turn"}),
        ],
        [
            ("gen_ai.user.message", {"gen_ai.event.content": {"content": "Oslo?"}}),
            (
                "gen_ai.choice",
                {"gen_ai.event.content": {"index": 0, "message": {"content": "Rain."}}},
            ),
        ],
        [
            ("gen_ai.content.prompt", {"gen_ai.prompt": [{"role": "user", "content": "Oslo?"}]}),
            ("gen_ai.content.completion", {"gen_ai.completion": "Rain."}),
        ],
    ],
)
def test_messages_in_events_are_read(events):
    trace = trace_of(BARE | {"events": events})
    assert (trace.input, trace.output, trace.unread) == ("Oslo?", "Rain.", [])


def raised(kind, message):
    about = {"exception.type": kind, "exception.message": message}
    return [("exception", about | {"exception.stacktrace": "Traceback: db.py, line 7"})]


@pytest.mark.parametrize(
    "marks", [{"error": ""}, {"error": "the lookup failed"}, {"error.type": "TimeoutError"}]
)
def test_an_exceptions_message_and_stack_are_kept(marks):
    trace = stored_trace_of(TOOL | marks | {"events": raised("TimeoutError", "db-3 took 30 s")})
    assert "TimeoutError: db-3 took 30 s" in trace.steps[0].error
    assert marks.get("error", "") in trace.steps[0].error
    assert "db.py, line 7" in tallymark("traces", "show", "--full").stdout


NOT_FOUND = {"http.status_code": 404, "error": ""}


@pytest.mark.parametrize(
    ("spans", "has_failed"),
    [
        (
            [AGENT | {"error": "()", "events": raised("langgraph.errors.GraphInterrupt", "()")}],
            False,
        ),
        ([TOOL | {"error": "Command(goto='b')", "error.type": "ParentCommand"}], False),
        ([{}, NOT_FOUND | {"parent": 1}, AGENT | {"parent": 1}], False),
        ([NOT_FOUND], False),
        ([TOOL, NOT_FOUND | {"parent": 1}], True),
        ([{"http.status_code": 500, "error": ""}, AGENT | {"parent": 1}], True),
        ([AGENT | {"error": "()", "events": raised("GraphRecursionError", "25 steps")}], True),
    ],
)
def test_only_an_error_of_the_agents_fails_a_trace(spans, has_failed):
    assert stored_trace_of(*spans).failed == bool(list_traces("failed")) == has_failed


@pytest.mark.parametrize(
    "ids",
    [
        {"session.id": "s1", "user.id": "u1"},
        {"gen_ai.conversation.id": "s1", "enduser.id": "u1"},
        {"ai.telemetry.metadata.sessionId": "s1", "ai.telemetry.metadata.userId": "u1"},
        {f"traceloop.association.properties.{k}_id": k[0] + "1" for k in ("session", "user")},
        {"mlflow.spanType": '"AGENT"', "session.id": '"s1"', "user.id": '"u1"'},
    ],
)
def test_the_session_and_the_user_are_read(ids):
    trace = stored_trace_of(ids, FULL | {"parent": 1})
    assert (trace.session_id, trace.user_id) == ("s1", "u1")


@pytest.mark.parametrize(
    ("span", "what"),
    [
        (FULL | {"gen_ai.output.messages": json.dumps(SAID)[:-9]}, "not whole JSON"),
        (FULL | {"gen_ai.output.messages": [{"parts": [{"type": "hologram"}]}]}, "hologram"),
        (FULL | {"gen_ai.operation.name": "ponder"}, "ponder"),
        (FULL | {"dropped": 3}, "left out 3"),
        (BARE | {"events": [("gen_ai.second_choice", {"content": "Rain."})]}, "second_choice"),
        ({"acme.tool.name": "drop"}, "acme.tool.name"),
    ],
)
def test_what_is_not_understood_is_said_and_is_never_no_calls(span, what):
    write("spans.json", json.dumps(document(AGENT, TOOL | {"parent": 1}, span | {"parent": 1})))
    said = tallymark("traces", "import", "spans.json").stdout
    assert re.search(f"Not understood, in 1 trace: .*{what}", said), said
    assert (load_trace("latest").tool_calls, what in load_trace("latest").unread[0]) == (None, True)


OFFERED = FULL | {"gen_ai.tool.definitions": [{"name": "drop"}]}


@pytest.mark.parametrize(
    "span",
    [
        {"input.value": "q", "llm.token_count.prompt": 9},
        {"openinference.span.kind": "DEED", "tool.name": "drop"},
        BARE | {"gen_ai.response.finish_reasons": ["tool_calls"]},
        BARE | {"events": [("gen_ai.oracle.message", {"content": "drop"})]},
        BARE,
    ],
)
def test_a_span_that_may_hide_a_call_leaves_the_calls_unknown(span):
    assert trace_of(OFFERED).tool_calls == []
    assert trace_of(span, OFFERED).tool_calls is None


def test_events_that_hold_no_message_are_no_obstacle():
    events = [("gen_ai.content.completion.chunk", {}), ("gen_ai.evaluation.result", {})]
    trace = trace_of(OFFERED | {"events": events})
    assert (trace.tool_calls, trace.unread) == ([], [])


def test_the_programs_own_attributes_are_no_obstacle():
    trace = stored_trace_of({"prompt.version": "3", "app.tool": "x"}, OFFERED)
    assert (trace.tool_calls, trace.cost, trace.unread) == ([], COST, [])


def item(*parts):
    return {"role": "assistant", "parts": parts, "finish_reason": "stop"}


SEARCH = {"type": "server_tool_call", "name": "web_search", "id": "1"}
PREAMBLE = {"type": "text", "content": "Let me see."}


@pytest.mark.parametrize(
    "replies",
    [
        [item(PREAMBLE), *SAID],
        [item(SEARCH), *SAID],
        [item(SEARCH | {"type": "tool_call"}), *SAID],
        [item(SEARCH, *SAID[0]["parts"])],
    ],
)
def test_the_answer_of_a_reply_is_its_last_text(replies):
    assert trace_of(BARE | {"gen_ai.output.messages": replies}).output == "Rain."


def test_of_several_choices_the_first_is_the_answer():
    choices = {"gen_ai.output.messages": [*SAID, item(PREAMBLE)], "gen_ai.request.choice.count": 2}
    assert trace_of(BARE | choices).output == "Rain."


def test_a_providers_own_tool_is_not_free():
    code = [item(SEARCH | {"name": "code_interpreter"}), *SAID]
    assert stored_trace_of(FULL | {"gen_ai.output.messages": code}).cost is None


def test_a_guardrails_model_gives_neither_the_input_nor_the_output():
    guard = {"openinference.span.kind": "GUARDRAIL", "parent": 1}
    judging = BARE | {"gen_ai.input.messages": "Is it safe?", "gen_ai.output.messages": "Safe."}
    inner = [guard, judging | {"parent": 2}, FULL | {"parent": 1}, guard, judging | {"parent": 5}]
    trace = trace_of(AGENT, *inner)
    assert (trace.input, trace.output) == ("Oslo?", "Rain.")


def test_a_tool_that_is_traced_twice_is_one_call_with_its_content():
    full = TOOL | {"gen_ai.tool.call.arguments": {"id": 1}, "gen_ai.tool.call.result": "wet"}
    call = {"name": "weather", "arguments": {"id": 1}, "output": "wet"}
    assert trace_of(TOOL, full | {"parent": 1}).tool_calls == [call]


@pytest.mark.parametrize("content", [True, False])
def test_a_name_that_is_only_the_spans_is_redacted(content):
    nameless = {"gen_ai.operation.name": "invoke_agent", "name": "for Åse"}
    trace = stored_trace_of(nameless, content=content, redact=lambda t: t.replace("Åse", "X"))
    assert (trace.agent, "Åse" in repr(trace.spans)) == ("for X", False)


def test_a_key_in_a_query_is_hidden():
    assert "hunter2" not in repr(stored_trace_of({"url.query": "key=hunter2&page=1"}).spans)


def test_a_trace_still_shows_if_redact_hides_every_text():
    stored_trace_of(TOOL | {"error": "", "events": raised("A", "b")}, redact=lambda _: "[hidden]")
    assert tallymark("traces", "show", "--full").returncode == 0


def test_a_file_with_no_known_span_says_so():
    write("spans.json", json.dumps(document({"http.method": "GET"})))
    assert list(import_traces("spans.json").unread) == ["no span of an agent, a model or a tool"]


def test_a_span_keeps_its_own_attributes_and_events():
    [step] = stored_trace_of(FULL | {"events": [("retry", {"after": 2})]}).spans
    assert json.loads(step.attributes["gen_ai.input.messages"]) == ASKED
    assert step.events == [{"name": "retry", "attributes": {"after": 2}}]


PRIVATE = "Åse\nof Oslo"
NESTED = [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": json.dumps([PRIVATE])}]}]


@pytest.mark.parametrize(
    "privacy", [{"content": False}, {"redact": lambda t: t.replace("Åse", "X")}]
)
def test_attributes_and_events_are_within_the_privacy_settings(privacy):
    events = [("gen_ai.user.message", {"content": PRIVATE}), *raised("ValueError", PRIVATE)]
    given = {"gen_ai.output.messages": NESTED, "cut": json.dumps(NESTED)[:-5], "user.id": PRIVATE}
    trace = stored_trace_of(BARE | TOKENS | given | {"events": events}, **privacy)
    assert not re.search("(?i)Åse|00c5", repr(trace.spans))
    assert trace.cost == COST


def test_a_secret_is_hidden_in_attributes_and_events():
    secret = json.dumps({"arguments": json.dumps({"password": "hunter2-4417"})})
    trace = stored_trace_of(TOOL | {"more": secret, "events": [("login", {"with": secret})]})
    assert "hunter2" not in repr(trace.spans)


def test_a_reply_that_was_cut_off_is_an_error_as_in_a_live_run():
    stored_trace_of(FULL | {"gen_ai.response.finish_reasons": ["length"]})
    [case] = evaluate(None, Dataset.from_traces(recorded=True), ["contains"], expected="Rain").cases
    assert "cut off" in case.error


def test_a_graph_that_paused_has_no_output():
    state = {"messages": [{"type": "ai", "content": "May I?"}], "__interrupt__": ["approve"]}
    graph = {"openinference.span.kind": "CHAIN", "output.mime_type": "application/json"}
    assert trace_of(graph | {"output.value": state}, FULL | {"parent": 1}).output is None


def test_a_pydantic_ai_run_that_waits_for_approval_has_no_output():
    deferred = {"calls": [], "approvals": [{"tool_name": "drop"}], "metadata": {}}
    assert trace_of(AGENT | {"final_result": deferred}).output is None


def test_a_loop_with_no_span_around_it_gives_one_case(public_data):
    import_traces(public_data / "traces_captured" / "oi_langchain_and_oi_openai__graph.json")
    cases = Dataset.from_traces(recorded=True, dedup_by="input")
    assert [(case["input"], len(case["tool_calls"])) for case in cases] == [("Weather in Oslo?", 1)]


def test_a_trace_with_a_part_that_is_not_understood_cannot_be_replayed():
    asked = [{"role": "user", "parts": [{"type": "hologram"}]}]
    with pytest.raises(UsageError, match="hologram"):
        Replay(trace_of(FULL | {"gen_ai.input.messages": asked})).fork_at(0)


def test_credentials_are_stored_neither_from_a_span_nor_from_its_events():
    request = {"http.request.header.cookie": "id=hunter2", "url.query": "api_key=hunter2&city=Oslo"}
    step = stored_trace_of(FULL | request | {"events": [("request", request)]}).steps[0]
    for attributes in (step.attributes, step.events[0]["attributes"]):
        assert "hunter2" not in str(attributes)
        assert attributes["url.query"].endswith("&city=Oslo")
