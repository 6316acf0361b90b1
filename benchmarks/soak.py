"""A server under many clients, with disconnects and a swap of its model; then a burst; then cancelling.

    python benchmarks/soak.py [--model A --other B] [--clients 64] [--seconds 120] [--burst 200] [--untimed]

It starts its own server on the loopback address, and exits with 1 if a bar is missed. Run it on Linux, with
nothing else running.
"""

import argparse
import http.client
import itertools
import json
import multiprocessing
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from stoker.sources.defaults import DEFAULT_EMBEDDER, DEFAULT_RERANKER
from stoker.sources.resolving import resolve

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.servers import serving

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "/v1/chat/completions"
TOPICS = ["tides", "bread", "熊猫", "chess", "volcanoes", "bees", "glass", "rain", "maps", "sleep"]
LEAVING = 0.15  # of the requests


def workload(count):
    chats = [
        {
            "messages": [{"role": "user", "content": f"Tell me about {topic}. " * (1 + place % 3)}],
            "max_tokens": 8 + 4 * (place % 5),
            "seed": place,
            "logprobs": True,
            "stream": place % 2 == 0,
        }
        for place, topic in enumerate(TOPICS[:count])
    ]
    others = [("/v1/embeddings", {"input": TOPICS}), ("/v1/rerank", {"query": "food", "documents": TOPICS})]
    return [(CHAT, body) for body in chats] + others


def ask(server, path, body, request_id="alone"):
    """The status, and what must not depend on other requests."""
    with server.send(path, body, request_id) as connection:
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        content = answer.read()
    if answer.status != 200 or path != CHAT:
        return answer.status, json.loads(content).get("results") or json.loads(content).get("data")
    events = content.split(b"\n\n")[:-2] if body["stream"] else [content]
    return 200, [json.loads(event.removeprefix(b"data: "))["choices"] for event in events]


def swap(server, source):
    body = {"model": "served", "source": source}
    return server.http.post("/admin/models/load", json=body).raise_for_status().json()["version"]


def probe(port, stop, results):
    """In a process of its own, so that the clients' threads are no part of its times."""
    seconds = []
    while not stop.wait(0.05):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            started = time.perf_counter()
            connection.request("GET", "/health")
            seconds.append(time.perf_counter() - started if connection.getresponse().status == 200 else 60)
    results.put(seconds)


def most_memory(server, seconds):
    """It rises and falls with the replies that run, so one reading says little."""
    most, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(min(0.5, seconds))
        most = max(most, server.metric("process_resident_memory_bytes") / 1e6)
    return most


def soak(server, requests, clients, seconds):
    """Each answer with its id and request, and the most memory in each sixth of the time, in MB."""
    stop, answers, memory = threading.Event(), [], []

    def client(number):
        rng = random.Random(number)
        for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            place, name = rng.randrange(len(requests)), f"soak-{number}-{turn}"
            if rng.random() < LEAVING:
                with server.send(*requests[place], name):
                    time.sleep(rng.random() * 0.5)
            else:
                answers.append((name, place, *ask(server, *requests[place], name)))

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(client, number) for number in range(clients)]
        try:
            for sixth in range(6):  # there and back, so that the first weights are measured twice
                memory.append(most_memory(server, seconds / 6))
                if sixth in (1, 2):
                    swap(server, "other" if sixth == 1 else "served")
        finally:
            stop.set()
        for each in running:
            each.result()
    return answers, memory


def burst(server, requests, count):
    gate = threading.Barrier(count)

    def client(number):
        gate.wait()
        place, name = number % (len(requests) - 2), f"burst-{number}"
        return name, place, *ask(server, *requests[place], name)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(client, range(count)))


def seconds_to_cancel(server, stream):
    with server.send("/v1/completions", {"prompt": [200 + stream] * 6000, "stream": stream}):
        server.wait_until("stoker_replies_running", 1)
        time.sleep(0.5)
    left = time.perf_counter()
    server.wait_until("stoker_replies_running", 0)
    return time.perf_counter() - left


def measure(server, given):
    """Each bar: its figures, whether it is met, and whether that depends on the machine."""
    requests = workload(min(given.clients, len(TOPICS)))
    alone = {}
    for source in ("other", "served"):
        swap(server, source)
        alone[source] = [ask(server, *request) for request in requests]
    assert alone["other"] != alone["served"], "the two models must differ"
    spawning = multiprocessing.get_context("spawn")
    stop, results = spawning.Event(), spawning.Queue()
    spawning.Process(target=probe, args=(server.port, stop, results), daemon=True).start()
    time.sleep(0 if given.untimed else 2)
    print(f"Soaking {server.url}", file=sys.stderr)
    answers, memory = soak(server, requests, given.clients, given.seconds)
    print("Bursting", file=sys.stderr)
    sudden = burst(server, requests, given.burst)
    server.wait_until("stoker_queue_requests", 0)
    server.wait_until("stoker_replies_running", 0)
    cancels = [seconds_to_cancel(server, stream) for stream in (False, True)]
    stop.set()
    health = sorted(results.get()) or [0]

    lines = {line["request_id"]: line for line in server.logged(event="request")}
    statuses = Counter(line["status"] for name, line in lines.items() if name.startswith("soak"))
    yield f"Statuses of {given.clients} clients: {dict(statuses)}", statuses.keys() <= {200, 499}, False
    at_once = Counter(status for _, _, status, _ in sudden)
    yield f"Statuses of {given.burst} at once: {dict(at_once)}", at_once.keys() <= {200, 429}, False
    served = [(lines[name]["version"], place, got) for name, place, *got in answers + sudden if got[0] == 200]
    same = sum(
        tuple(got) == alone["served" if version % 2 else "other"][place] for version, place, got in served
    )
    yield (
        f"Equal to the request alone on the same weights: {same} of {len(served)}",
        same == len(served) > 0,
        False,
    )
    errors, kept = len(server.logged(level="error")), server.metric("stoker_retired_models")
    yield f"Errors in the log: {errors}; old versions in memory: {kept:.0f}", not errors and not kept, False
    yield (
        f"Most memory in each sixth, MB: {[round(each) for each in memory]}",
        memory[-1] < 1.1 * memory[1],
        True,
    )
    figures = [statistics.median(health), health[len(health) * 99 // 100], health[-1]]
    shown = ", ".join(f"{1000 * each:.0f}" for each in figures)
    yield f"/health, {len(health)} times: median, P99 and worst {shown} ms", health[-1] < 0.1, True
    yield (
        f"Cancelling in a prompt, whole and streamed: {cancels[0]:.2f}, {cancels[1]:.2f} s",
        max(cancels) < 1,
        True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--other", default=f"{SMOLLM}:F16", help="what it is swapped for")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--burst", type=int, default=200)
    parser.add_argument("--queue", type=int, default=128)
    parser.add_argument("--untimed", action="store_true", help="leave out the bars of time and memory")
    given = parser.parse_args()
    models = {"served": given.model, "other": given.other}
    tables = [f"name = '{name}'\nsource = '{resolve(source).absolute()}'" for name, source in models.items()]
    tables[1] += "\nlazy = true"
    with tempfile.TemporaryDirectory() as folder:
        (settings := Path(folder, "stoker.toml")).write_text(
            "".join(f"[[models]]\n{each}\n" for each in tables)
        )
        flags = ["--embedder", DEFAULT_EMBEDDER, "--reranker", DEFAULT_RERANKER, "--queue", given.queue]
        with serving("--config", settings, *flags) as server:
            bars = [
                (text, met) for text, met, timed in measure(server, given) if not (timed and given.untimed)
            ]
    for text, met in bars:
        print("met   " if met else "MISSED", text)
    sys.exit(not all(met for _, met in bars))


if __name__ == "__main__":
    main()
