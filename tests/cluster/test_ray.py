"""On a real cluster of two nodes. The last test kills one of them."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.batch_cases import completion, count_lines, midway, mixed, request, write_lines
from support.processes import stoker
from support.ray_cluster import kill_family, two_nodes
from support.servers import serving

pytestmark = pytest.mark.slow
CHAT, KEY = "/v1/chat/completions", "secret"


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as running:
        yield running


def until(condition):
    deadline = time.monotonic() + 200
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def test_a_node_without_the_model_and_too_few_cpus_are_named(cluster, smollm_q8, tmp_path):
    source, output = write_lines(tmp_path / "in.jsonl", [completion(0)]), tmp_path / "out.jsonl"
    command = ["batch", source, output, "-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "--ray", cluster.address]
    missing = stoker(*command, **cluster.settings).stderr
    assert missing.startswith(
        "Error: On the node 127.0.0.1: HuggingFaceTB/SmolLM2-135M-Instruct has not been"
    )
    assert missing.count("\n") == 2
    crowded = stoker(*command, "--replicas", 3, "-t", 2, **cluster.settings).stderr
    assert crowded.startswith("Error: The cluster has too few CPUs for 3 replicas of 2 threads")
    assert not output.exists()


@pytest.fixture(scope="class")
def server(cluster, smollm_q8):
    flags = ["-m", smollm_q8, "-a", "small", "-c", 4096, "--api-key", KEY, "-t", 1]
    with serving(*flags, "--ray", cluster.address, "--replicas", 2, **cluster.settings) as running:
        running.http.headers["Authorization"] = f"Bearer {KEY}"
        yield running
        running.process.terminate()
        assert running.process.wait(200) == 0
    until(lambda: not cluster.workers("ServeReplica"))
    assert [line for line in running.lines if not line.startswith("{")] == []


class TestReplicas:
    @staticmethod
    def ask(server, messages, **headers):
        """The answer, and its line in the log."""
        body = {"messages": messages, "max_tokens": 2, "seed": 1}
        answer = server.http.post(CHAT, json=body, headers=headers)
        assert answer.status_code == 200, answer.text
        return answer.json(), server.wait_for(event="request", request_id=answer.headers["x-request-id"])

    @staticmethod
    def series(server, name):
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples if sample.name == name]

    def test_the_guards_hold(self, server):
        http = server.http
        assert http.get("/v1/models").json()["data"][0]["id"] == "small"
        assert http.get("/v1/models", headers={"Authorization": "Bearer no"}).status_code == 401
        assert http.get("/v1/models", headers={"Host": "other.example"}).status_code == 403
        assert http.post(CHAT, json={"padding": "a" * (65 << 20)}).status_code == 413
        assert http.post(CHAT, json={"messages": []}).json()["error"]["param"] == "messages"
        assert http.post("/admin/models/unload", json={"model": "small"}).status_code == 501
        assert [http.get(path).status_code for path in ("/", "/health", "/nothing")] == [200, 200, 404]

    def test_a_conversation_stays_with_its_prefix(self, server):
        for number in range(4):
            messages = [{"role": "user", "content": f"Say {number}."}]
            first, before = self.ask(server, messages)
            later = [*messages, first["choices"][0]["message"], {"role": "user", "content": "More."}]
            second, after = self.ask(server, later)
            assert (after["replica"], after["threads"]) == (before["replica"], 1)
            assert (
                second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["prompt_tokens"]
            )

    def test_a_stream_is_the_whole_answer_and_ends_with_its_client(self, server):
        asked = {"model": "small", "messages": [{"role": "user", "content": "Count."}], "seed": 1}
        create = server.openai(KEY).chat.completions.create
        pieces = [
            chunk.choices[0].delta.content or "" for chunk in create(**asked, max_tokens=6, stream=True)
        ]
        assert "".join(pieces) == create(**asked, max_tokens=6).choices[0].message.content
        with create(**asked, stream=True, extra_body={"ignore_eos": True}) as endless:
            next(chunk for chunk in endless if chunk.choices[0].delta.content)
            assert sorted(sample.value for sample in self.series(server, "stoker_replies_running")) == [0, 1]
        until(
            lambda: any(
                s.labels["finish_reason"] == "cancelled" for s in self.series(server, "stoker_replies_total")
            )
        )
        server.wait_for(event="request", status=499)

    def test_killing_a_replica_leaves_the_service_answering(self, server, cluster):
        hello, sessions = [{"role": "user", "content": "Hi."}], {}
        for number in range(40):
            expected, line = self.ask(server, hello, **{"X-Session-Id": str(number)})
            if len(sessions := sessions | {line["replica"]: str(number)}) == 2:
                break
        assert len(sessions) == 2
        before = cluster.workers("ServeReplica")
        endless = {"messages": hello, "stream": True, "ignore_eos": True}

        def hear(session):
            with server.http.stream("POST", CHAT, json=endless, headers={"X-Session-Id": session}) as stream:
                for line in filter(None, stream.iter_lines()):
                    heard[session] = json.loads(line.removeprefix("data: "))
                    if any("error" in event for event in list(heard.values())):
                        return

        heard = {}
        with ThreadPoolExecutor() as threads:
            streams = threads.map(hear, sessions.values())
            until(lambda: len(heard) == 2)
            os.kill(before[0], signal.SIGKILL)
            list(streams)
        assert [event["error"]["code"] for event in heard.values() if "error" in event] == ["replica_lost"]
        for session in sessions.values():
            assert self.ask(server, hello, **{"X-Session-Id": session})[0]["choices"] == expected["choices"]
        server.wait_for(event="replicas", running=2)
        assert len(set(cluster.workers("ServeReplica")) - set(before)) == 1


def test_a_job_gives_the_same_bytes_though_a_worker_and_a_node_are_killed(cluster, small_models, tmp_path):
    # Long replies keep the job running while the test looks for its workers.
    lines = [
        *mixed(16),
        *(completion(n, 32) for n in range(16, 160)),
        request("end", "/v1/embeddings", input="a"),
    ]
    source, alone, output = write_lines(tmp_path / "in.jsonl", lines), tmp_path / "alone", tmp_path / "out"
    assert stoker("batch", source, alone, *small_models).returncode == 0
    flags = [*small_models, "--ray", cluster.address]
    with midway(source, output, *flags, environment=os.environ | cluster.settings) as job:
        notes = iter(job.stderr)
        assert "2 replicas of 2 threads" in next(notes)
        busy = until(lambda: cluster.workers("(Worker)).submit"))
        before = set(cluster.workers("MapWorker"))
        os.kill(busy[0], signal.SIGKILL)
        next(note for note in notes if "lost a worker" in note)
        written = count_lines(output)
        until(lambda: count_lines(output) > written)
        assert not before & set(cluster.workers("MapWorker"))
        kill_family(cluster.nodes[1])
        assert count_lines(output) < len(lines)
        rest = "".join(notes)
        assert job.wait() == 0, rest
    assert output.read_bytes() == alone.read_bytes()
