"""A model call as a span."""

from typing import Any

from tallymark.models.exchange import LLMResponse, Request, chat_message
from tallymark.tracing.messages import to_parts
from tallymark.tracing.spans import span


async def traced_chat(backend: Any, request: Request) -> LLMResponse:
    """Make a call, in a span if anything is being traced."""
    provider, _, model = backend.name.partition(":")
    about = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider}
    with span(f"chat {model}", about | {"gen_ai.request.model": model}) as opened:
        if opened:
            opened.set(
                {"server.address": backend.host, "gen_ai.request.temperature": request.temperature}
            )
            opened.content("gen_ai.input.messages", list(map(to_parts, request.messages)))
            opened.content(
                "gen_ai.tool.definitions", [{"type": "function"} | t for t in request.tools]
            )
        response: LLMResponse = await backend.chat(request)
        if opened:
            finished = {"finish_reason": response.finish_reason}
            opened.content("gen_ai.output.messages", [to_parts(chat_message(response)) | finished])
        if opened and (usage := response.usage):
            opened.set(
                {
                    "gen_ai.usage.input_tokens": usage.input_tokens,
                    "gen_ai.usage.output_tokens": usage.output_tokens,
                    "operation.cost": usage.cost,
                }
            )
        return response
