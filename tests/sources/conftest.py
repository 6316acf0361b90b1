"""huggingface_hub reads its settings when it is imported, so each call runs in a process of its own."""

import json
import os
import subprocess
import sys

import pytest
from sources.mock_hub import running_hub
from support.proxies import forget_proxies

PROGRAM = """
import json, os, sys, time
from stoker.sources import resolving
from stoker.errors import StokerError

outcome = {"progress": []}
time.sleep = lambda seconds: outcome.setdefault("pauses", []).append(seconds)
exec(os.environ.get("PREPARE", ""))
try:
    result = getattr(resolving, sys.argv[1])(sys.argv[2], lambda *report: outcome["progress"].append(report))
    outcome["result"] = str(result) if sys.argv[1] == "resolve" else list(result)
except StokerError as error:
    outcome["error"] = str(error)
outcome["imported"] = sorted({"gguf", "huggingface_hub", "safetensors"} & set(sys.modules))
print(json.dumps(outcome))
"""


@pytest.fixture
def hub():
    with running_hub() as server:
        yield server


@pytest.fixture
def call(hub, home, tmp_path, monkeypatch):
    forget_proxies(monkeypatch)

    def run(name="org/model", function="resolve", **variables):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        environment |= {"HF_HOME": str(tmp_path / "hf"), **variables}
        command = [sys.executable, "-c", PROGRAM, function, name]
        finished = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert finished.stderr == ""
        outcome = json.loads(finished.stdout or "{}")
        assert "\n" not in outcome.get("error", "")
        return outcome

    return run
