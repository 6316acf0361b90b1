"""What `--ray` decides and refuses before it needs a cluster."""

import json
import re
import socket

import pytest
from support.paths import ROOT

from stoker import InputError
from stoker.cluster.affinity import session_of
from stoker.cluster.connecting import import_ray
from stoker.cluster.plans import Plan, plan_after_loss, plan_for
from stoker.cluster.serving import serve_on_ray
from stoker.server.config import Config
from stoker.server.protocols.openai.routes import OPENAI


@pytest.mark.parametrize(
    ("nodes", "replicas", "cpus", "expected"),
    [
        ([0, 16, 16], None, None, (2, 16)),
        ([8, 16], 3, None, (3, 8)),
        ([8, 16], None, 5, (4, 5)),
        ([8, 16], 1, None, (1, 16)),
        ([8, 16], 2, 3, (2, 3)),
    ],
)
def test_what_is_not_asked_for_is_as_large_as_fits(nodes, replicas, cpus, expected):
    assert plan_for(nodes, replicas, cpus) == expected


@pytest.mark.parametrize(
    ("nodes", "replicas", "cpus"), [([2, 2], 5, None), ([2, 2], None, 3), ([0], None, None)]
)
def test_too_few_cpus_are_refused(nodes, replicas, cpus):
    with pytest.raises(InputError, match="too few CPUs"):
        plan_for(nodes, replicas, cpus)


@pytest.mark.parametrize(("left", "expected"), [([4], (1, 4)), ([8, 4], (1, 8)), ([32], (2, 8))])
def test_a_job_goes_on_with_the_nodes_that_are_left(left, expected):
    assert plan_after_loss(left, Plan(2, 8)) == expected


def test_a_conversation_keeps_its_session():
    def session(*turns, path="/v1/chat/completions", header=None, **more):
        messages = [{"role": role, "content": content} for role, content in turns]
        return session_of(
            OPENAI.conversations.get(path), json.dumps({"messages": messages} | more).encode(), header
        )

    system = ("system", "Be brief.")
    first = session(system, ("user", [{"type": "text", "text": "Why?"}]))
    assert first == session(system, ("user", "Why?"), ("assistant", "So."), ("user", "And?"))
    assert first not in (None, session(system, ("user", "How?")))
    assert session(("user", "a"), header="s") == session(("user", "b"), prompt_cache_key="s")
    assert session(path="/v1/responses", input="a") == session(
        path="/v1/responses", input=[{"role": "user", "content": "a"}, 7]
    )
    assert session(path="/v1/embeddings") is session(messages=5) is None


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"grpc_port": 0}, "--grpc-port"),
        ({"library": "a"}, "--library"),
        ({"models_dir": "."}, "--models-dir"),
    ],
)
def test_what_needs_one_process_is_refused(settings, flag):
    with pytest.raises(InputError, match=f"{flag} does not work with --ray"):
        serve_on_ray(Config(**settings), "auto", 2)


def test_guards_and_the_address_are_checked_first(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="needs --api-key"):
            serve_on_ray(Config(host="0.0.0.0"), address, 2)
        with pytest.raises(InputError, match=f"No Ray cluster answers at {address}"):
            serve_on_ray(Config(), address, 2)


def test_every_head_that_we_show_keeps_off_the_internet():
    root, heads = ROOT, []
    for pattern in ("*.md", "docs/**/*.md", "src/**/*.py", "benchmarks/**/*.py", "tools/**/*.py"):
        for path in root.glob(pattern):
            for block in path.read_text(encoding="utf-8").split("```"):
                heads += [block[: head.end()] for head in re.finditer(r"ray start.*--head.*", block)]
    assert heads
    for commands in heads:
        assert "--disable-usage-stats" in commands.splitlines()[-1]
        assert "export RAY_USAGE_STATS_REPORT_URL=off" in commands
        assert "echo '{}' > ~/ray_bootstrap_config.yaml" in commands


@pytest.mark.parametrize("stated", ["local", "ray://127.0.0.1:10001"])
def test_the_environment_cannot_make_auto_start_a_cluster(monkeypatch, stated):
    monkeypatch.setenv("RAY_ADDRESS", stated)
    with pytest.raises(InputError, match="RAY_ADDRESS is"):
        import_ray("auto")  # it imports nothing of Ray's
