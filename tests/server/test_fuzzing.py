"""Schemathesis writes requests from the OpenAPI document, valid ones and others."""

import subprocess
import sys

import pytest
from support.servers import serving


@pytest.mark.slow
def test_no_request_gets_a_5xx(server, smollm_q8, tmp_path):
    """`server` has fetched the defaults. This one has a small context, and may lose its models."""
    (settings := tmp_path / "stoker.toml").write_text("[limits]\nchoices = 2\n")
    with serving("-m", smollm_q8, "-c", 64, "--config", settings, "--library", tmp_path / "a.db") as fuzzed:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{fuzzed.url}/openapi.json"]
        command += ["--checks", "not_a_server_error", "--phases", "examples,fuzzing", "--max-examples", "20"]
        command += ["--seed", "1", "--suppress-health-check", "all", "--request-timeout", "120"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=900)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr
        assert not fuzzed.logged(level="error")
        answered = {line["route"] for line in fuzzed.logged(event="request", status=200)}
        assert {"/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/rerank"} <= answered
