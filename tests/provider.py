"""A model provider on loopback that speaks OpenAI's two protocols, and Anthropic's.

`tests/models/test_official_clients.py` holds it to what the vendors' own packages send and accept.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "test-key-0123456789"

# Clients share what they learn of an endpoint, so no two servers have one URL, even on one port.
_serial = itertools.count()

_CHAT_ONLY = {"messages", "max_tokens", "max_completion_tokens", "reasoning_effort", "verbosity"}
_CHAT_ONLY |= {"response_format", "stop", "seed", "n"}


@dataclass
class Seen:
    """A request as it arrived."""

    path: str
    headers: dict
    body: dict
    peer: tuple

    @property
    def prompt(self):
        texts = [str(self.body.get("system", "")), str(self.body.get("input", ""))]
        texts += [str(message.get("content")) for message in self.body.get("messages", ())]
        return "\n".join(filter(None, texts))


@dataclass
class Reply:
    """What the model says. Text, or a dict to say as JSON, will do in its place."""

    content: str | None = None
    finish: str = "stop"
    refusal: str | None = None
    tool_calls: list = field(default_factory=list)
    usage: tuple | None = (1000, 100, 0)


@dataclass
class Raw:
    """A response as it is; a `body` of None drops the connection."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


def error(status, message="no", headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def agreeable(seen):
    """A judge that is pleased with everything."""
    prompt = seen.prompt
    if seen.path.endswith("/moderations"):
        return moderation()
    if seen.path.endswith("/embeddings"):
        return embeddings(seen.body["input"])
    if seen.path.endswith("/decisions"):
        levels = seen.body["questions"][0].get("levels")
        return decision(len(levels) - 1, levels) if levels else decision(0.9)
    if '{"steps"' in prompt:
        return {"steps": ["Read the input.", "Check the output."]}
    if '{"statements"' in prompt:
        return {"statements": [{"statement": 1, "reason": "It does.", "holds": True}]}
    if '{"claims"' in prompt:
        return {"claims": [{"claim": "It is so.", "reason": "It says so.", "supported": True}]}
    if '{"chunks"' in prompt:
        numbers = map(int, re.findall(r"<chunk(\d+)-", prompt))
        return {"chunks": [{"chunk": n, "reason": "Useful.", "relevant": True} for n in numbers]}
    if '"winner"' in prompt:
        return {"reasoning": "Both will do.", "winner": "tie"}
    if '"score"' in prompt:
        best = re.search(r"to (\S+) \(best\)", prompt)
        return {"reasoning": "It is fine.", "score": float(best[1]) if best else 1}
    if "city" in json.dumps([seen.body.get("response_format"), seen.body.get("text")]):
        return {"city": "Lisbon"}
    return "It is Lisbon."


def letter_counts(text):
    return [text.lower().count(letter) + 0.001 for letter in "abcdefghijklmnopqrstuvwxyz"]


def embeddings(texts):
    data = [
        {"object": "embedding", "index": n, "embedding": letter_counts(text)}
        for n, text in enumerate(texts)
    ]
    usage = {"prompt_tokens": 1000, "total_tokens": 1000}
    return Raw(200, {"object": "list", "data": data[::-1], "model": "m", "usage": usage})


def moderation(*flags):
    names = ["harassment", "harassment/threatening", "hate", "hate/threatening", "illicit"]
    names += ["illicit/violent", "self-harm", "self-harm/instructions", "self-harm/intent"]
    names += ["sexual", "sexual/minors", "violence", "violence/graphic"]
    result = {
        "flagged": bool(flags),
        "categories": {name: name in flags for name in names},
        "category_scores": {name: 0.9 if name in flags else 0.01 for name in names},
        "category_applied_input_types": {name: ["text"] for name in names},
    }
    return Raw(200, {"id": "modr-1", "model": "omni-moderation-latest", "results": [result]})


def decision(value, levels=None):
    answer = {"type": "refusal"} if value is None else {"type": "predicate", "probability": value}
    if levels:
        chances = [
            {"value": n, "label": level["label"], "probability": max(0, 1 - abs(n - value))}
            for n, level in enumerate(levels)
        ]
        answer = {"type": "score", "score": value, "confidence": 0.8, "probabilities": chances}
    usage = {
        "input_tokens": 1000,
        "output_tokens": 1,
        "total_tokens": 1001,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return Raw(200, {"model": "gpt-6-luna", "answers": [answer], "usage": usage})


def _chat_completion(model, reply):
    message = {"role": "assistant", "content": reply.content, "refusal": reply.refusal}
    if reply.tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": text}}
            for n, (name, text) in enumerate(reply.tool_calls)
        ]
        if "gemini-3" in model:
            message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    if model.startswith("deepseek-v4"):
        message["reasoning_content"] = "Let me think."
    finish = "tool_calls" if reply.tool_calls else reply.finish
    choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
    body = {"id": "c-1", "object": "chat.completion", "created": 1, "model": model}
    if reply.usage:
        used, written, cached = reply.usage
        body["usage"] = {
            "prompt_tokens": used,
            "completion_tokens": written,
            "total_tokens": used + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
    return body | {"choices": [choice]}


def response(model, reply):
    """A reply of the Responses API, from a model that reasons."""
    turn = next(_serial)
    output = [{"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": "gAAA"}]
    if reply.refusal or reply.content is not None:
        text = {"type": "output_text", "text": reply.content, "annotations": []}
        said = {"type": "refusal", "refusal": reply.refusal} if reply.refusal else text
        message = {"type": "message", "id": f"msg_{turn}", "role": "assistant"}
        output.append(message | {"status": "completed", "content": [said]})
    output += [
        {"type": "function_call", "id": f"fc_{turn}_{n}", "status": "completed"}
        | {"call_id": f"call_{n}", "name": name, "arguments": text}
        for n, (name, text) in enumerate(reply.tool_calls)
    ]
    reason = {"stop": None, "length": "max_output_tokens"}.get(reply.finish, reply.finish)
    body = {
        "id": f"resp_{turn}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "error": None,
    }
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": output}
    body["status"] = "incomplete" if reason else "completed"
    body["incomplete_details"] = reason and {"reason": reason}
    if reply.usage:
        used, written, cached = reply.usage
        body["usage"] = {
            "input_tokens": used,
            "output_tokens": written,
            "total_tokens": used + written,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    return body


def _refusal_of_chat(body):
    """What real providers refuse in Chat Completions, for models with their names."""
    model, tools = body["model"], body.get("tools")
    replies = [message for message in body["messages"] if message["role"] == "assistant"]
    if re.match(r"gpt-.*-(pro|codex)", model):
        return error(404, "This model is only supported in v1/responses.", param="model")
    if tools and model.startswith("gpt-6") and body.get("reasoning_effort") != "none":
        advice = "Function tools with reasoning_effort are not supported. Use /v1/responses."
        return error(400, advice, param="reasoning_effort")
    first_calls = [reply["tool_calls"][0] for reply in replies if reply.get("tool_calls")]
    if "gemini-3" in model and not all("extra_content" in call for call in first_calls):
        return error(400, "A function call is missing its thought_signature.")
    if tools and model.startswith("deepseek-v4"):
        if not all(reply.get("reasoning_content") for reply in replies):
            return error(400, "The reasoning_content must be passed back.")
    return None


def _refusal_of_response(body):
    """What OpenAI refuses in the Responses API."""
    for name in sorted(body.keys() & _CHAT_ONLY):
        return error(400, f"Unknown parameter: '{name}'.", param=name)
    if body["model"].startswith("gpt-6") and "temperature" in body:
        return error(400, "That is not supported with this model.", param="temperature")
    items = body["input"] if isinstance(body["input"], list) else []
    thoughts = {item["id"]: item for item in items if item.get("type") == "reasoning"}
    if body.get("store") is False and not all(
        t.get("encrypted_content") for t in thoughts.values()
    ):
        return error(404, "An item was not found. Items are not kept when store is false.")
    calls = [item for item in items if item.get("type") == "function_call"]
    if any("id" in call and f"rs_{call['id'].split('_')[1]}" not in thoughts for call in calls):
        return error(400, "A function_call came without its reasoning item.", param="input")
    answered = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    if sorted(answered) != sorted(call["call_id"] for call in calls):
        return error(400, "Each function call needs one output.", param="input")
    return None


def _message(model, reply):
    blocks = [{"type": "thinking", "thinking": '{"score": 0}', "signature": "s"}]
    blocks += [{"type": "text", "text": reply.content}] if reply.content else []
    blocks += [
        {"type": "tool_use", "id": f"call_{n}", "name": name, "input": json.loads(text)}
        for n, (name, text) in enumerate(reply.tool_calls)
    ]
    finish = "refusal" if reply.refusal else reply.finish
    finish = "tool_use" if reply.tool_calls and finish == "stop" else finish
    used, written, cached = reply.usage
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": {"stop": "end_turn", "length": "max_tokens"}.get(finish, finish),
        "stop_sequence": None,
        "usage": {
            "input_tokens": used - cached,
            "output_tokens": written,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": None,
        },
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        """List the installed models as Ollama does, if the server has any `weights`."""
        models = [{"name": name, "digest": digest} for name, digest in self.server.weights.items()]
        is_listed = models and self.path.endswith("/api/tags")
        self._send(Raw(200, {"models": models}) if is_listed else error(404))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.path, headers, body, self.client_address)
        self.server.seen.append(seen)
        operation = self.path.partition("?")[0].rpartition("/")[2]
        refusal = {"completions": _refusal_of_chat, "responses": _refusal_of_response}.get(
            operation
        )
        answer = (refusal and refusal(body)) or self.server.answer(seen)
        if isinstance(answer, str | dict):
            answer = Reply(answer if isinstance(answer, str) else json.dumps(answer))
        if isinstance(answer, Reply):
            form = {"messages": _message, "responses": response}.get(operation, _chat_completion)
            answer = Raw(200, form(body["model"], answer))
            answer.body |= {"tools": body.get("tools", [])} if operation == "responses" else {}
        self._send(answer)

    def _send(self, answer):
        if answer.body is None:
            self.close_connection = True
            return
        data = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        fixed = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (fixed | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    """Answers each request with `answer(seen)`, and keeps them all in `seen`."""

    request_queue_size = 512
    block_on_close = False

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.root = f"{self.origin}/s{next(_serial)}"
        self.url = f"{self.root}/v1"
        self.seen = []
        self.weights = {}
        self.answer = agreeable

    def says(self, *answers):
        """Give these answers in turn, and the last one from then on."""
        left = list(answers)
        self.answer = lambda seen: left.pop(0) if len(left) > 1 else left[0]

    def handle_error(self, request, client_address):
        """A client that hangs up is part of some tests."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()
