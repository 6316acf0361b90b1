"""Back ends for tests of chats: a scripted one, a scripted server on loopback, and models with a template."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.rewriting import rewrite

from stoker.api.reply import Outcome, Reply, Usage
from stoker.errors import ContextError
from stoker.text.events import TextDelta, ToolCallDelta

# Like many, it writes a finished reply unlike the prompt for one.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{{ m.content | trim }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: (go){% endif %}"
)
LETTERS = dict.fromkeys(range(3 + ord("a"), 3 + ord("z")), 100.0)  # a logit bias for generated models


def with_template(source, destination, **changes):
    return rewrite(source, destination, metadata={"tokenizer.chat_template": TEMPLATE}, **changes)


class Scripted:
    """Each reply is a list of texts, events, and errors to raise. After them it numbers its replies."""

    def __init__(self, *replies, most_messages=1000):
        self.replies, self.most_messages, self.requests = list(replies), most_messages, []

    def respond(self, messages, max_tokens=None, **settings):
        if len(messages) > self.most_messages:
            raise ContextError(f"{len(messages)} messages, but room for {self.most_messages}")
        self.requests.append((messages, max_tokens, settings))
        return Reply(_Source(self.replies.pop(0) if self.replies else ["reply ", str(len(self.requests))]))


class _Source:
    seed = None

    def __init__(self, script):
        self._script = script

    def events(self):
        for step in self._script:
            if isinstance(step, BaseException):
                raise step
            yield TextDelta(step) if isinstance(step, str) else step

    def outcome(self):
        calls = any(isinstance(step, ToolCallDelta) for step in self._script)
        return Outcome("tool_calls" if calls else "stop", Usage(1, len(self._script)))

    def cancel(self):
        pass


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def said(*pieces):
    usage = {"prompt_tokens": 31, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 20}}
    return [*(delta(content=p) for p in pieces), delta("stop"), {"choices": [], "usage": usage}, "[DONE]"]


@contextmanager
def serving():
    """`server.replies` holds (status, body) or a list of: events' data, raw bytes, and Events to wait for."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.replies, server.requests, server.models = [], [], ["only"]
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._whole(
            200 if self.path == "/v1/models" else 404, {"data": [{"id": m} for m in self.server.models]}
        )

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
        script = (
            self.server.replies.pop(0) if self.server.replies else said(f"reply {len(self.server.requests)}")
        )
        if isinstance(script, tuple):
            self._whole(*script)
            return
        self._start(200, "text/event-stream")
        with suppress(OSError):  # the client may hang up
            for step in script:
                if isinstance(step, threading.Event):
                    step.wait(60)
                elif isinstance(step, bytes):
                    self.wfile.write(step)
                else:
                    data = step if isinstance(step, str) else json.dumps(step, ensure_ascii=False)
                    self.wfile.write(f"data: {data}\n\n".encode())

    def _start(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def _whole(self, status, body):
        self._start(status, "text/html" if isinstance(body, str) else "application/json")
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *arguments):
        pass
