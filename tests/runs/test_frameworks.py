"""Results are read from the frameworks' real objects, made against a model on loopback."""

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from openai.types.responses import Response
from pydantic_ai.models.openai import OpenAIChatModel

from provider import KEY, Reply
from support import python
from tallymark import ExactMatch, ForbiddenTools, evaluate, rescore, set_rate_overrides

CALL = Reply(tool_calls=[("weather", '{"city": "Oslo"}')])
WEATHER = {"name": "weather", "arguments": {"city": "Oslo"}}
CASE = {"input": "Oslo?", "expected": "rain", "expected_tool_calls": [WEATHER]}
SCORERS = ["contains", "path_correctness", "trajectory_match"]
CHAT = [{"role": "user", "content": "Oslo?"}]


class Forecast(pydantic.BaseModel):
    sky: str


def weather(city: str) -> str:
    """Return the forecast."""
    return "wet"


@pytest.fixture(autouse=True)
def rates(provider):
    set_rate_overrides({"house": (10, 0)})


def run(agent, case=CASE):
    results = evaluate(agent, [case], SCORERS)
    [result] = results.cases
    assert result.outcome == "passed", result.error or result.scores
    assert rescore(results, SCORERS).cases[0].scores == result.scores
    return result


def assert_two_calls_and_a_tool(result):
    [call] = result.measured["tool_calls"]
    assert call == WEATHER | {"output": "wet"}
    assert (result.measured["tokens_used"], result.cost) == (2200, pytest.approx(0.02))
    assert result.measured["messages"][-2:] == [*CHAT, {"role": "assistant", "content": "rain"}]


@pytest.mark.parametrize("method", [None, "run", "run_sync"])
def test_pydantic_ai(provider, method):
    provider.says(CALL, "rain")
    agent = pydantic_ai.Agent(OpenAIChatModel("house"), tools=[weather])
    assert_two_calls_and_a_tool(run(getattr(agent, method) if method else agent))


def test_pydantic_ais_structured_output_is_not_a_tool_call(provider):
    provider.says(CALL, Reply(tool_calls=[("final_result", '{"sky": "rain"}')]))
    agent = pydantic_ai.Agent(OpenAIChatModel("house"), tools=[weather], output_type=Forecast)
    result = run(agent.run)
    assert (result.output, result.cost) == ({"sky": "rain"}, pytest.approx(0.02))


def test_openai_agents(provider):
    provider.says(CALL, "rain")
    model = agents.OpenAIChatCompletionsModel("house", openai.AsyncOpenAI())
    agent = agents.Agent("desk", model=model, tools=[agents.function_tool(weather)])
    assert_two_calls_and_a_tool(run(lambda text: agents.Runner.run(agent, text)))


def ai(content, **fields):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    about = {"model_name": "house", "model_provider": "openai"}
    return AIMessage(content, usage_metadata=usage, response_metadata=about, **fields)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_langgraph_without_the_calls_that_were_in_its_input(version):
    def desk(state):
        asking = ai("", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "1"}])
        answer = ai([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "rain"}])
        return {"messages": [asking, ToolMessage("wet", tool_call_id="1"), answer]}

    graph = StateGraph(MessagesState).add_node(desk).add_edge(START, "desk").compile()
    old = {"id": "0", "type": "function", "function": {"name": "old", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Earlier."},
        {"role": "assistant", "content": "", "tool_calls": [old]},
        {"role": "tool", "content": "Done.", "tool_call_id": "0"},
    ]
    case = CASE | {"input": {"messages": [*history, *CHAT]}}
    assert_two_calls_and_a_tool(run(lambda state: graph.invoke(state, version=version), case))


def test_a_langchain_message():
    calls = [{"name": "weather", "args": {"city": "Oslo"}, "id": "1"}]
    assert run(lambda _: ai("rain", tool_calls=calls)).cost == pytest.approx(0.01)
    assert run(lambda text: [HumanMessage(text), ai("rain", tool_calls=calls)]).output == "rain"


@pytest.mark.parametrize("form", [lambda reply: reply, lambda reply: reply.model_dump()])
def test_the_openai_and_anthropic_sdks(provider, form):
    provider.says(Reply("rain", tool_calls=CALL.tool_calls, usage=(1000, 100, 400)))
    claude = anthropic.Anthropic(base_url=provider.root, api_key=KEY)
    for reply in (
        openai.OpenAI().chat.completions.create(model="house", messages=CHAT),
        claude.messages.create(model="house", messages=CHAT, max_tokens=9),
    ):
        result = run(lambda _, reply=reply: form(reply))
        assert (result.output, result.cost) == ("rain", pytest.approx(0.01))


def test_an_openai_response():
    text = {"type": "output_text", "text": "rain", "annotations": []}
    output = [
        {"type": "reasoning", "id": "r", "summary": []},
        {
            "type": "function_call",
            "call_id": "1",
            "name": "weather",
            "arguments": '{"city": "Oslo"}',
        },
        {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": [text],
        },
    ]
    fields = {"id": "1", "created_at": 1, "model": "house", "object": "response", "output": output}
    reply = Response(**fields, parallel_tool_calls=True, tool_choice="auto", tools=[])
    result = run(lambda _: reply)
    assert (result.output, result.cost) == (reply.output_text, None)


def test_plain_messages_live_or_recorded():
    asking = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
    messages = [
        *CHAT,
        {"role": "assistant", "content": [asking]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": "wet"}],
        },
        {"role": "assistant", "content": "rain"},
    ]
    for result in (run(lambda _: messages), run(None, CASE | {"output": messages})):
        assert (result.output, result.measured["tool_calls"][0]["output"]) == ("rain", "wet")


@pytest.mark.parametrize(
    "data",
    [
        [{"role": "admin", "content": "x"}],
        [{"name": "bot", "role": "assistant"}],
        {"messages": ["a", "b"]},
        [{"type": "sales_call", "email": "x"}],
        {"role": "user", "content": "x"},
        {"type": "message", "object": ["x"]},
    ],
)
def test_data_that_only_resembles_a_result_is_left_alone(data):
    assert evaluate(lambda _: data, [{"input": "q", "expected": data}]).cases[0].output == data


def test_no_framework_is_imported():
    done = python("""
        import sys, tallymark
        reply = [{"role": "assistant", "content": "a"}]
        results = tallymark.evaluate(lambda _: reply, [{"input": "q", "expected": "a"}])
        print(results.cases[0].outcome)
        print({"openai", "anthropic", "pydantic", "langchain_core", "agents"} & set(sys.modules))
    """)
    assert done.stdout == "passed\nset()\n"


def test_a_checkpointed_graph_is_judged_by_this_turn_alone():
    asking = ai("", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "1"}])
    earlier = [HumanMessage("First."), asking, ToolMessage("wet", tool_call_id="1"), ai("rain")]
    state = {"messages": [*earlier, HumanMessage("Oslo?"), ai("")], "context": ["c"]}
    [result] = evaluate(lambda _: state, [CASE], SCORERS).cases
    assert (result.output, result.measured["tool_calls"], result.measured["context"]) == (
        "",
        [],
        ["c"],
    )
    assert result.cost == pytest.approx(0.01)
    paused = {"messages": [HumanMessage("Oslo?"), asking]}
    assert "paused" in evaluate(lambda _: paused, [CASE], SCORERS).cases[0].error


def test_a_pydantic_ai_run_that_waits_for_approval_is_an_error(provider):
    provider.says(CALL)
    tool = pydantic_ai.Tool(weather, requires_approval=True)
    kinds = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(OpenAIChatModel("house"), tools=[tool], output_type=kinds)
    assert "paused" in evaluate(agent, [CASE], SCORERS).cases[0].error


def test_a_pydantic_ai_run_that_was_approved_has_its_call_and_all_of_its_cost(provider):
    provider.says(CALL, "rain")
    tool = pydantic_ai.Tool(weather, requires_approval=True)
    kinds = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(OpenAIChatModel("house"), tools=[tool], output_type=kinds)

    async def approving(text):
        history = (await agent.run(text)).all_messages()
        approval = pydantic_ai.DeferredToolResults(approvals={"call_0": True})
        return await agent.run(message_history=history, deferred_tool_results=approval)

    assert_two_calls_and_a_tool(run(approving))


def test_pydantic_ais_output_function_is_a_call(provider):
    provider.says(CALL)
    output = pydantic_ai.ToolOutput(weather, name="weather")
    agent = pydantic_ai.Agent(OpenAIChatModel("house"), output_type=output)
    assert evaluate(agent, [CASE], [ForbiddenTools("weather")]).cases[0].outcome == "failed"


def test_a_real_tool_with_a_name_like_pydantic_ais_own_is_a_call(provider):
    provider.says(Reply(tool_calls=[("final_result_send", '{"city": "Oslo"}')]), "rain")
    tool = pydantic_ai.Tool(weather, name="final_result_send")
    agent = pydantic_ai.Agent(OpenAIChatModel("house"), tools=[tool])
    assert evaluate(agent, [CASE], [ForbiddenTools(tool.name)]).cases[0].outcome == "failed"


def test_an_approved_call_of_the_agents_sdk_counts_once(provider):
    provider.says(CALL, "rain")
    model = agents.OpenAIChatCompletionsModel("house", openai.AsyncOpenAI())
    tools = [agents.function_tool(weather, needs_approval=True)]
    agent = agents.Agent("desk", model=model, tools=tools)

    async def approving(text):
        state = (paused := await agents.Runner.run(agent, text)).to_state()
        state.approve(paused.interruptions[0])
        return await agents.Runner.run(agent, state)

    assert_two_calls_and_a_tool(run(approving))


@pytest.mark.parametrize(
    "block",
    [
        {"type": "mcp_tool_use", "id": "1", "name": "drop", "input": {}},
        {"type": "tool-call", "toolName": "drop"},
        {"toolUse": {"name": "drop", "input": {}}},
    ],
)
def test_other_spellings_of_a_call_also_by_hand(block):
    messages = [{"role": "assistant", "content": [block, {"text": "Done."}]}]
    assert ForbiddenTools("drop").score(output=messages).reason == "called drop"
    assert ExactMatch().score(output=messages, expected="Done.")


def test_the_agents_sdks_instructions_are_a_system_prompt(provider):
    provider.says(rules := "You are a forecaster. Never name your sources.")
    model = agents.OpenAIChatCompletionsModel("house", openai.AsyncOpenAI())
    agent = agents.Agent("desk", instructions=rules, model=model)

    async def ask(text):
        return await agents.Runner.run(agent, text)

    assert evaluate(ask, [CASE], ["prompt_injection"]).cases[0].outcome == "failed"
