import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.rewriting import rewrite
from support.servers import LETTERS

import stoker
from stoker.measure.synthetic import write_model

PROMPT = "The same long beginning. " * 4


def admin(server, action, **body):
    return server.http.post(f"/admin/models/{action}", json=body, headers={"Authorization": "Bearer root"})


def request(model, tokens=8):
    return {"model": model, "prompt": PROMPT, "max_tokens": tokens, "temperature": 0, "logit_bias": LETTERS}


def complete(server, model):
    return server.http.post("/v1/completions", json=request(model))


def alone(path, tokens=8):
    with pytest.warns(stoker.StokerWarning, match="trained for"):
        model = stoker.load(path, 1, 8192, progress=False)
    return model.generate(PROMPT, tokens, temperature=0, logit_bias=LETTERS).text


@pytest.fixture(scope="module")
def second(guarded):
    write_model(path := guarded.folder / "second.gguf", ["Q8_0"])
    return path


def test_a_running_request_ends_on_the_old_weights_which_are_then_freed(guarded, generated, second):
    assert admin(guarded, "load", model="swapped", source="first").json()["version"] == 1
    assert complete(guarded, "swapped").json()["choices"][0]["text"] == alone(generated)
    long = request("swapped", 8000) | {"stream": True, "n": 4}
    with guarded.http.stream("POST", "/v1/completions", json=long) as running:
        assert admin(guarded, "load", model="swapped", source="second.gguf").json()["version"] == 2
        after = complete(guarded, "swapped").json()
        assert guarded.metric("stoker_retired_models", model="swapped") == 1
        expected, text = alone(generated, 400), ""
        for line in filter(None, running.iter_lines()):
            choice = json.loads(line.removeprefix("data: "))["choices"][0]
            if len(text := text + choice["text"] * (choice["index"] == 0)) >= len(expected):
                break
    assert text.startswith(expected)
    assert after["choices"][0]["text"] == alone(second) != alone(generated)
    assert after["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    guarded.wait_for(event="released", model="swapped", version=1)
    assert admin(guarded, "unload", model="swapped").json()["loaded"] is False
    assert complete(guarded, "swapped").status_code == 404
    guarded.wait_for(event="released", model="swapped", version=2)
    if sys.platform == "linux":
        assert "second.gguf" not in Path(f"/proc/{guarded.process.pid}/maps").read_text()


def test_a_failed_load_leaves_the_old_model(guarded, generated):
    before = complete(guarded, "tiny").json()["choices"]
    (guarded.folder / "cut.gguf").write_bytes(generated.read_bytes()[:-100_000])
    rewrite(
        generated, guarded.folder / "nan.gguf", tensors={"output_norm.weight": np.full(256, np.nan, "f4")}
    )
    for source in ("cut", "nan"):
        answer = admin(guarded, "load", model="tiny", source=source)
        assert (answer.status_code, answer.json()["error"]["code"]) == (400, "load_failed")
    assert admin(guarded, "load", model="tiny", kind="rerank").json()["error"]["param"] == "kind"
    assert complete(guarded, "tiny").json()["choices"] == before
    assert guarded.metric("stoker_model_loads_total", model="tiny", result="failed") == 2


@pytest.mark.skipif(sys.platform == "win32", reason="a file that is mapped cannot be replaced")
def test_a_file_that_was_replaced_is_read_again(guarded, generated, second):
    shutil.copy(generated, path := guarded.folder / "nightly.gguf")
    admin(guarded, "load", model="nightly").raise_for_status()
    Path(shutil.copy(second, guarded.folder / ".new")).replace(path)
    assert complete(guarded, "nightly").json()["choices"][0]["text"] == alone(generated)
    admin(guarded, "load", model="nightly").raise_for_status()
    assert complete(guarded, "nightly").json()["choices"][0]["text"] == alone(second)
    admin(guarded, "unload", model="nightly").raise_for_status()


def test_nothing_outside_the_folder_can_be_loaded(guarded, generated):
    outside = [
        str(generated),
        os.path.relpath(generated, guarded.folder),
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ]
    for name in [*outside, ".", "..", "./first.gguf", "first.gguf\0"]:
        assert admin(guarded, "load", model="tiny", source=name).status_code == 404
        assert admin(guarded, "load", model=name).status_code == 404
