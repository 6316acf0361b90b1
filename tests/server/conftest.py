import shutil

import pytest
from support.servers import serving

from stoker.sources.defaults import DEFAULT_EMBEDDER, DEFAULT_RERANKER
from stoker.sources.resolving import resolve

GUARDED = """
admin_key = "root"
allowed_hosts = ["llm.example:443"]
allowed_origins = ["https://app.example/"]
models_dir = "models"
default_models = false
threads = 1

[limits]
body_bytes = "100K"
nesting = 16
values = 20_000
queue = 2
stall_seconds = 1.5

[chat]
context = 8192

[[models]]
name = "tiny"
source = "models/first.gguf"
aliases = ["llama-*"]

[[models]]
name = "other"
source = "models/first.gguf"
context = 256
lazy = true
"""


@pytest.fixture(scope="session")
def server(smollm_q8):
    """Shared, so leave its models as they are: SmolLM2-135M-Instruct and the two default MiniLMs."""
    for name in (DEFAULT_EMBEDDER, DEFAULT_RERANKER):
        resolve(name)
    with serving("-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-c", 2048, "--grpc-port", 0) as running:
        yield running


@pytest.fixture(scope="session")
def guarded(generated, tmp_path_factory):
    """Two generated models behind keys and tight limits, and a `folder` of models to load."""
    folder = tmp_path_factory.mktemp("guarded") / "models"
    folder.mkdir()
    shutil.copy(generated, folder / "first.gguf")
    (settings := folder.parent / "stoker.toml").write_text(GUARDED, encoding="utf-8-sig", newline="\r\n")
    with serving("--config", settings, STOKER_API_KEY="secret") as running:
        running.http.headers["Authorization"] = "Bearer secret"
        running.folder = folder
        yield running
