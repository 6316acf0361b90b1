"""Runs `stoker serve` in a process of its own, on a free port of the loopback address."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from support.processes import STOKER

# A bias that keeps a generated model to a-z. Its other bytes would all read as the same character.
LETTERS = dict.fromkeys(range(100, 126), 100)


class Server:
    """`http` is a client for it, and `lines` is what it has written to standard error."""

    def __init__(self, process):
        self.process = process
        self.lines = []
        self._reader = threading.Thread(target=lambda: self.lines.extend(process.stderr), daemon=True)
        self._reader.start()

    def connect(self):
        listening = self.wait_for(event="listening")
        self.url, self.grpc = listening["url"], listening.get("grpc")
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx2.Client(base_url=self.url, timeout=240, trust_env=False)

    def logged(self, **fields):
        records = (json.loads(line) for line in list(self.lines) if line.startswith("{"))
        return [record for record in records if fields.items() <= record.items()]

    def wait_for(self, **fields):
        """The first line of the log that has these values."""
        deadline = time.monotonic() + 240
        while True:
            alive = self._reader.is_alive()
            if found := self.logged(**fields):
                return found[0]
            assert alive, "".join(self.lines[-40:])
            assert time.monotonic() < deadline, "".join(self.lines[-40:])
            time.sleep(0.02)

    def metrics(self):
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(s.value for s in self.metrics() if s.name == name and labels.items() <= s.labels.items())

    def wait_until(self, name, value, **labels):
        deadline = time.monotonic() + 120
        while (found := self.metric(name, **labels)) != value:
            assert time.monotonic() < deadline, f"{name} stays at {found}"
            time.sleep(0.01)

    def send(self, path, body, request_id="unnamed"):
        """A request on a socket of its own, which the caller may read from or close."""
        content = json.dumps(body).encode()
        headers = {"Host": "localhost", "Content-Type": "application/json", "Content-Length": len(content)}
        headers |= {"X-Request-Id": request_id, "Authorization": self.http.headers.get("Authorization", "-")}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=240)
        connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + content)
        return connection

    def openai(self, api_key="none"):
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)


@contextmanager
def serving(*arguments, **environment):
    command = [*STOKER, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, encoding="utf-8", env=os.environ | environment
    ) as process:
        try:
            server = Server(process)
            server.connect()
            with server.http:
                yield server
        finally:
            process.kill()
            process.wait()
