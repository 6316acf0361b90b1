"""What a checkpoint says of its use, on its way into a GGUF file."""

import json

import numpy as np
import pytest
import safetensors.numpy
from families import tiny
from families.cases import CONFIGS as DECODERS
from families.encoders import cases
from support.rewriting import rewrite

import stoker
from stoker.convert import checkpoint as conversion
from stoker.convert.purpose import purpose_metadata
from stoker.errors import StokerError, UnsupportedError
from stoker.families import describe
from stoker.files.gguf import open_gguf
from stoker.files.metadata import Metadata
from stoker.models.sequences import Purpose, purpose_of
from stoker.sources.resolving import read_metadata, resolve
from stoker.text.tokenizers.tokenizer import Tokenizer


def converted_purpose(folder):
    return purpose_of(open_gguf(tiny.convert(folder)).metadata)


def test_the_sentence_transformers_settings_reach_the_file(checkpoint):
    folder = cases.write_modules(checkpoint("bert"), {"pooling_mode": "max"}, "Normalize")
    prompts = {"query": "问: ", "document": ""}
    settings = {"prompts": prompts, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings), encoding="utf-16")
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 40, "do_lower_case": true}')
    assert converted_purpose(folder) == Purpose("embedding", "max", True, 40, prompts, "query", True)
    assert purpose_of(read_metadata(folder)) == converted_purpose(folder)


@pytest.mark.parametrize(("stated", "limit"), [(100, 100), (512, 160), (10**30, 160)])
def test_the_limit_is_the_tokenizers_where_the_positions_allow_it(checkpoint, stated, limit):
    folder = checkpoint("xlmr-reranker")
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": stated}))
    assert purpose_of(Metadata(purpose_metadata(folder))) == Purpose("rerank", "cls", limit=limit)


@pytest.mark.parametrize(
    ("pooling", "later", "message"),
    [
        ("cls", ["Normalize", "Dense"], "modules Transformer, Pooling, Normalize, Dense"),
        ({"pooling_mode_weightedmean_tokens": True}, [], "pooling 'weightedmean'"),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, [], "pooling 'mean_sqrt_len'"),
        ({"pooling_mode": ["cls", "mean"]}, [], "pooling 'cls and mean'"),
        ({"pooling_mode": "mean", "include_prompt": False}, [], "include_prompt"),
    ],
)
def test_modules_that_stoker_lacks_are_refused_by_name(checkpoint, pooling, later, message):
    folder = cases.write_modules(checkpoint("bert"), pooling, *later)
    with pytest.raises(UnsupportedError, match=message):
        tiny.convert(folder)
    assert len(read_metadata(folder)["tokenizer.ggml.tokens"]) == 256


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("bert", {"position_embedding_type": "relative_key"}),
        ("bert", {"hidden_act": "relu"}),
        ("bert", {"is_decoder": True}),
        ("modern", {"norm_bias": True}),
        ("modern-reranker", {"classifier_pooling": "max"}),
        ("nomic", {"moe_every_n_layers": 2}),
        ("nomic", {"activation_function": "geglu"}),
        ("gemma", {"use_bidirectional_attention": False}),
    ],
    ids=str,
)
def test_settings_that_stoker_lacks_are_refused_by_name(checkpoint, name, change):
    with pytest.raises(UnsupportedError, match=next(iter(change))):
        tiny.convert(checkpoint(name, **change))


def test_dense_modules_that_stoker_cannot_run_are_refused(checkpoint, tmp_path):
    with pytest.raises(UnsupportedError, match="activation 'ReLU'"):
        tiny.convert(cases.write_dense(checkpoint("bert"), [(42, 8, True, "activation.ReLU")]))
    folder = tiny.write_checkpoint(tmp_path / "decoder", DECODERS["qwen3"], tiny.recorded("qwen3")["shapes"])
    with pytest.raises(UnsupportedError, match="Dense modules"):
        tiny.convert(cases.write_dense(folder, cases.DENSE["bert"]))


def test_llama_cpps_modern_bert_composes_accents_and_has_one_separator():
    values = dict(read_metadata(tiny.GOLDEN.parent / "convert" / "smollm"))
    values |= {"general.architecture": "modern-bert", "tokenizer.ggml.pre": "modern-bert"}
    tokenizer = Tokenizer(Metadata(values | {"tokenizer.ggml.add_sep_token": True}))
    assert tokenizer.encode("cafe\u0301") == tokenizer.encode("caf\u00e9")
    assert tokenizer.pairing.separators == 1


def test_a_file_that_lacks_what_the_model_card_says(checkpoint, tmp_path):
    named = tiny.convert(cases.write_modules(checkpoint("nomic"), "mean"))
    assert not stoker.Embedder(named).prompts
    prompts = stoker.Embedder(named.rename(tmp_path / "nomic-embed-text-v1.5.f32.gguf")).prompts
    assert prompts == {"query": "search_query: ", "document": "search_document: "}
    bare = rewrite(
        tiny.convert(checkpoint("gemma")),
        tmp_path / "bare.gguf",
        metadata={"stoker.purpose.kind": None, "stoker.purpose.assumed": None},
    )
    with pytest.warns(stoker.StokerWarning, match="no Dense modules"):
        assert stoker.Embedder(bare).prompts["document"] == "title: none | text: "


@pytest.mark.parametrize("content", ["", "{}", "[1]", '[{"type": 1, "path": ""}]', "null"])
def test_a_damaged_list_of_modules_is_an_error(checkpoint, content):
    folder = checkpoint("bert")
    (folder / "modules.json").write_text(content)
    with pytest.raises(StokerError, match=r"modules\.json"):
        purpose_metadata(folder)


def test_a_folder_is_converted_anew_when_its_pooling_changes(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    folder = cases.write_modules(checkpoint("xlmr"), "cls")
    assert open_gguf(resolve(folder)).metadata["bert.pooling_type"] == 2
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode": "mean"}')
    assert open_gguf(resolve(folder)).metadata["bert.pooling_type"] == 1
    with pytest.raises(UnsupportedError, match="encoder, which is not converted to Q4_K_M"):
        resolve(f"{folder}:Q4_K_M")


def test_only_the_small_files_are_fetched_beside_the_weights():
    wanted = {"config.json", "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"}
    others = {"onnx/model.onnx", "onnx/config.json", "openvino/openvino_model.bin", "pytorch_model.bin"}
    wanted |= {
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
        "3_Dense/config.json",
        "3_Dense/pytorch_model.bin",
    }
    others.add("2_Dense/pytorch_model.bin")
    assert set(conversion.settings_files(wanted | others)) == wanted


def test_older_checkpoints_with_gamma_beta_and_position_ids_convert(checkpoint):
    folder = checkpoint("bert-reranker")
    expected = tiny.digests(tiny.convert(folder))
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): np.array(values)
        for name, values in safetensors.numpy.load_file(folder / "model.safetensors").items()
    }
    weights["bert.embeddings.position_ids"] = np.arange(160, dtype=np.int64)[None]
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    assert tiny.digests(tiny.convert(folder)) == expected


@pytest.mark.parametrize("named", ["Qwen3ForCausalLM", "Qwen3Model"])
def test_a_decoder_that_embeds_is_stored_without_its_prefix_and_head(tmp_path, named):
    config, shapes = DECODERS["qwen3"] | {"tie_word_embeddings": False}, tiny.recorded("qwen3")["shapes"]
    shapes = shapes | {"lm_head.weight": shapes["model.embed_tokens.weight"]}
    whole = tiny.convert(tiny.write_checkpoint(tmp_path / "whole", config, shapes))
    assert purpose_of(open_gguf(whole).metadata).kind == "generation"
    weights = {
        name.removeprefix("model."): tiny.weight(name, shape)
        for name, shape in shapes.items()
        if name != "lm_head.weight"
    }
    folder = tiny.write_weights(tmp_path / "bare", config | {"architectures": [named]}, weights)
    bare = open_gguf(tiny.convert(cases.write_modules(folder, "last", "Normalize")))
    purpose = purpose_of(bare.metadata)
    assert (purpose.kind, purpose.pooling, purpose.normalise) == ("embedding", "last", True)
    assert tiny.digests(bare.path) == {k: v for k, v in tiny.digests(whole).items() if k != "output.weight"}
    describe(bare)


def test_a_folder_that_does_not_say_how_to_pool_is_warned_of(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    folder = checkpoint("bert")
    (folder / "modules.json").unlink(missing_ok=True)
    with pytest.warns(stoker.StokerWarning, match="does not say how to pool"):
        stoker.Embedder(folder)
