"""Evaluates one framework's agent in every way, under one instrumentation, and prints the results.

It is a program of its own, as an instrumentation patches its library for the whole process.
"""

import asyncio
import json
import os
import sys
from importlib import import_module
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tallymark import Dataset, aevaluate, enable_tracing, import_traces

MODEL, RULES = "gpt-4o-mini", "Be brief."
SCORERS = ["contains", "tool_call_correctness", "trajectory_match", "forbidden_tools"]
INSTRUMENTORS = {
    "openinference.langchain": "LangChainInstrumentor",
    "openinference.openai": "OpenAIInstrumentor",
    "openinference.openai_agents": "OpenAIAgentsInstrumentor",
    "opentelemetry.langchain": "LangchainInstrumentor",
    "opentelemetry.openai": "OpenAIInstrumentor",
    "opentelemetry.genai.langchain": "LangChainInstrumentor",
    "opentelemetry.genai.openai": "OpenAIInstrumentor",
    "opentelemetry.genai.openai_agents": "OpenAIAgentsInstrumentor",
}


def get_weather(city: str) -> str:
    """Return the forecast."""
    return "Error: no such city" if city == "Atlantis" else "rain"


def book(city: str, nights: int = 1, room: str = "single") -> str:
    """Book a hotel."""
    return "booked"


def langgraph():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    graph = create_agent(ChatOpenAI(model=MODEL), [get_weather, book], system_prompt=RULES)
    return (
        lambda text: graph.ainvoke({"messages": [("user", text)]}),
        lambda state: state["messages"][-1].text,
    )


def pydantic_ai():
    from pydantic_ai import Agent

    agent = Agent(f"openai:{MODEL}", instructions=RULES, tools=[get_weather, book])
    return agent.run, lambda result: result.output


def agents_sdk():
    import agents

    agents.set_trace_processors([])  # The usual one sends every trace to OpenAI.
    agents.set_tracing_disabled(False)
    tools = [agents.function_tool(tool, strict_mode=False) for tool in (get_weather, book)]
    clerk = agents.Agent("clerk", model=MODEL, instructions=RULES)
    agent = agents.Agent("desk", model=MODEL, instructions=RULES, tools=tools, handoffs=[clerk])
    return lambda text: agents.Runner.run(agent, text), lambda result: result.final_output


def bare_sdk(uses_responses):
    from openai import OpenAI

    client, functions = OpenAI(), {"get_weather": get_weather, "book": book}
    tools = [{"name": name, "parameters": {"type": "object"}} for name in functions]

    def use(call):
        return functions[call.name](**json.loads(call.arguments))

    def chat(said, sent):
        offered = [{"type": "function", "function": tool} for tool in tools]
        said.append(client.chat.completions.create(model=MODEL, messages=sent, tools=offered))
        sent.append((message := said[-1].choices[0].message).model_dump(exclude_none=True))
        calls = message.tool_calls or ()
        return [{"role": "tool", "tool_call_id": c.id, "content": use(c.function)} for c in calls]

    def respond(said, sent):
        offered = [{"type": "function"} | tool for tool in tools]
        said.append(client.responses.create(model=MODEL, input=sent, tools=offered))
        sent += [item.model_dump(exclude_none=True) for item in said[-1].output]
        calls = [item for item in said[-1].output if item.type == "function_call"]
        return [
            {"type": "function_call_output", "call_id": c.call_id, "output": use(c)} for c in calls
        ]

    def answer(text):
        said, sent = [], [{"role": "user", "content": text}]
        with trace.get_tracer("shop").start_as_current_span("request"):
            while results := (respond if uses_responses else chat)(said, sent):
                said += results
                sent += results
        return said

    def text(said):
        return said[-1].output_text if uses_responses else said[-1].choices[0].message.content

    return lambda question: asyncio.to_thread(answer, question), text


def instrument(name):
    if name == "pydantic_ai":
        return import_module("pydantic_ai").Agent.instrument_all()
    package, _, library = name.partition(".")
    module = import_module(f"{package}.instrumentation.{library}")
    return getattr(module, INSTRUMENTORS[name])().instrument()


def outcome(results):
    return {
        case.input: {
            "error": case.error,
            "output": case.output,
            "scores": {name: verdict.score for name, verdict in case.scores.items()},
            "cost": case.cost and round(case.cost, 9),
        }
        for case in results.cases
    }


async def main(framework, *instrumentations):
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    makers = {"langgraph": langgraph, "pydantic_ai": pydantic_ai, "agents_sdk": agents_sdk}
    agent, text = makers.get(framework, lambda: bare_sdk(framework == "responses"))()

    async def in_full(question):
        return await agent(question)

    async def in_words(question):
        return text(await agent(question))

    cases = json.loads(Path("cases.json").read_text())
    found = {"the result": outcome(await aevaluate(in_full, cases, SCORERS))}

    enable_tracing()
    trace.get_tracer_provider().add_span_processor(
        SimpleSpanProcessor(sent := InMemorySpanExporter())
    )
    for name in instrumentations:
        instrument(name)
    found["the live trace"] = outcome(await aevaluate(in_words, cases, SCORERS))
    found["both"] = outcome(await aevaluate(in_full, cases, SCORERS))

    sent.clear()
    for case in cases:
        await agent(case["input"])
    Path("spans.pb").write_bytes(encode_spans(sent.get_finished_spans()).SerializeToString())
    unread = import_traces("spans.pb", db="other.db").unread
    # Where two instrumentations do not know of each other, one call is also a trace of its own.
    recorded = [one for one in Dataset.from_traces(recorded=True, db="other.db") if "cost" in one]
    expected = {case["input"]: case for case in cases}
    recorded = [expected[one["input"]] | one for one in recorded]
    found["OTLP"] = outcome(await aevaluate(None, recorded, SCORERS))
    print(json.dumps({"found": found, "unread": unread}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
