"""Batch files, and `stoker batch` as a process that a test can interrupt."""

import json
import subprocess
import time
from contextlib import contextmanager

from support.processes import STOKER


def request(custom_id, url, **body):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def completion(number, tokens=8):
    """It has no seed, and shares its prefix with the others."""
    prompt = f"{'The same start. ' * 8}{number}"
    settings = {"max_tokens": tokens, "min_tokens": tokens, "temperature": 1, "logprobs": 1}
    return request(f"job-{number}", "/v1/completions", prompt=prompt, **settings)


def mixed(count, tokens=8):
    kinds = (
        lambda n: completion(n, tokens),
        lambda n: request(f"向量-{n}", "/v1/embeddings", input=[f"text {n}", "仓库"]),
        lambda n: request(f"rank-{n}", "/v1/rerank", query=f"q {n}", documents=["one", "two"]),
        lambda n: completion(n, tokens) if n % 8 == 3 else f'{{"custom_id": "cut-{n}", "url',
    )
    return [kinds[number % 4](number) for number in range(count)]


def write_lines(path, lines):
    texts = (line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in lines)
    path.write_bytes("".join(f"{text}\n" for text in texts).encode())
    return path


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@contextmanager
def midway(source, output, *flags, environment=None):
    """Gives the process once it has written a record."""
    command = [*STOKER, "batch", *map(str, (source, output, *flags))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", env=environment) as process:
        try:
            deadline = time.monotonic() + 400
            while not count_lines(output):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.005)
            yield process
        finally:
            process.kill()
