"""What is fetched from the hub: for a name with no type, for `inspect --fit`, and of a pickled checkpoint."""

import json
import shutil
from pathlib import Path

import pytest
from convert.checkpoints import GOLDEN, expected, tensor_digests
from families import tiny
from families.cases import CONFIGS
from files.pickled import saved, tensors_of
from sources.test_hub import CHECKPOINT

from stoker.convert import checkpoint
from stoker.files.gguf import open_gguf
from stoker.sources.resolving import resolve

NOTING = "import warnings; warnings.showwarning = lambda w, *_: outcome.update(warning=str(w))"
FIT = """
def fit(name, _):
    import contextlib, io
    from stoker.cli.manage.inspect import command
    with contextlib.redirect_stdout(out := io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        command(name, fit="1G", as_json=True, loading={})
    return [json.loads(out.getvalue())]
resolving.fit = fit
"""
STRINGS = "files = resolving.model_files; resolving.model_files = lambda *a: map(str, files(*a))"
SETTINGS = {name: data for name, data in CHECKPOINT.items() if name != "model.safetensors"}


def test_with_no_type_one_that_fits_is_fetched_and_then_kept(hub, call):
    hub.files = {"m-Q8_0.gguf": bytes(2_000_000), "m-Q4_K_M.gguf": b"small", "mtp-m-Q8_0.gguf": b"head"}
    first = call(STOKER_MEMORY="401000000", PREPARE=NOTING)
    assert hub.downloads == ["m-Q4_K_M.gguf"]
    assert "Q8_0 of org/model would not fit" in first["warning"]
    hub.requests = 0
    assert call("org/model:latest", STOKER_MEMORY="64G")["result"] == first["result"]
    assert hub.requests == 0


def test_a_file_of_an_earlier_commit_stays_the_default(hub, call):
    hub.files = {"m-Q8_0.gguf": b"first"}
    first = call()["result"]
    hub.files["m-Q2_K.gguf"] = b"added later"
    assert "Q2_K" in call("org/model:Q2_K")["result"]
    assert call()["result"] == first


def test_a_file_that_another_program_fetched_is_used(hub, call, home):
    hub.files = {"m-Q8_0.gguf": b"large", "m-Q5_K_M.gguf": b"small"}
    fetched = call("org/model:Q5_K_M")["result"]
    shutil.rmtree(home / "models")
    assert call()["result"] == fetched
    assert hub.downloads == ["m-Q5_K_M.gguf"]


def test_safetensors_that_would_not_fit_become_a_smaller_type(hub, call):
    hub.files = CHECKPOINT
    made = call(STOKER_MEMORY="300M", PREPARE=NOTING)["result"]
    assert open_gguf(Path(made)).metadata["general.file_type"] == 15
    assert call(STOKER_MEMORY="64G")["result"] == made


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_fit_reads_only_the_headers_of_shards(hub, call, generated, tmp_path, home, knows_ranges):
    import gguf

    reader = gguf.GGUFReader(generated)
    writer = gguf.GGUFWriter(tmp_path / "m-Q4_0.gguf", "llama", split_max_tensors=len(reader.tensors) - 2)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_string("general.description", "long " * 300_000)  # past the first range
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    paths = sorted(tmp_path.glob("m-*.gguf"))
    hub.files = {f"Q4_0/{path.name}": path.read_bytes() + bytes(20_000_000) for path in paths}
    hub.knows_ranges = knows_ranges
    (remote,), (local,) = (call(name, "fit", PREPARE=FIT)["result"] for name in ("org/model", str(paths[0])))
    assert len(paths) == 2
    assert remote | {"model": ""} == local | {"model": ""}
    assert not list(tmp_path.glob("hf/**/*.gguf"))
    assert hub.sent < 8_000_000 or not knows_ranges
    hub.down = True
    assert call("org/model", "fit", PREPARE=FIT)["result"] == [remote]


@pytest.mark.parametrize("name", ["smollm", "llama3"])
def test_fit_of_safetensors_is_that_of_their_conversion(hub, call, tmp_path, name):
    hub.files = {path.name: path.read_bytes() for path in (GOLDEN / name).iterdir()}
    (remote,), (local,) = (call(x, "fit", PREPARE=FIT)["result"] for x in ("org/model", str(GOLDEN / name)))
    assert remote | {"model": ""} == local | {"model": ""}
    assert not list(tmp_path.glob("hf/**/*.safetensors"))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_planned_header_is_the_one_that_is_written(name, tmp_path):
    from stoker.families import describe

    shapes = tiny.recorded(name)["shapes"]
    if any(tensor.endswith("_blocks") for tensor in shapes):
        pytest.skip("its weights are packed")
    folder = tiny.write_checkpoint(tmp_path, CONFIGS[name], shapes)
    planned = checkpoint.planned(checkpoint.describe(folder, "tiny"), shapes, "Q8_0")
    written = open_gguf(tiny.convert(folder, "Q8_0"))
    listings = [{x.name: (x.shape, x.type) for x in file.tensors.values()} for file in (planned, written)]
    assert listings[0] == listings[1]
    assert describe(planned).state_bytes(200, 8) == describe(written).state_bytes(200, 8)


def pickled_shards():
    """As transformers 4 saved a tied model: the head is the embeddings' storage under another name."""
    tensors = tensors_of(CHECKPOINT["model.safetensors"])
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    places = {name: f"pytorch_model-0000{1 + ('layers' in name)}-of-00002.bin" for name in tensors}
    files = {file: saved({x: tensors[x] for x in tensors if places[x] == file}) for file in places.values()}
    return files | {"pytorch_model.bin.index.json": json.dumps({"weight_map": places}).encode()}


def test_pickles_are_fetched_where_there_are_no_safetensors(hub, call):
    wanted = SETTINGS | pickled_shards()
    hub.files = wanted | {"training_args.bin": b"x", "sparse_linear.pt": b"x", "onnx/model.onnx": b"x"}
    (path,) = call(function="model_files", PREPARE=STRINGS)["result"]
    assert tensor_digests(path) == expected("smollm")["tensors"]["Q8_0"]
    assert sorted(hub.downloads) == sorted(wanted)


def test_a_folder_with_one_pickle(home, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name, data in (
        SETTINGS | {"pytorch_model.bin": saved(tensors_of(CHECKPOINT["model.safetensors"]))}
    ).items():
        (folder / name).write_bytes(data)
    assert tensor_digests(resolve(f"{folder}:F16")) == expected("smollm")["tensors"]["F16"]


def test_onnx_serves_where_the_pickle_is_of_an_unknown_family(home, tmp_path):
    from stoker.sources.onnx_files import is_onnx

    for name, data in (SETTINGS | {"pytorch_model.bin": b"x", "model.onnx": b"x"}).items():
        (tmp_path / name).write_bytes(data)
    assert not is_onnx(tmp_path)
    (tmp_path / "config.json").write_text('{"architectures": ["AlbertModel"]}')
    assert is_onnx(tmp_path)
