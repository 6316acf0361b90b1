"""Reranking over HTTP under several clients, beside a plain FastAPI and transformers service.

    python benchmarks/rerank_service.py XQUAD_FOLDER PEER_PYTHON

PEER_PYTHON needs torch, transformers, fastapi and uvicorn. Each client sends its next request when it has
an answer. The peer gets the batch size and the threads that give it the most throughput.
"""

import argparse
import http.client
import json
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from encoders import RERANKER, header, paragraphs
from measuring import STOKER, alternate, row, spread

from stoker.system.cores import default_threads


def post(port, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    try:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
    finally:
        connection.close()
    if response.status != 200:
        raise SystemExit(f"{path} answered {response.status}: {answer[:500]}")
    return json.loads(answer)


@contextmanager
def started(command):
    """The command takes its port last."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryFile() as log, subprocess.Popen(map(str, [*command, port]), stderr=log) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(log.read().decode(errors="replace"))
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def requests_of(options):
    """Questions, each with its own paragraph and those that follow it."""
    found = paragraphs(options.xquad, "en")
    texts = [text for _, text in found] * 2
    firsts = np.random.default_rng(0).integers(len(found), size=options.requests).tolist()
    return [{"query": found[x][0], "documents": texts[x : x + options.documents]} for x in firsts]


def load(port, requests, clients):
    """Requests a second, and each one's seconds and scores."""

    def ask(request):
        start = time.perf_counter()
        results = sorted(post(port, "/v2/rerank", request)["results"], key=lambda result: result["index"])
        return time.perf_counter() - start, [result["relevance_score"] for result in results]

    time.sleep(0.1)  # the last contender's threads stop spinning
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        seconds, scores = zip(*pool.map(ask, requests), strict=True)
    return len(requests) / (time.perf_counter() - start), seconds, scores


def tune(port, requests, options):
    """Every setting is tried on a few requests, and the best three again on twice as many."""
    shares = dict.fromkeys([(1, options.threads), (options.threads, 1), (options.clients, options.threads)])
    settings = [
        {"batch": batch, "workers": workers, "threads": threads}
        for workers, threads in shares
        for batch in options.batches
    ]

    def rate(count, setting):
        post(port, "/settings", setting)
        result = load(port, requests[:count], options.clients)[0]
        row(*setting.values(), count, f"{result:.2f}")
        return result

    post(port, "/settings", settings[0])
    load(port, requests[:1], 1)
    header("Peer's batch", "Workers", "Threads", "Requests", "Requests/s")
    finalists = sorted(settings, key=partial(rate, options.clients))[-3:]
    chosen = max(finalists, key=partial(rate, 2 * options.clients))
    post(port, "/settings", chosen)
    return ", ".join(f"{name} {value}" for name, value in chosen.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("xquad", type=Path)
    parser.add_argument("peer_python")
    parser.add_argument("-t", "--threads", type=int, default=default_threads())
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--documents", type=int, default=16, help="of a request")
    parser.add_argument("--requests", type=int, default=56, help="of a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 16], help="to try on the peer")
    options = parser.parse_args()
    requests = requests_of(options)
    with (
        started([options.peer_python, Path(__file__).with_name("rerank_peer.py"), RERANKER]) as peer,
        started([*STOKER, "serve", "--reranker", RERANKER, "-t", options.threads, "--port"]) as ours,
    ):
        setting = tune(peer, requests, options)
        load(ours, requests[:1], 1)
        runs = alternate(
            options.rounds, *(partial(load, port, requests, options.clients) for port in (peer, ours))
        )
    rates, seconds, scores = (np.array([[run[part] for run in own] for own in runs]) for part in range(3))
    medians, tails = np.percentile(seconds.reshape(2, -1), [50, 99], axis=1) * 1000
    header("Service", "Requests/s", "Pairs/s", "Median, ms", "P99, ms")
    for place, name in enumerate((f"FastAPI and transformers ({setting})", "Stoker")):
        rate = np.median(rates[place])
        row(
            name,
            f"{rate:.2f}",
            *(f"{x:,.0f}" for x in (rate * options.documents, medians[place], tails[place])),
        )
    print(f"\nThroughput: {spread(rates[1] / rates[0], 'x')}. P99: {1 - tails[1] / tails[0]:.0%} lower.")
    print(f"Scores, from 0 to 1, differ by at most {np.abs(scores[1] - scores[0]).max():.4f}.")


if __name__ == "__main__":
    main()
