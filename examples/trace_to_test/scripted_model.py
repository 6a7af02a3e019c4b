"""A stand-in for a model, which speaks OpenAI's protocol on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def answer(messages: list[dict]) -> dict:
    if messages[-1]["role"] != "tool":
        function = {"name": "refund", "arguments": '{"order": 7}'}
        return {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    if "say so" in messages[0]["content"] and "down" in messages[-1]["content"]:
        return {"content": "I could not refund order 7. Please try again later."}
    return {"content": "Your refund is on its way."}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **answer(asked["messages"])}
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": asked["model"]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"choices": choices}).encode())

    def log_message(self, *args: object) -> None:
        pass


def serve() -> str:
    """Start the server, and return its URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
