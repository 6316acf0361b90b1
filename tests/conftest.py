import os
import shutil
import signal
from pathlib import Path

import pytest
from convert.checkpoints import GOLDEN
from hypothesis import HealthCheck, settings

from stoker.sources.defaults import DEFAULT_EMBEDDER, DEFAULT_RERANKER
from stoker.sources.resolving import resolve

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Whatever Ollama has pulled on this machine is no part of a test.
os.environ["OLLAMA_MODELS"] = os.devnull

# Nor is its graphics card, unless a test names a device.
os.environ["STOKER_DEVICE"] = "cpu"

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("STOKER_TEST_DATA")
    if not folder:
        pytest.skip("STOKER_TEST_DATA does not name the folder of public test data")
    return Path(folder)


@pytest.fixture(scope="session")
def smollm_f16():
    return resolve(f"{SMOLLM}:F16")


@pytest.fixture(scope="session")
def smollm_q8():
    return resolve(SMOLLM)


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """A small model with every weight format."""
    from stoker.measure.synthetic import write_model

    path = tmp_path_factory.mktemp("generated") / "generated.gguf"
    write_model(path)
    return path


@pytest.fixture(scope="session", params=["llama", "gemma4", "qwen35moe"])
def generated_family(request, tmp_path_factory):
    """In turn, small models that keep every token, a window too, and a recurrence too."""
    from stoker.measure.synthetic import write_model

    path = tmp_path_factory.mktemp("generated") / f"{request.param}.gguf"
    write_model(path, family=request.param)
    return path


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def copy_of(tmp_path, home):
    """Copies a golden checkpoint, for a test to change."""
    return lambda name: shutil.copytree(GOLDEN / name, tmp_path / name)


@pytest.fixture(scope="session")
def encoders():
    """The flags for the two MiniLMs, as files."""
    return ["--embedder", resolve(DEFAULT_EMBEDDER), "--reranker", resolve(DEFAULT_RERANKER)]


@pytest.fixture(scope="session")
def small_models(generated, encoders):
    return ["-m", generated, *encoders]
