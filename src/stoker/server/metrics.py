"""The series that Prometheus reads. Every label's values are the operator's or ours, never a client's."""

import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from stoker.server.registry.registry import Registry

if TYPE_CHECKING:
    from stoker import Reply

_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)
_TOKEN_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5)
_SPEEDS = (1, 2, 5, 10, 15, 20, 30, 50, 75, 100, 200, 500)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_TOKENS = {
    "prompt": "Tokens of prompts, texts and documents.",
    "cached": "Prompt tokens that the prefix cache supplied.",
    "generated": "Tokens of replies.",
    "drafted": "Tokens that speculation guessed.",
    "accepted": "Guessed tokens that were right.",
}
_GAUGES = {
    "model_loaded": "Whether the model is in memory.",
    "retired_models": "Replaced or unloaded versions that are still in memory.",
    "queue_requests": "Requests that the model holds, running or waiting.",
    "queue_limit": "The most requests that it holds. The next gets 429.",
    "replies_running": "Replies that are in the model's steps.",
    "replies_waiting": "Replies that wait for a step, a place or memory.",
    "kv_bytes": "KV memory that the running replies take.",
    "kv_limit_bytes": "The most KV memory that they may take.",
    "prefix_cache_bytes": "KV memory that the prefix cache keeps.",
}


class Metrics:
    def __init__(self, models: Registry) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"stoker_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], label: str = "model") -> Histogram:
            return Histogram(f"stoker_{name}", text, [label], buckets=buckets, registry=registry)

        self._requests = counter(
            "requests", "Finished requests. 499 is a client that left.", "route", "status"
        )
        self._seconds = histogram("request_seconds", "From a request's arrival to its end.", _WAITS, "route")
        self._replies = counter("replies", "Finished replies.", "model", "finish_reason")
        self._tokens = {name: counter(f"{name}_tokens", text, "model") for name, text in _TOKENS.items()}
        self._first = histogram("time_to_first_token_seconds", "From a request's arrival.", _WAITS)
        self._each = histogram("time_per_token_seconds", "A reply's mean, after its first.", _TOKEN_SECONDS)
        self._speed = histogram("tokens_per_second", "A reply's speed, after its first token.", _SPEEDS)
        for slot in models.slots:  # a series that starts at zero loses no increase
            chat = [*self._tokens.values(), self._first, self._each, self._speed]
            for series in chat if slot.config.kind == "chat" else [self._tokens["prompt"]]:
                series.labels(slot.config.name)
        registry.register(_Models(models))
        ProcessCollector(registry=registry)

    def request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def tokens(self, model: str, counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            self._tokens[name].labels(model).inc(count)

    def reply(self, model: str, reply: "Reply", first_token_seconds: float) -> dict[str, int]:
        """Of one that has ended. Gives its counts of tokens."""
        usage, timings = reply.usage, reply.timings
        self._replies.labels(model, reply.finish_reason).inc()
        if usage.completion_tokens:
            self._first.labels(model).observe(first_token_seconds)
        if usage.completion_tokens > 1 and timings.generation_seconds:
            each = timings.generation_seconds / (usage.completion_tokens - 1)
            self._each.labels(model).observe(each)
            self._speed.labels(model).observe(1 / each)
        counts = {
            "prompt": usage.prompt_tokens,
            "cached": usage.cached_tokens,
            "generated": usage.completion_tokens,
            "drafted": timings.drafted_tokens,
            "accepted": timings.accepted_tokens,
        }
        self.tokens(model, counts)
        return counts


class _Models(Collector):
    """What is read from the models when Prometheus asks."""

    def __init__(self, models: Registry) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"stoker_{name}", text, labels=["model"])
            for name, text in _GAUGES.items()
        }
        sizes = HistogramMetricFamily("stoker_batch_size", "Replies in one step.", labels=["model"])
        loads = CounterMetricFamily("stoker_model_loads", "Loads of a model.", labels=["model", "result"])
        batches = set()  # adapters share their base's, which only the first of their names reports
        for slot in self._models.slots:
            name, model = slot.config.name, getattr(slot.current, "model", None)
            values = {
                "model_loaded": int(model is not None),
                "retired_models": slot.retired,
                "queue_requests": slot.admitted,
                "queue_limit": slot.queue,
            }
            if model is not None and slot.config.kind == "chat" and model.internals.runner not in batches:
                batches.add(model.internals.runner)
                now = model.statistics()
                values |= {
                    "replies_running": now.running,
                    "replies_waiting": now.waiting,
                    "kv_bytes": now.kv_bytes,
                    "kv_limit_bytes": now.kv_limit,
                    "prefix_cache_bytes": now.cache_bytes,
                }
                bounds = {str(float(size)): size for size in _BATCH_SIZES} | {"+Inf": sys.maxsize}
                buckets = [
                    (label, sum(count for size, count in now.steps.items() if size <= bound))
                    for label, bound in bounds.items()
                ]
                sizes.add_metric([name], buckets, sum(size * count for size, count in now.steps.items()))
            for series, value in values.items():
                gauges[series].add_metric([name], value)
            for result in ("loaded", "failed"):
                loads.add_metric([name, result], slot.loads[result])
        yield from (*gauges.values(), sizes, loads)
