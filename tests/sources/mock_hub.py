"""As much of the Hugging Face hub as fetching a model uses, on the loopback interface."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    """Serves `files` as the repository org/model."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.gated = False
        self.down = False
        self.requests = 0
        self.downloads = []
        self.faults = []
        """For the next files: a status, "reset", "garbled", or the bytes to send before a drop."""
        self.listing_faults = []  # a status, "reset" or "stall"
        self.knows_ranges = True
        self.sent = 0  # bytes of files
        self.store = None  # another MockHub, to which it sends requests of files on
        self.tokens = set()
        self.xet_requests = 0
        self.closing = threading.Event()

    def server_close(self):
        self.closing.set()
        super().server_close()

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files)).encode()).hexdigest()


def entry(name, data):
    """As the hub lists a file: git holds a small one itself, and only a pointer to a large one."""
    stored = data if len(data) < 10_000 else b"a pointer"
    oid = hashlib.sha1(b"blob %d\0%b" % (len(stored), stored)).hexdigest()
    large = {"lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": len(stored)}}
    return {"type": "file", "path": name, "size": len(data), "oid": oid} | ({} if stored is data else large)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests += 1
        name = re.sub(r"^/org/model/resolve/\w+/", "", path)
        hub.tokens.add(self.headers["Authorization"])
        if hub.down:
            self.close_connection = True
        elif "xet" in path:
            hub.xet_requests += 1
            self.reply(403, b"{}")
        elif path == "/api/models/org/model":
            self.reply(200, json.dumps({"id": "org/model", "sha": hub.commit}).encode())
        elif path == f"/api/models/org/model/tree/{hub.commit}":
            self.list_files()
        elif name not in hub.files:
            self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif hub.gated:
            self.reply(401, b"{}", {"X-Error-Code": "GatedRepo"})
        elif hub.store:
            self.reply(302, b"", {"Location": f"http://localhost:{hub.store.server_port}{self.path}"})
        else:
            self.send_file(name)

    def list_files(self):
        """Three a page. Like a mirror's, its links name another server."""
        hub, start = self.server, int(parse_qs(urlsplit(self.path).query).get("cursor", [0])[0])
        fault = hub.listing_faults.pop(0) if hub.listing_faults else None
        if fault == "stall":
            hub.closing.wait()
        elif isinstance(fault, int):
            self.reply(fault, b"{}")
        elif fault is None:
            entries = [entry(*file) for file in hub.files.items()]
            link = {"Link": f'<http://127.0.0.1:1/tree?cursor={start + 3}>; rel="next"'}
            self.reply(
                200, json.dumps(entries[start : start + 3]).encode(), link if entries[start + 3 :] else {}
            )

    def send_file(self, name):
        hub = self.server
        data, status = hub.files[name], 200
        fault = hub.faults.pop(0) if hub.faults else None
        if fault == "reset":
            return
        if fault in range(400, 600):
            self.reply(fault, b"{}", {"Retry-After": 7} if fault == 429 else {})
            return
        xet = f"http://127.0.0.1:{hub.server_port}/xet"
        headers = {"X-Repo-Commit": hub.commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        headers |= {"X-Xet-Hash": "0" * 64, "X-Xet-Refresh-Route": xet, "Link": f'<{xet}>; rel="xet-auth"'}
        if hub.knows_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            headers["Content-Range"] = f"bytes {asked[1]}-{asked[2]}/{len(data)}"
            data, status = data[int(asked[1]) : int(asked[2]) + 1], 206
        headers["Content-Length"] = len(data)
        data = data[::-1] if fault == "garbled" else data[:fault]
        if self.command == "GET":
            hub.downloads.append(name)
            hub.sent += len(data)
        self.reply(status, data, headers)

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


@contextmanager
def running_hub():
    with MockHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
