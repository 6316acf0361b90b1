"""As much of Ollama's registry as its `pull` uses, on the loopback interface.

The routes, the header and the redirect are those that Ollama's server/images.go and download.go expect.
"""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.ollama_store import pulled


class MockRegistry(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.faults = []  # for the next large blobs: "garbled", or the bytes to send before a drop
        self.sent = 0  # bytes of large blobs

    def publish(self, path, **layers):
        """`path` is namespace/model/tag."""
        pulled(self.folder, path, **layers)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        folder = self.server.folder
        if found := re.fullmatch(r"/v2/([\w.-]+/[\w.-]+)/manifests/([\w.-]+)", self.path):
            path = folder / "manifests" / "registry.ollama.ai" / found[1] / found[2]
            is_wanted = self.headers["Accept"] == "application/vnd.docker.distribution.manifest.v2+json"
            self.reply(*(200, path.read_bytes()) if path.is_file() and is_wanted else (404, b"{}"))
        elif found := re.fullmatch(r"/v2/[\w.-]+/[\w.-]+/blobs/sha256:(\w+)", self.path):
            self.reply(307, b"", Location=f"{self.server.url}/data/{found[1]}")
        else:
            self.send_blob((folder / "blobs" / f"sha256-{self.path.removeprefix('/data/')}").read_bytes())

    def send_blob(self, data):
        is_large, status = len(data) > 10_000, 200
        fault = self.server.faults.pop(0) if is_large and self.server.faults else None
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            data, status = data[int(asked[1]) : int(asked[2]) + 1], 206
        sent = data[::-1] if fault == "garbled" else data[:fault]
        self.server.sent += len(sent) * is_large
        self.reply(status, sent, **{"Content-Length": len(data)})

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def running_registry(folder):
    with MockRegistry(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
