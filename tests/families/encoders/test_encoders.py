"""Tiny encoders, and the two default models, against transformers."""

import json

import gguf
import numpy as np
import pytest
from families import tiny
from families.encoders import cases
from families.encoders.cases import CONFIGS, recorded

import stoker
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.targets import available_targets
from stoker.errors import InputError, ModelFileError
from stoker.families import describe_encoder, restated
from stoker.files.gguf import open_gguf
from stoker.models.encoder import load_encoder
from stoker.models.sequences import Item
from stoker.sources.resolving import resolve
from stoker.text.pairs import Framer
from stoker.text.tokenizers.tokenizer import Tokenizer

TARGETS = available_targets()
TOLERANCE = 2e-5  # the results have a deviation of about 1


def loaded(path, target=TARGETS[0], threads=2):
    file = restated(open_gguf(path))
    return load_encoder(file, describe_encoder(file), Cpu(target, threads))


def expected(name, pooling="mean"):
    return recorded(name)["logits" if "id2label" in CONFIGS[name] else pooling]


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def written(path, keys, tensors, kind="F32"):
    """A file with no vocabulary. The layers' matrices take the type `kind`."""
    writer = gguf.GGUFWriter(path, next(iter(keys)).partition(".")[0])
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        stored = gguf.GGMLQuantizationType[kind if name.startswith("blk") and values.ndim > 1 else "F32"]
        writer.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_llama_cpp_converts(name, folder):
    """Its keys and its tensors, each found among Stoker's by its digest."""
    ours = tiny.convert(folder)
    digests = tiny.digests(ours)
    by_digest = {digests[tensor.name][2]: np.array(tensor.data) for tensor in gguf.GGUFReader(ours).tensors}
    theirs = recorded(name)["tensors"]
    assert all(digests[tensor][2] == digest for tensor, (_, _, digest) in theirs.items())
    tensors = {tensor: by_digest[digest].reshape(shape) for tensor, (_, shape, digest) in theirs.items()}
    return recorded(name)["keys"], tensors


@pytest.mark.parametrize("name", CONFIGS)
def test_a_conversion_gives_transformers_results(checkpoint, name):
    rows = loaded(tiny.convert(checkpoint(name))).run(cases.items(name))
    np.testing.assert_allclose(rows, expected(name), atol=TOLERANCE)


@pytest.mark.parametrize("name", ["bert", "mpnet", "modern", "nomic", "gemma"])
@pytest.mark.parametrize("pooling", cases.POOLINGS)
def test_pooling_and_normalising_follow_the_modules(checkpoint, name, pooling):
    tolerance = (
        5 * TOLERANCE if name == "gemma" else TOLERANCE
    )  # its doubled norms magnify float32's rounding
    for later, finish in (((), np.asarray), (("Normalize",), unit)):
        model = loaded(tiny.convert(cases.write_modules(checkpoint(name), pooling, *later)))
        np.testing.assert_allclose(
            model.run(cases.items(name)), finish(expected(name, pooling)), atol=tolerance
        )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("bert", "F16"),
        ("xlmr", "Q8_0"),
        ("bert-reranker", "Q8_0"),
        ("mpnet", "Q8_0"),
        ("modern-classifier", "Q8_0"),
        ("nomic", "Q8_0"),
        ("gemma", "F16"),
    ],
)
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads_and_target(checkpoint, name, kind):
    path, items = tiny.convert(checkpoint(name), kind), cases.items(name)
    model = loaded(path, threads=1)
    alone = np.concatenate([model.run([item]) for item in items])
    np.testing.assert_allclose(alone, expected(name), atol=0.05)
    for target in TARGETS:
        model = loaded(path, target, threads=3)
        for count in (30, 4, 11):
            order = np.random.default_rng(count).permutation(count) % len(items)
            assert model.run([items[place] for place in order]).tobytes() == alone[order].tobytes()


def test_a_batch_may_fill_the_budget_with_the_shortest_items(checkpoint):
    model, item = loaded(tiny.convert(checkpoint("bert-reranker"))), cases.items("bert-reranker")[0]
    assert (model.run([item] * model.token_budget) == model.run([item])).all()
    assert model.run([]).shape == (0, 1)


@pytest.mark.parametrize(
    ("name", "pooling"),
    [
        ("bert", "mean"),
        ("xlmr", "cls"),
        ("xlmr-reranker", None),
        ("modern", "mean"),
        ("modern-reranker", None),
        ("nomic", "mean"),
    ],
)
def test_files_from_llama_cpps_converter_run(checkpoint, tmp_path, name, pooling):
    model = loaded(written(tmp_path / "theirs.gguf", *as_llama_cpp_converts(name, checkpoint(name))))
    wanted = unit(expected(name, pooling)) if pooling else expected(name)
    np.testing.assert_allclose(model.run(cases.items(name)), wanted, atol=TOLERANCE)


@pytest.mark.parametrize("name", cases.DENSE)
def test_dense_modules_follow_the_pooling(checkpoint, tmp_path, monkeypatch, name):
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    model = loaded(resolve(f"{cases.write_dense(checkpoint(name), cases.DENSE[name])}:F32"))
    np.testing.assert_allclose(model.run(cases.items(name)), unit(expected(name, "dense")), atol=TOLERANCE)


def test_embedding_gemma_runs_from_llama_cpps_file_and_from_ollamas(checkpoint, tmp_path):
    keys, tensors = as_llama_cpp_converts(
        "gemma", cases.write_dense(checkpoint("gemma"), cases.DENSE["gemma"])
    )
    names = {
        "dense_2.weight": "dense.0.weight",
        "dense_3.weight": "dense.1.weight",
        "output_norm.weight": "norm.weight",
    }
    ollamas = (
        {key.replace("gemma-embedding", "gemma3"): value for key, value in keys.items()},
        {names.get(name, name): values for name, values in tensors.items()},
    )
    for number, content in enumerate([(keys, tensors), ollamas]):
        rows = loaded(written(tmp_path / f"{number}.gguf", *content)).run(cases.items("gemma"))
        np.testing.assert_allclose(rows, unit(expected("gemma", "dense")), atol=TOLERANCE)


def test_nomics_own_names_for_its_settings_are_enough(checkpoint):
    config = cases.NOMICS_OWN | {
        "architectures": ["NomicBertModel"],
        "vocab_size": 256,
        "rotary_scaling_factor": 2,
    }
    folder = checkpoint("nomic")
    (folder / "config.json").write_text(json.dumps(config))
    model = loaded(tiny.convert(folder))
    assert model.longest == 2048
    np.testing.assert_allclose(model.run(cases.items("nomic")), expected("nomic"), atol=TOLERANCE)


def test_other_weight_types_and_fused_matrices_run(checkpoint, tmp_path):
    keys, tensors = as_llama_cpp_converts("xlmr", checkpoint("xlmr"))
    for part in ("weight", "bias"):
        tensors[f"blk.0.attn_qkv.{part}"] = np.concatenate(
            [tensors.pop(f"blk.0.attn_{x}.{part}") for x in "qkv"]
        )
    rows = loaded(written(tmp_path / "Q5_1.gguf", keys, tensors, "Q5_1")).run(cases.items("xlmr"))
    assert (rows * unit(expected("xlmr", "cls"))).sum(-1).min() > 0.995


def test_a_reranker_whose_converter_dropped_the_pooler_is_refused(checkpoint, tmp_path):
    keys, tensors = as_llama_cpp_converts("bert-reranker", checkpoint("bert-reranker"))
    with pytest.raises(ModelFileError, match=r"theirs\.gguf is a reranker without its pooler"):
        loaded(written(tmp_path / "theirs.gguf", keys, tensors))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("context_length", 161, "position_embd.weight has the shape"),
        ("attention.head_count", 5, "head_count should be a divisor of 64"),
        ("block_count", 1, "tensors that bert models do not use"),
        ("attention.causal", True, "causal attention"),
        ("hidden_activation", "relu", "activation 'relu'"),
        ("pooling_type", 4, "lacks tensors"),
        ("pooling_type", 9, "pooling type 9"),
    ],
)
def test_metadata_that_the_tensors_do_not_bear_out_is_refused(checkpoint, tmp_path, key, value, message):
    keys, tensors = as_llama_cpp_converts("xlmr", checkpoint("xlmr"))
    with pytest.raises(stoker.StokerError, match=message):
        loaded(written(tmp_path / "wrong.gguf", keys | {f"bert.{key}": value}, tensors))


@pytest.mark.parametrize("kind", ["F32", "Q8_0"])
def test_a_damaged_weight_is_reported(checkpoint, tmp_path, kind):
    keys, tensors = as_llama_cpp_converts("xlmr", checkpoint("xlmr"))
    tensors["blk.0.attn_k.weight"][3, 5] = np.inf
    with np.errstate(all="ignore"):
        path = written(tmp_path / "damaged.gguf", keys, tensors, kind)
    with pytest.raises(ModelFileError, match="NaN or infinity"):
        loaded(path).run(cases.items("xlmr"))


def test_items_are_checked_before_native_code_reads_them(checkpoint):
    model = loaded(tiny.convert(checkpoint("xlmr")))
    for item, message in (
        (Item([], []), "1 to 160 tokens at once, not 0"),
        (Item([5] * 161, [0] * 161), "not 161"),
        (Item([5, 256], [0, 0]), "no token 256"),
        (Item([-1], [0]), "no token -1"),
        (Item([5], [1]), "no token type 1"),
    ):
        with pytest.raises(InputError, match=message):
            model.run([Item([5], [0]), item])


@pytest.mark.parametrize(("name", "instead"), [("bert", "Embedder"), ("bert-reranker", "Reranker")])
def test_loading_an_encoder_to_generate_names_the_way_out(checkpoint, name, instead):
    with pytest.raises(InputError, match=f"is an encoder.* stoker.{instead}"):
        stoker.load(tiny.convert(checkpoint(name)))


@pytest.mark.parametrize(("suffix", "cosine", "error"), [("", 0.999, 0.15), (":F16", 0.9999, 0.01)])
def test_the_default_models_give_transformers_results(suffix, cosine, error):
    def run(source, frame):
        path = resolve(source + suffix)
        framer = Framer(Tokenizer(open_gguf(path).metadata))
        return loaded(path).run([Item(x.ids, x.types) for x in (frame(framer, text) for text in cases.TEXTS)])

    vectors = run(cases.EMBEDDER, lambda framer, text: framer.single(text, 256))
    logits = run(cases.RERANKER, lambda framer, text: framer.pair(cases.QUERY, text, 512))
    with np.load(cases.GOLDEN / "defaults.npz") as golden:
        np.testing.assert_allclose((vectors * golden["vectors"]).sum(-1), 1, atol=1 - cosine)
        np.testing.assert_allclose(logits, golden["logits"], atol=error)
