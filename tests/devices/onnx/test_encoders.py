import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from families.encoders.cases import write_dense
from sources.mock_hub import MockHub
from support import onnx_cases as cases
from support.onnx_cases import EXPECTED, GOLDEN, edited
from support.processes import python
from support.processes import stoker as command

import stoker
from stoker.api.retrieval.embedder import Embedder
from stoker.api.retrieval.reranker import Reranker
from stoker.errors import InputError, ModelFileError, StokerWarning
from stoker.progress import silent
from stoker.sources.onnx_files import find, is_onnx

BERT, MINILM = GOLDEN / "bert", "Xenova/all-MiniLM-L6-v2"
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 512}


def names(folder):
    return {path.name for path in folder.iterdir()}


def error_of(source):
    scores = Reranker(source, 1).score(EXPECTED["query"], EXPECTED["documents"])
    return np.abs(scores - EXPECTED["scores"]).max()


@pytest.mark.parametrize("edit", [cases.unchanged, cases.fixed(0, 1), cases.fixed(1, 32)])
def test_a_reranker_gives_the_scores_of_transformers(tmp_path, edit):
    assert error_of(edited("bert", tmp_path, edit, **EXTERNAL)) < 1e-4


def test_a_published_embedder_gives_the_vectors_of_transformers():
    with pytest.warns(StokerWarning, match="averaged and normalised"):
        embedder = Embedder(MINILM, 1)
    vectors = embedder.embed(EXPECTED["texts"])
    np.testing.assert_allclose(vectors, EXPECTED["vectors"], atol=1e-5)
    assert np.array_equal(embedder.embed(EXPECTED["texts"][:1]), vectors[:1])


def test_the_folder_says_how_to_pool_and_where_to_cut(tmp_path):
    source = find(MINILM, silent).folder
    folder = shutil.copytree(source, tmp_path / "m", ignore=shutil.ignore_patterns("*.onnx"))
    shutil.copy(source / "onnx" / "model.onnx", folder / "onnx" / "model.onnx")
    modules = [{"type": "models.Transformer", "path": ""}, {"type": "models.Pooling", "path": "1_Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 40}')
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    embedder = Embedder(folder / "onnx" / "model.onnx", 1)
    assert embedder.context == 40
    np.testing.assert_allclose(embedder.embed(EXPECTED["texts"][:1])[0], EXPECTED["first_row"], atol=1e-4)
    write_dense(folder, [(384, 8, True, "activation.Tanh")])
    with pytest.raises(stoker.UnsupportedError, match="Dense modules, which its graph leaves out"):
        Embedder(folder / "onnx" / "model.onnx", 1)


@pytest.mark.parametrize(("opener", "name"), [(Embedder, "bert"), (Embedder, "llama"), (Reranker, "llama")])
def test_the_wrong_kind_is_refused(opener, name):
    with pytest.raises(stoker.StokerError, match=r"is a (reranker|model that writes text)"):
        opener(GOLDEN / name)


def test_other_weights_come_first_and_a_choice_picks_a_graph(tmp_path):
    folder = shutil.copytree(BERT, tmp_path / "m")
    (folder / "model.safetensors").touch()
    assert not is_onnx(folder)
    assert error_of(f"{folder}:onnx") < 1e-4
    shutil.copy((folder / "model.onnx").rename(folder / "a.onnx"), folder / "b.onnx")
    with pytest.raises(ModelFileError, match=r"several ONNX models.*a\.onnx, b\.onnx"):
        Reranker(f"{folder}:onnx")


def test_a_hub_model_with_external_data_is_fetched_once_and_quantized(tmp_path):
    hub = MockHub()
    for path in edited("bert", tmp_path, cases.unchanged, **EXTERNAL).iterdir():
        hub.files[("" if path.suffix == ".json" else "onnx/") + path.name] = path.read_bytes()
    wanted = sorted(hub.files)
    hub.files["onnx/model_fp16.onnx"] = b"not wanted"
    threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
    environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "STOKER_HOME": str(tmp_path / "home"),
        "NO_PROXY": "127.0.0.1",
    }
    program = """
        import sys
        from stoker.api.retrieval.reranker import Reranker
        print(Reranker("org/model", 1).score(sys.argv[1], sys.argv[2:])[0])
    """
    try:
        score = python(program, EXPECTED["query"], *EXPECTED["documents"], **environment)
        requests = hub.requests
        done = command("quantize", "org/model", tmp_path / "small", "int8", "--json", **environment)
    finally:
        hub.shutdown()
        hub.server_close()
    assert float(score) == pytest.approx(EXPECTED["scores"][0], abs=1e-4)
    assert (sorted(hub.downloads), hub.requests) == (wanted, requests)
    assert json.loads(done.stdout)["bytes"] == (tmp_path / "small" / "model.onnx").stat().st_size
    assert 1e-4 < error_of(tmp_path / "small") < 0.3


def test_an_int8_copy_replaces_nothing_unasked_and_leaves_no_litter(tmp_path):
    folder = shutil.copytree(BERT, tmp_path / "m")
    source, before = folder / "model.onnx", names(folder)
    for destination in (folder / "int8.onnx", tmp_path / "copy"):
        stoker.quantize(source, destination, "int8")
        with pytest.raises(InputError, match="--force"):
            stoker.quantize(source, destination, "int8")
        (tmp_path / "notes").touch()
        assert error_of(stoker.quantize(folder, destination, "INT8", force=True)) < 0.3
    for arguments, message in (
        ((folder, source, "int8"), "is the source"),
        ((source, folder, "int8"), "is the source"),
        ((source, tmp_path / "notes", "int8"), "neither a .onnx file nor a folder"),
        ((source, tmp_path / "out.gguf", "Q8_0"), "only to int8"),
        ((folder / "int8.onnx", tmp_path / "twice", "int8"), "already quantized"),
    ):
        with pytest.raises(InputError, match=message):
            stoker.quantize(*arguments, force=True)
    assert names(folder) == before | {"int8.onnx"}
    assert names(tmp_path) == {"m", "copy", "notes"}
    assert source.read_bytes() == (BERT / "model.onnx").read_bytes()


def test_a_copy_too_large_for_one_file_gets_a_second(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.convert.quantizing.onnx_int8._MOST_IN_ONE_FILE", 0)
    with pytest.warns(StokerWarning, match="causal model"):
        copy = stoker.quantize(GOLDEN / "llama", tmp_path / "copy", "int8")
    assert (copy / "model.onnx.data").stat().st_size
    logits = stoker.load(copy, 1).logits(EXPECTED["tokens"])[:, ::10]
    assert np.corrcoef(logits.ravel(), np.ravel(EXPECTED["logits"]))[0, 1] > 0.98


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 100)])
def test_missing_external_data_is_an_error(tmp_path, damage):
    folder = edited("bert", tmp_path, cases.unchanged, **EXTERNAL)
    damage(folder / "weights.bin")
    with pytest.raises(ModelFileError, match=r"weights\.bin"):
        stoker.quantize(folder, tmp_path / "out", "int8")
    with pytest.raises(ModelFileError, match="cannot open"):
        Reranker(folder)
