"""Fetching from a mock of the hub."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from convert.checkpoints import GOLDEN, expected, tensor_digests
from files.handmade import sample_arrays, write_sample
from sources.mock_hub import running_hub
from support.damage import zero_the_middle
from support.proxies import socks_proxy

from stoker.files.gguf import open_gguf

CHECKPOINT = {path.name: path.read_bytes() for path in (GOLDEN / "smollm").iterdir()}
WEIGHTS = np.random.default_rng(0).bytes(100_000)


def test_a_first_fetch_lists_the_files_once(home, monkeypatch, tmp_path):
    from stoker.sources import onnx_files, resolving
    from stoker.sources.hub import client as hub

    listed, files = [], [hub.File("m.gguf", write_sample(tmp_path / "m.gguf").stat().st_size, "")]
    monkeypatch.setattr(hub, "list_files", lambda name: listed.append(name) or ("commit", files))
    monkeypatch.setattr(hub, "snapshot_folder", lambda *revision: tmp_path)
    assert not onnx_files.is_onnx("org/model")
    assert resolving.resolve("org/model") == tmp_path / "m.gguf"
    assert listed == ["org/model"]


def test_a_type_that_the_repository_lacks_is_quantized_once(hub, call):
    hub.files = CHECKPOINT
    made = call("org/model:Q4_K_M", PYTHONWARNINGS="ignore")["result"]
    assert open_gguf(Path(made)).metadata["general.file_type"] == 15
    requests = hub.requests
    assert call("org/model:Q4_K_M") == {"progress": [], "result": made, "imported": []}
    assert hub.requests == requests


def test_safetensors_are_fetched_converted_and_then_opened_without_the_network(hub, call, tmp_path):
    hub.files = CHECKPOINT | {"pytorch_model.bin": b"x", "onnx/model.onnx": b"x", "other.safetensors": b"x"}
    first = call()
    assert tensor_digests(first["result"]) == expected("smollm")["tensors"]["Q8_0"]
    assert sorted(hub.downloads) == sorted(CHECKPOINT)
    size = len(CHECKPOINT["model.safetensors"])
    assert ["Downloading org/model", size, size] in first["progress"]

    hub.requests = 0
    assert tensor_digests(call("org/model:f16")["result"]) == expected("smollm")["tensors"]["F16"]
    shutil.rmtree(tmp_path / "hf")
    assert call() == {"result": first["result"], "progress": [], "imported": []}
    assert "tokenizer.ggml.tokens" in call(function="read_metadata")["result"]
    assert hub.requests == 0


def test_a_gguf_repository(hub, call, tmp_path):
    write_sample(tmp_path / "m-Q4_0.gguf", split_max_tensors=2)
    shards = {f"Q4_0/{path.name}": path.read_bytes() for path in sorted(tmp_path.glob("*.gguf"))}
    hub.files = shards | {"m-Q6_K.gguf": b"x"}
    assert "no Q5_0 model. It has: Q4_0, Q6_K" in call("org/model:Q5_0")["error"]
    path = Path(call("org/model:q4_0")["result"])
    assert list(open_gguf(path).tensors) == list(sample_arrays())
    assert hub.downloads == list(shards)

    os.truncate(path, 10)
    assert Path(call("org/model:q4_0")["result"]).read_bytes() == shards[f"Q4_0/{path.name}"]

    hub.files["m-Q5_0.gguf"] = b"added later"
    assert Path(call("org/model:Q5_0")["result"]).read_bytes() == b"added later"
    hub.requests = 0
    assert call("org/model:Q4_0") == {"result": str(path), "progress": [], "imported": []}
    assert hub.requests == 0


def test_a_vocabulary_comes_without_the_safetensors(hub, call):
    hub.files = CHECKPOINT
    assert "tokenizer.ggml.merges" in call(function="read_metadata")["result"]
    assert "model.safetensors" not in hub.downloads


def test_a_vocabulary_comes_from_the_start_of_a_gguf_file(hub, call, tmp_path, home):
    path = write_sample(tmp_path / "m.gguf", {"large": np.zeros(4_000_000, np.float32)})
    hub.files = {"m.gguf": path.read_bytes()}
    assert "words" in call(function="read_metadata")["result"]
    assert sum(kept.stat().st_size for kept in home.rglob("*")) < 2_000_000
    hub.down = True
    assert "words" in call(function="read_metadata")["result"]


def test_an_unknown_architecture_is_refused_before_the_weights_are_fetched(hub, call):
    hub.files = CHECKPOINT | {"config.json": b'{"architectures": ["MambaForCausalLM"]}'}
    assert "'MambaForCausalLM'" in call()["error"]
    assert hub.downloads == ["config.json"]


def test_refusals_by_the_hub(hub, call):
    hub.files, hub.gated = CHECKPOINT, True
    assert "org/absent is neither a path here nor a model" in call("org/absent")["error"]
    assert "org/model is gated" in call()["error"]


def test_no_network(hub, call):
    hub.down = True
    assert "Check the network" in call()["error"]
    assert "HF_HUB_OFFLINE" in call(HF_HUB_OFFLINE="1")["error"]


def test_no_network_but_another_program_fetched_the_model(hub, call, tmp_path):
    hub.down = True
    cached = tmp_path / "hf" / "hub" / "models--org--model"
    shutil.copytree(GOLDEN / "smollm", cached / "snapshots" / hub.commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(hub.commit)
    assert tensor_digests(call()["result"]) == expected("smollm")["tensors"]["Q8_0"]


def test_a_damaged_or_deleted_conversion_is_made_again_without_the_network(hub, call):
    hub.files = CHECKPOINT
    path = Path(call()["result"])
    whole = path.read_bytes()
    hub.down = True
    path.write_bytes(whole[:-500])
    assert Path(call()["result"]).read_bytes() == whole
    shutil.rmtree(path.parent)
    assert Path(call()["result"]).read_bytes() == whole


def fetched(outcome):
    assert "error" not in outcome
    return Path(outcome["result"]).read_bytes()


def unseal(home):
    """Leaves the cache as a Stoker without seals wrote it."""
    for seal in list(home.rglob("*.seal")):
        seal.unlink()


@pytest.mark.parametrize("links", ["0", "1"])
def test_zeros_in_a_fetched_file_are_noticed(hub, call, links):
    hub.files = {"m.gguf": WEIGHTS}
    zero_the_middle(Path(call(HF_HUB_DISABLE_SYMLINKS=links)["result"]))
    assert "m.gguf is damaged" in call(HF_HUB_OFFLINE="1")["error"]
    assert fetched(call(HF_HUB_DISABLE_SYMLINKS=links)) == WEIGHTS


@pytest.mark.skipif(sys.platform == "win32", reason="without links, no digest is on the disk")
def test_a_fetched_file_without_a_seal_is_held_to_the_digest_in_its_link(hub, call, home):
    hub.files = {"m.gguf": WEIGHTS}
    path = Path(call()["result"])
    unseal(home)
    assert fetched(call(HF_HUB_OFFLINE="1")) == WEIGHTS
    unseal(home)
    zero_the_middle(path)
    assert fetched(call()) == WEIGHTS


def test_a_conversion_without_a_seal_or_a_source_is_kept_and_watched_from_then_on(hub, call, home, tmp_path):
    hub.files = CHECKPOINT
    whole = fetched(call())
    shutil.rmtree(tmp_path / "hf")
    unseal(home)
    hub.requests = 0
    assert zero_the_middle(Path(call()["result"])) == whole
    assert hub.requests == 0
    assert "gguf is damaged" in call(HF_HUB_OFFLINE="1")["error"]
    assert fetched(call()) == whole


def test_a_damaged_start_of_a_gguf_file_is_fetched_again(hub, call, tmp_path, home):
    hub.files = {"m.gguf": write_sample(tmp_path / "m.gguf").read_bytes()}
    call(function="read_metadata")
    (header,) = home.rglob("*.header")
    header.write_bytes(header.read_bytes().replace(b"words", b"wards"))
    assert "words" in call(function="read_metadata")["result"]


def test_moved_caches_need_no_network(hub, call, home, tmp_path):
    hub.files = {"m.gguf": WEIGHTS}
    call()
    hub.requests = 0
    moved = {"HF_HOME": (tmp_path / "hf").rename(tmp_path / "a"), "STOKER_HOME": home.rename(tmp_path / "b")}
    assert fetched(call(**{name: str(path) for name, path in moved.items()})) == WEIGHTS
    assert hub.requests == 0


def test_huggingface_hub_reads_what_was_fetched(hub, call, tmp_path):
    from huggingface_hub import scan_cache_dir, try_to_load_from_cache

    hub.files, cache = {"sub/m.gguf": WEIGHTS}, tmp_path / "hf" / "hub"
    path = call()["result"]
    assert try_to_load_from_cache("org/model", "sub/m.gguf", cache, hub.commit) == path
    assert (scan_cache_dir(cache).size_on_disk, scan_cache_dir(cache).warnings) == (len(WEIGHTS), [])


@pytest.mark.parametrize("scheme", ["socks5h", "socks"])
def test_a_download_through_a_socks_proxy(hub, call, scheme):
    hub.files = {"m.gguf": WEIGHTS}
    with socks_proxy(hub.server_port) as proxy:
        outcome = call(HF_ENDPOINT="http://hub.invalid", all_proxy=f"{scheme}://{proxy.address}")
    assert (fetched(outcome), set(proxy.hosts)) == (WEIGHTS, {"hub.invalid"})


def test_a_mirror_gives_the_file_whatever_it_says_of_xet(hub, call):
    hub.files = {"m.gguf": WEIGHTS}
    assert (fetched(call()), hub.xet_requests) == (WEIGHTS, 0)


def test_the_token_does_not_follow_a_redirect_to_another_host(hub, call):
    with running_hub() as hub.store:
        hub.files = hub.store.files = {"m.gguf": WEIGHTS}
        assert fetched(call(HF_TOKEN="hf_made_up")) == WEIGHTS
    assert (hub.tokens, hub.store.tokens) == ({"Bearer hf_made_up"}, {None})


def test_a_listing_that_stalls_times_out(hub, call):
    hub.listing_faults = ["stall"]
    hasty = "from stoker.sources.hub import client; client._TIMEOUT_SECONDS = 1"
    assert "timed out" in call(PREPARE=hasty, HF_HUB_ETAG_TIMEOUT="99999")["error"]


def test_passing_failures_are_tried_again(hub, call):
    hub.files, hub.listing_faults, hub.faults = {"m.gguf": WEIGHTS}, [502, "reset"], [503, 429, "reset", 500]
    outcome = call()
    assert (fetched(outcome), outcome["pauses"]) == (WEIGHTS, [0.5, 1, 0.5, 7, 2, 4])


def test_a_line_that_keeps_dropping_brings_each_byte_once(hub, call):
    hub.files, hub.faults = {"m.gguf": WEIGHTS}, [5000, 503] * 15
    assert (fetched(call()), hub.sent) == (WEIGHTS, len(WEIGHTS))


@pytest.mark.parametrize(("knows_ranges", "sent"), [(True, 100_000), (False, 190_000)])
def test_the_next_pull_resumes(hub, call, tmp_path, knows_ranges, sent):
    hub.files, hub.faults, hub.knows_ranges = {"m.gguf": WEIGHTS}, [90_000, *[503] * 6], knows_ranges
    assert "HTTP 503" in call()["error"]
    assert (fetched(call()), hub.sent) == (WEIGHTS, sent)
    assert not list(tmp_path.rglob("*.incomplete"))


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_pull_resumes_and_the_result_is_checked(hub, call, tmp_path, damaged):
    hub.files, hub.faults = {"m.gguf": WEIGHTS}, [90_000, "reset"]
    assert call(PREPARE="time.sleep = lambda seconds: os._exit(9)") == {}
    if damaged:
        zero_the_middle(next(tmp_path.rglob("*.incomplete")))
    assert (fetched(call()), hub.sent) == (WEIGHTS, len(WEIGHTS) * (1 + damaged))


def test_a_very_large_file_comes_in_ranges(hub, call):
    hub.files = {"m.gguf": WEIGHTS}
    assert (
        fetched(call(PREPARE="from stoker.sources import downloads; downloads._RANGE_BYTES = 30_000"))
        == WEIGHTS
    )
    assert (len(hub.downloads), hub.sent) == (4, len(WEIGHTS))


@pytest.mark.parametrize("size", [100, 100_000])
def test_content_that_is_not_the_listed_is_never_kept(hub, call, size):
    hub.files, hub.faults = {"m.gguf": WEIGHTS[:size]}, ["garbled"] * 2
    assert "other content than its digest" in call()["error"]
    assert fetched(call()) == WEIGHTS[:size]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a/../../m.gguf", "no whole model"), ("/m.gguf", "cannot be saved"), ("C:m.gguf", "cannot be saved")],
)
def test_a_listed_name_cannot_leave_the_snapshot(hub, call, name, cause):
    hub.files = {name: WEIGHTS}
    assert cause in call()["error"]
