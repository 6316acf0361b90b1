import re

from support.paths import ROOT

ALERTS = ROOT / "deploy" / "alerts.yml"


def test_the_metrics_count_what_the_answers_report(guarded):
    def read():
        return [guarded.metric(f"stoker_{name}", model="tiny") for name in names]

    names = ["prompt_tokens_total", "cached_tokens_total", "generated_tokens_total", "replies_total"]
    names += [
        f"{name}_count"
        for name in ("time_to_first_token_seconds", "time_per_token_seconds", "tokens_per_second")
    ]
    body = {"prompt": "Counted. " * 9, "max_tokens": 5, "min_tokens": 5}
    before = read()
    usages = [guarded.http.post("/v1/completions", json=body).json()["usage"] for _ in range(2)]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert cached >= usages[0]["prompt_tokens"] - 1
    grown = [after - earlier for after, earlier in zip(read(), before, strict=True)]
    assert grown == [2 * usages[0]["prompt_tokens"], cached, 10, 2, 2, 2, 2]
    assert guarded.metric("stoker_prefix_cache_bytes", model="tiny") > 0
    assert guarded.metric("stoker_time_to_first_token_seconds_sum", model="tiny") > 0


def test_batches_and_speculation_are_counted(guarded):
    def read():
        names = ("batch_size_sum", "batch_size_count", "drafted_tokens_total", "accepted_tokens_total")
        return [guarded.metric(f"stoker_{name}", model="tiny") for name in names]

    body, before = {"prompt": "a" * 20, "max_tokens": 40, "logit_bias": {"100": 100}}, read()
    for n in (1, 4):
        guarded.http.post("/v1/completions", json=body | {"n": n}).raise_for_status()
    replies, steps, drafted, accepted = (
        after - earlier for after, earlier in zip(read(), before, strict=True)
    )
    assert replies > steps
    assert drafted >= accepted > 0


def test_a_client_cannot_make_up_labels(guarded):
    guarded.http.get("/made-up")
    guarded.http.get("/v1/models/made-up")
    guarded.http.post("/v1/completions", json={"model": "made-up", "prompt": "a"})
    assert "made-up" not in guarded.http.get("/metrics").text
    assert guarded.metric("stoker_requests_total", route="/v1/models/{model:path}", status="404") == 1


def test_the_alerts_and_the_manual_use_series_that_exist(guarded):
    guarded.http.get("/health")
    exported = {sample.name for sample in guarded.metrics()}
    assert set(re.findall(r"stoker_\w+", ALERTS.read_text())) <= exported
    guarded.http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1})
    families = re.findall(r"# TYPE (stoker_\w+)", guarded.http.get("/metrics").text)
    manual = (ALERTS.parents[1] / "docs" / "guide" / "server.md").read_text(encoding="utf-8")
    assert set(re.findall(r"stoker_\w+", manual)) == {
        name for name in families if not name.endswith("_created")
    }


def test_the_log_is_json_with_ids_and_without_texts(guarded):
    bodies = {"cut": {"model": "other", "min_tokens": 200, "logit_bias": {"2": -100}, "max_tokens": 999}}
    bodies["refused"] = {"top_p": "confidential"}
    for name, body in bodies.items():
        body["prompt"] = "confidential"
        answer = guarded.http.post("/v1/completions?confidential", json=body, headers={"X-Request-Id": name})
        assert answer.headers["X-Request-Id"] == name
    assert "was cut" in guarded.wait_for(event="warning", request_id="cut")["message"]
    assert guarded.wait_for(event="request", request_id="cut")["finish_reason"] == "length"
    assert guarded.wait_for(event="request", request_id="refused")["status"] == 400
    assert not re.search("confidential|secret", "".join(guarded.lines))
    assert [line for line in guarded.lines if not line.startswith("{")] == []
