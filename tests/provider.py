"""A model provider on loopback that speaks OpenAI's and Anthropic's protocols.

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


@dataclass
class Seen:
    """A request as it arrived."""

    path: str
    headers: dict
    body: dict
    peer: tuple

    @property
    def prompt(self):
        texts = [self.body.get("system", ""), str(self.body.get("input", ""))]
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
    if "city" in json.dumps(seen.body.get("response_format", "")):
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


def _message(model, reply):
    blocks = [{"type": "thinking", "thinking": '{"score": 0}', "signature": "s"}]
    blocks += [{"type": "text", "text": reply.content}] if reply.content else []
    blocks += [
        {"type": "tool_use", "id": f"call_{n}", "name": name, "input": json.loads(text)}
        for n, (name, text) in enumerate(reply.tool_calls)
    ]
    finish = "refusal" if reply.refusal else "tool_use" if reply.tool_calls else reply.finish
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
        answer = self.server.answer(seen)
        if isinstance(answer, str | dict):
            answer = Reply(answer if isinstance(answer, str) else json.dumps(answer))
        if isinstance(answer, Reply):
            form = _message if self.path.endswith("/messages") else _chat_completion
            answer = Raw(200, form(body["model"], answer))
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
