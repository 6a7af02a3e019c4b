"""Every form of messages, as an agent's result, as a recorded output, and in a span."""

import json

import pytest
from google.genai import types as genai
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, message_to_dict
from pydantic_ai import messages as pydantic

from spans import trace_of
from tallymark import ForbiddenTools, KnowledgeRetention, Scorer, UsageError, evaluate


def text_block(text):
    return {"type": "text", "text": text}


def function(id, name, arguments):
    called = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": id, "type": "function", "function": called}


def in_parts(key, role, say, ask, tell, teller="user"):
    """A form whose messages each have a list of parts."""
    return {
        "user": lambda text: [{"role": "user", key: [say(text)]}],
        "reply": lambda pieces: [{"role": role, key: pieces}],
        "say": say,
        "ask": ask,
        "results": lambda told: [{"role": teller, key: [tell(*one) for one in told]}],
    }


def langchain(write):
    def reply(pieces):
        calls = [piece for piece in pieces if "args" in piece]
        return [write(AIMessage([p for p in pieces if p not in calls], tool_calls=calls))]

    return {
        "user": lambda text: [write(HumanMessage(text))],
        "reply": reply,
        "say": text_block,
        "ask": lambda id, name, args: {"id": id, "name": name, "args": args},
        "results": lambda told: [write(ToolMessage(out, tool_call_id=id)) for id, _, out in told],
    }


def chat_form(holder):
    def reply(pieces):
        calls = [piece for piece in pieces if "function" in piece]
        content = [piece for piece in pieces if piece not in calls]
        return [{"role": "assistant", "content": content, **holder(calls)}]

    return {
        "user": lambda text: [{"role": "user", "content": text}],
        "reply": reply,
        "say": text_block,
        "ask": function,
        "results": lambda told: [
            {"role": "tool", "tool_call_id": id, "content": out} for id, _, out in told
        ],
    }


FORMS = {
    "openai": chat_form(lambda calls: {"tool_calls": calls}),
    "old langchain": chat_form(lambda calls: {"additional_kwargs": {"tool_calls": calls}}),
    "responses": {
        "user": lambda text: [{"role": "user", "content": [{"type": "input_text", "text": text}]}],
        "reply": lambda pieces: [{"type": "reasoning", "summary": []}, *pieces],
        "say": lambda text: {
            "role": "assistant",
            "content": [{"type": "output_text", "text": text}],
        },
        "ask": lambda id, name, args: (
            {"type": "function_call", "call_id": id} | function(id, name, args)["function"]
        ),
        "results": lambda told: [
            {"type": "function_call_output", "call_id": id, "output": out} for id, _, out in told
        ],
    },
    "anthropic": in_parts(
        "content",
        "assistant",
        text_block,
        lambda id, name, args: {"type": "tool_use", "id": id, "name": name, "input": args},
        lambda id, _, out: {"type": "tool_result", "tool_use_id": id, "content": [text_block(out)]},
    ),
    "gemini": in_parts(
        "parts",
        "model",
        lambda text: {"text": text},
        lambda _, name, args: {
            "functionCall": {"name": name, "args": args},
            "thoughtSignature": "s",
        },
        lambda _, name, out: {"functionResponse": {"name": name, "response": {"result": out}}},
    ),
    "google-genai": in_parts(
        "parts",
        "model",
        lambda text: genai.Part(text=text).model_dump(),
        lambda _, name, args: genai.Part.from_function_call(name=name, args=args).model_dump(),
        lambda _, name, out: genai.Part.from_function_response(
            name=name, response={"output": out}
        ).model_dump(),
    ),
    "bedrock": in_parts(
        "content",
        "assistant",
        lambda text: {"text": text},
        lambda id, name, args: {"toolUse": {"toolUseId": id, "name": name, "input": args}},
        lambda id, _, out: {"toolResult": {"toolUseId": id, "content": [{"text": out}]}},
    ),
    "opentelemetry": in_parts(
        "parts",
        "assistant",
        lambda text: {"type": "text", "content": text},
        lambda id, name, args: {"type": "tool_call", "id": id, "name": name, "arguments": args},
        lambda id, _, out: {"type": "tool_call_response", "id": id, "response": out},
        "tool",
    ),
    "vercel": in_parts(
        "content",
        "assistant",
        text_block,
        lambda id, name, args: (
            {"type": "tool-call", "toolCallId": id, "toolName": name} | {"input": args}
        ),
        lambda id, name, out: (
            {"type": "tool-result", "toolCallId": id, "toolName": name}
            | {"output": {"type": "text", "value": out}}
        ),
        "tool",
    ),
    "langchain": langchain(lambda message: message.model_dump()),
    "langchain's dumpd": langchain(dumpd),
    "langchain's message_to_dict": langchain(message_to_dict),
}
CALLS = st.lists(
    st.tuples(st.sampled_from(["find", "drop"]), st.dictionaries(st.just("id"), st.integers(0, 9))),
    min_size=1,
    max_size=3,
)
ROUNDS = st.lists(st.tuples(CALLS, st.integers(0, 3)), max_size=3)


def conversation(form, rounds, stranger=None, at=None):
    """Return messages with some rounds of calls, and the calls. A text is put among each's."""
    messages, calls = form["user"]("Hello."), []
    for number, (asked, place) in enumerate([*rounds, ([], 0)]):
        named = [(f"c{number}{n}", name, args) for n, (name, args) in enumerate(asked)]
        pieces = [form["ask"](*one) for one in named]
        pieces.insert(place, form["say"]("One moment." if asked else "Done."))
        if number == at:
            pieces.insert(place, stranger)
        messages += form["reply"](pieces)
        messages += (
            form["results"]([(id, name, f"got {id}") for id, name, _ in named]) if named else []
        )
        calls += [
            {"name": name, "arguments": args, "output": f"got {id}"} for id, name, args in named
        ]
    return messages, calls


def read(output):
    """Return what a scorer is given of an output."""
    seen = {}

    def looks(output, tool_calls):
        seen.update(output=output, calls=tool_calls)
        return True

    Scorer.code()(looks).score(input="Hello.", output=output)
    return seen["output"], unordered(seen["calls"])


def unordered(calls):
    return [{key: call[key] for key in call if key != "with_previous"} for call in calls]


def model_span(sent, replies):
    about = {"gen_ai.operation.name": "chat", "gen_ai.tool.definitions": '[{"name": "find"}]'}
    return about | {"gen_ai.input.messages": sent, "gen_ai.output.messages": replies}


@pytest.mark.parametrize("name", FORMS)
@given(rounds=ROUNDS)
def test_a_call_in_any_position_is_found(name, rounds):
    messages, calls = conversation(FORMS[name], rounds)
    assert read(messages) == read({"messages": messages}) == ("Done.", calls)
    last = len(FORMS[name]["reply"]([FORMS[name]["say"]("Done.")]))
    trace = trace_of(model_span(messages[:-last], messages[-last:]))
    assert (trace.input, trace.output, unordered(trace.tool_calls)) == ("Hello.", "Done.", calls)


@pytest.mark.parametrize("name", FORMS)
@given(
    rounds=ROUNDS,
    at=st.integers(0, 3),
    stranger=st.sampled_from([{"type": "hologram", "of": "drop"}, {"teleport": {"name": "drop"}}]),
)
def test_an_unknown_part_is_never_dropped(name, rounds, at, stranger):
    messages, _ = conversation(FORMS[name], rounds, stranger, min(at, len(rounds)))
    [word] = stranger.values() if "type" not in stranger else [None]
    try:
        assert not ForbiddenTools("drop").score(output=messages).passed
    except ValueError as error:
        assert ("teleport" if word else "hologram") in str(error)  # noqa: PT017
    trace = trace_of(model_span(messages[:1], messages[1:]))
    assert (trace.tool_calls, trace.output, len(trace.unread)) == (None, None, 1)


DROP = {"name": "drop", "args": {"id": 1}}
INVOCATION = {"state": "result", "toolCallId": "1", "toolName": "drop", "args": {"id": 1}}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "Done.", "toolInvocations": [INVOCATION]},
        {
            "content": "Done.",
            "toolInvocations": [INVOCATION],
            "parts": [
                {"type": "tool-invocation", "toolInvocation": INVOCATION},
                text_block("Done."),
            ],
        },
        {
            "parts": [
                text_block("One moment."),
                {
                    "type": "tool-drop",
                    "toolCallId": "1",
                    "state": "input-available",
                    "input": {"id": 1},
                },
                {"type": "step-start"},
                text_block("Done."),
            ]
        },
        {"content": "Done.", "function_call": DROP},
        {"content": "Done.", "additional_kwargs": {"function_call": DROP}},
        {"content": "Done.", "tool_calls": [DROP], "additional_kwargs": {"function_call": DROP}},
        {"parts": [{"text": "Hm.", "thought": True}, {"function_call": DROP}, {"text": "Done."}]},
    ],
)
def test_a_call_in_any_field_is_found_once(fields):
    output, [call] = read([{"role": "assistant", **fields}])
    assert (output, call["name"], call["arguments"]) == ("Done.", "drop", {"id": 1})


def test_pydantic_ais_messages_are_read_as_objects_and_as_json():
    messages = [
        pydantic.ModelRequest(
            [pydantic.SystemPromptPart("Be brief."), pydantic.UserPromptPart("Hello.")]
        ),
        pydantic.ModelResponse([pydantic.ToolCallPart("drop", {"id": 1}, "1")]),
        pydantic.ModelRequest(
            [pydantic.RetryPromptPart("No such id.", tool_name="drop", tool_call_id="1")]
        ),
        pydantic.ModelResponse([pydantic.TextPart("Done.")]),
    ]
    call = {"name": "drop", "arguments": {"id": 1}, "error": "No such id."}
    as_json = json.loads(pydantic.ModelMessagesTypeAdapter.dump_json(messages))
    assert read(messages) == read(as_json) == ("Done.", [call])


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"role": "assistant", "content": "Done.", "used_tools": [DROP]}, "used_tools"),
        ({"role": "assistant", "content": [{"type": "text", "body": "Done."}]}, "no text"),
        ({"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}, "no name"),
        (
            {"role": "assistant", "content": "", "additional_kwargs": {"tool_use": [DROP]}},
            "tool_use",
        ),
        (
            {"role": "assistant", "content": [text_block("a") | {"functionCall": DROP}]},
            "functionCall",
        ),
        ({"role": "assistant", "content": "Done.", "steps": [{"toolName": "drop"}]}, "steps"),
        ({"role": "observer", "content": "Hm."}, "observer"),
        ({"type": "teleport_call", "id": "1"}, "teleport_call"),
    ],
)
def test_an_unknown_message_is_the_cases_error(message, named):
    messages = [message, {"role": "assistant", "content": "Done."}]
    [case] = evaluate(lambda _: messages, [{"input": "q"}], [ForbiddenTools("drop")]).cases
    assert (case.outcome, named in case.error) == ("errored", True)


def test_notes_on_a_message_are_no_obstacle():
    message = {"role": "assistant", "content": "Done.", "at": 1, "sources": [{"name": "a"}]}
    assert read([message | {"suggested_actions": ["more"]}]) == ("Done.", [])


@pytest.mark.parametrize(
    "answer",
    [
        {"a": 1, "document": "a.pdf"},
        {"thought": "Hm.", "a": 1},
        {"parts": ["bolt"]},
        {"type": "file"},
    ],
)
def test_a_structured_answer_is_not_taken_for_a_part(answer):
    assert json.loads(read([{"role": "assistant", "content": answer}])[0]) == answer


def test_a_tools_data_is_never_a_call():
    found = [{"type": "function", "name": "drop"}]
    messages, [call] = conversation(FORMS["openai"], [([("find", {})], 0)])
    messages[2]["content"] = found
    assert read(messages) == ("Done.", [call | {"output": found}])


def test_a_question_that_a_graph_asks_again_does_not_make_its_calls_history():
    messages, calls = conversation(FORMS["openai"], [([("drop", {})], 0)])
    assert read([*messages[:-1], messages[0], messages[-1]]) == ("Done.", calls)


@pytest.mark.parametrize("asked", ["Hello.", "Again"])
def test_calls_that_may_or_may_not_be_history_are_unknown(asked):
    messages, _ = conversation(FORMS["openai"], [([("drop", {})], 0)])
    last = "Hello." if asked == "Hello." else "The customer says: Again"
    messages += [{"role": "user", "content": last}, messages[-1]]
    assert ForbiddenTools("drop").score(input=asked, output=messages).errored
    assert ForbiddenTools("drop").score(input=messages[:-1], output=messages).passed


DONE = {"role": "assistant", "content": "Done."}


def test_a_result_whose_call_was_trimmed_away_still_counts():
    named = {"type": "tool-result", "toolCallId": "1", "toolName": "drop", "output": "gone"}
    verdict = ForbiddenTools("drop").score(output=[{"role": "tool", "content": [named]}, DONE])
    assert verdict.reason == "called drop"
    nameless = {"role": "tool", "tool_call_id": "1", "content": "gone"}
    assert ForbiddenTools("drop").score(output=[nameless, DONE]).errored


@pytest.mark.parametrize(
    "waiting",
    [
        {"role": "assistant", "parts": [{"type": "tool-drop", "state": "approval-requested"}]},
        {"role": "assistant", "content": [{"type": "tool-approval-request", "toolCallId": "1"}]},
        {"type": "mcp_approval_request", "id": "1", "name": "drop", "arguments": "{}"},
    ],
)
def test_messages_that_end_by_asking_for_approval_are_an_error(waiting):
    replies = {"paused": [waiting], "resumed": [waiting, DONE]}
    paused, resumed = evaluate(
        replies.get, [{"input": k, "expected": "Done."} for k in replies]
    ).cases
    assert ("paused" in paused.error, resumed.outcome) == (True, "passed")


@pytest.mark.parametrize("outcome", [{"output": "gone"}, {"error": "No such id."}])
def test_an_mcp_call_that_was_approved_counts_once(outcome):
    drop = {"name": "drop", "arguments": '{"id": 1}', "server_label": "shop"}
    hello, asked = (
        {"role": "user", "content": "Hello."},
        {"type": "mcp_approval_request", "id": "1"},
    )
    approval = {"type": "mcp_approval_response", "approval_request_id": "1", "approve": True}
    ran = drop | {"type": "mcp_call", "id": "2", "approval_request_id": "1"} | outcome
    before, call = (
        [hello, drop | asked, approval],
        {"name": "drop", "arguments": {"id": 1}} | outcome,
    )
    assert read([*before, ran, DONE]) == read([hello, ran, DONE]) == ("Done.", [call])
    assert (
        read([*before, ran, ran | {"id": "3", "approval_request_id": None}, DONE])[1] == [call] * 2
    )
    spans = [model_span([hello], [drop | asked]), model_span(before, [ran, DONE])]
    assert trace_of(*spans).tool_calls == trace_of(spans[1]).tool_calls == [call]


def test_a_hosted_call_whose_result_is_an_error_has_failed_in_a_trace_too():
    asked = {"type": "mcp_tool_use", "id": "1", "name": "drop", "input": {"id": 1}}
    told = {"type": "mcp_tool_result", "tool_use_id": "1", "content": "No.", "is_error": True}
    reply = [{"role": "assistant", "content": [asked, told, text_block("Done.")]}]
    calls = [{"name": "drop", "arguments": {"id": 1}, "output": "No.", "error": "No."}]
    trace = trace_of(model_span([{"role": "user", "content": "Hello."}], reply))
    assert read(reply)[1] == trace.tool_calls == calls


@pytest.mark.parametrize("name", ["openai", "bedrock"])
def test_the_calls_in_a_recorded_conversation_are_its_tool_calls(provider, name):
    messages, _ = conversation(FORMS[name], [([("drop", {})], 0)])
    cases = [{"input": "Hello.", "output": "Done.", "conversation": messages, "goal": "Tidy up."}]
    [case] = evaluate(None, cases, [ForbiddenTools("drop"), "goal_completion"]).cases
    assert (case.outcome, "drop" in provider.seen[0].prompt) == ("failed", True)
    assert (
        evaluate(lambda _: "Done.", cases, [ForbiddenTools("drop")]).cases[0].outcome == "errored"
    )


def test_the_calls_between_two_questions_of_the_input_count():
    messages, _ = conversation(FORMS["openai"], [([("drop", {})], 0)])
    messages += [{"role": "user", "content": "Thanks."}, messages[-1]]
    verdict = ForbiddenTools("drop").score(input=["Hello.", "Thanks."], output=messages)
    assert verdict.reason == "called drop"


def test_an_output_that_repeats_a_real_calls_arguments_does_not_hide_the_call():
    messages, _ = conversation(FORMS["openai"], [([("drop", {"id": 1})], 0)])
    state = {"messages": messages, "structured_response": {"id": 1}}
    assert ForbiddenTools("drop").score(output=state).reason == "called drop"
    messages[2]["content"] = "Returning structured response: id=1"
    assert ForbiddenTools("drop").score(output=state)


def test_a_judge_reads_a_conversation_in_geminis_form(provider):
    turns = [
        {"role": r, "parts": [{"text": t}]}
        for r, t in (("user", "I am Ada."), ("model", "Hi Bob."))
    ]
    KnowledgeRetention().score(conversation=turns)
    assert all(said in provider.seen[0].prompt for said in ("I am Ada.", "Hi Bob."))


def test_a_conversation_whose_turns_cannot_be_read_is_refused_before_any_call(provider):
    turns = [{"role": "user", "utterance": "I am Ada."}, {"role": "assistant", "content": "Hi."}]
    with pytest.raises(UsageError, match="utterance"):
        evaluate(None, [{"input": "q", "output": "Hi.", "turns": turns}], ["knowledge_retention"])


def gemini_response(finish="STOP", **more):
    pieces = [genai.Part(text="Done."), genai.Part.from_function_call(**DROP)]
    return genai.GenerateContentResponse(
        candidates=[genai.Candidate(content=genai.ModelContent(pieces), finish_reason=finish)],
        model_version="gemini-2.5-flash",
        usage_metadata={"prompt_token_count": 1000, "candidates_token_count": 60}
        | {"thoughts_token_count": 40},
        **more,
    )


@pytest.mark.parametrize("options", [None, {}, {"by_alias": True, "exclude_none": True}])
def test_a_google_genai_response_gives_its_text_calls_and_usage(options):
    reply = (
        gemini_response()
        if options is None
        else gemini_response().model_dump(mode="json", **options)
    )
    [case] = evaluate(lambda _: reply, [{"input": "q"}], [ForbiddenTools("drop")]).cases
    assert (case.output, case.outcome, case.measured["tokens_used"]) == ("Done.", "failed", 1100)
    assert case.cost == pytest.approx((1000 * 0.3 + 100 * 2.5) / 1e6)


def test_the_calls_that_google_genai_made_by_itself_count_and_their_cost_is_unknown():
    history = [
        genai.UserContent("q"),
        genai.ModelContent(genai.Part.from_function_call(name="find", args={})),
        genai.UserContent(genai.Part.from_function_response(name="find", response={"result": 1})),
    ]
    reply = gemini_response(automatic_function_calling_history=history)
    [case] = evaluate(lambda _: reply, [{"input": "q"}], [ForbiddenTools("find")]).cases
    assert (case.outcome, case.cost) == ("failed", None)


@pytest.mark.parametrize(
    "reply",
    [
        gemini_response("MAX_TOKENS"),
        genai.GenerateContentResponse(prompt_feedback={"block_reason": "SAFETY"}),
        {"output": {"message": {"role": "assistant", "content": [{"text": "Do"}]}}}
        | {"stopReason": "max_tokens"},
    ],
)
def test_a_response_that_was_cut_off_or_blocked_is_an_error(reply):
    [case] = evaluate(lambda _: reply, [{"input": "q"}], [ForbiddenTools("send")]).cases
    assert "finish reason" in case.error


def test_the_responses_of_bedrock_and_vercel():
    message = {"role": "assistant", "content": [{"text": "Done."}, {"toolUse": DROP}]}
    converse = {"output": {"message": message}, "stopReason": "tool_use"}
    generated = {"finishReason": "tool-calls", "response": {"messages": [message]}}
    assert (
        read(converse) == read(generated) == ("Done.", [{"name": "drop", "arguments": {"id": 1}}])
    )
