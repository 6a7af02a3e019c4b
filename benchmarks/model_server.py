"""A judge on loopback that passes everything after a delay, in whatever form it is asked for."""

import asyncio
import json
import re
import socket
import sys

from aiohttp import web

DELAY = float(sys.argv[1])
VERDICTS = {"reasoning": "Fine.", "reason": "Fine.", "score": 1, "pass": True}
totals = {"calls": 0, "characters": 0}


def verdict(prompt):
    if '{"claims"' in prompt:
        claim = {"reason": "The context says so.", "supported": True}
        return {"claims": [{"claim": f"Claim {n}.", **claim} for n in range(6)]}
    if '{"chunks"' in prompt:
        numbers = map(int, re.findall(r"<chunk(\d+)-", prompt))
        return {"chunks": [{"chunk": n, "reason": "Useful.", "relevant": True} for n in numbers]}
    return VERDICTS | ({"score": 10} if "Evaluation Steps" in prompt else {})


async def chat(request):
    body = await request.json()
    contents = [message["content"] for message in body["messages"]]
    prompt = "".join(c if isinstance(c, str) else "".join(p["text"] for p in c) for c in contents)
    totals["calls"] += 1
    totals["characters"] += len(prompt)
    answer = json.dumps(verdict(prompt))
    message = {"role": "assistant", "content": answer}
    if body.get("tools"):
        function = {"name": body["tools"][0]["function"]["name"], "arguments": answer}
        message |= {
            "content": None,
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        }
    await asyncio.sleep(DELAY)
    usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 20}
    return web.json_response(
        {
            "id": "1",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }
    )


async def report(request):
    return web.json_response(list(totals.values()))


app = web.Application()
app.add_routes([web.post("/v1/chat/completions", chat), web.get("/v1/totals", report)])
listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
web.run_app(app, sock=listener, backlog=1024, print=None, access_log=None)
