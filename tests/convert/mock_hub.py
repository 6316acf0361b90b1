"""As much of the Hugging Face hub as fetching a model uses, on the loopback interface."""

import hashlib
import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    """Serves `files` as the repository org/model."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.gated = False
        self.down = False
        self.requests = 0
        self.downloads = []

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files)).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests += 1
        name = re.sub(r"^/org/model/resolve/\w+/", "", path)
        if hub.down:
            self.close_connection = True
        elif path == "/api/models/org/model":
            self.reply(200, json.dumps({"id": "org/model", "sha": hub.commit}).encode())
        elif path == f"/api/models/org/model/tree/{hub.commit}":
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in hub.files.items()
            ]
            self.reply(200, json.dumps(entries).encode())
        elif name not in hub.files:
            self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif hub.gated:
            self.reply(401, b"{}", {"X-Error-Code": "GatedRepo"})
        else:
            if self.command == "GET":
                hub.downloads.append(name)
            headers = {"X-Repo-Commit": hub.commit, "ETag": f'"{hashlib.sha1(hub.files[name]).hexdigest()}"'}
            self.reply(200, hub.files[name], headers | {"X-HF-Warning": "topic; Please log in."})

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # a client that wants only the start hangs up
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass
