"""Make tests/golden/encoders: transformers' results, and what llama.cpp's converter writes for tiny encoders.

Run it with a Python that has torch, transformers, sentence-transformers and Stoker:

    python tools/make_encoder_goldens.py path/to/llama.cpp [NAME...]
"""

import argparse
import json
import logging
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
import torch
import transformers
from sentence_transformers.sentence_transformer.modules import Dense


def shapes_of(folder, config):
    kind = getattr(transformers, config["architectures"][0])
    kind(kind.config_class.from_dict(dict(config))).save_pretrained(folder)
    return {name: x.shape for name, x in safetensors.numpy.load_file(folder / "model.safetensors").items()}


def results(folder, config, items):
    kind = getattr(transformers, config["architectures"][0])
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"], loading
    inputs = [{"input_ids": torch.tensor([x.ids]), "token_type_ids": torch.tensor([x.types])} for x in items]
    if "type_vocab_size" not in config:
        inputs = [{"input_ids": one["input_ids"]} for one in inputs]
    if "id2label" in config:
        return {"logits": np.array([model(**one).logits[0].numpy() for one in inputs])}
    states = [model.base_model(**one).last_hidden_state[0].numpy() for one in inputs]
    return {
        "mean": np.array([rows.mean(0) for rows in states]),
        "max": np.array([rows.max(0) for rows in states]),
        "cls": np.array([rows[0] for rows in states]),
        "last": np.array([rows[-1] for rows in states]),
    }


def after_dense(folder, pooled):
    features = {"sentence_embedding": torch.tensor(pooled)}
    for place in sorted(folder.glob("*_Dense")):
        features = Dense.load(str(place))(features)
    return features["sentence_embedding"].numpy()


def converted_by_llama_cpp(llama_cpp, folder, config):
    """Its keys and its tensors' digests. With no vocabulary: the converter knows only the published ones."""
    import conversion
    import gguf

    try:
        kind = conversion.get_model_class(config["architectures"][0])
    except NotImplementedError:
        return {}
    path = folder / "theirs.gguf"
    words = {"model": {"vocab": {f"w{n}": n for n in range(config["vocab_size"])}}, "added_tokens": []}
    if config["model_type"] == "gemma3_text":  # it counts them
        (folder / "tokenizer.json").write_text(json.dumps(words))
    sys.argv[1:] = [
        str(folder),
        "--outtype",
        "f32",
        "--outfile",
        str(path),
        "--sentence-transformers-dense-modules",
    ]
    with (
        mock.patch.object(kind, "set_vocab"),
        mock.patch.object(kind, "_is_tokenizer_xlmroberta", return_value=False, create=True),
    ):
        runpy.run_path(str(llama_cpp / "convert_hf_to_gguf.py"), run_name="__main__")
    fields = gguf.GGUFReader(path).fields
    family = fields["general.architecture"].contents()
    keys = {key: field.contents() for key, field in fields.items() if key.startswith(f"{family}.")}
    return {"keys": keys, "tensors": tiny.digests(path)}


def make(name, config, llama_cpp, scratch):
    shapes = shapes_of(scratch / "saved", config)
    folder = cases.write_checkpoint(scratch / "model", config, shapes)
    arrays = results(folder, config, cases.items(name))
    if name == "xlmr":
        cases.write_modules(folder, "cls")
    if name == "gemma":  # its converter keeps the Dense modules of no other
        cases.write_dense(folder, cases.DENSE[name])
    records = {"shapes": shapes, **converted_by_llama_cpp(llama_cpp, folder, config)}
    if name in cases.DENSE:
        arrays["dense"] = after_dense(cases.write_dense(folder, cases.DENSE[name]), arrays["mean"])
    arrays["records"] = np.frombuffer(json.dumps(records).encode(), np.uint8)
    np.savez_compressed(cases.GOLDEN / f"{name}.npz", **arrays)


def make_defaults():
    tokenizer = transformers.AutoTokenizer.from_pretrained(cases.EMBEDDER)
    model = transformers.AutoModel.from_pretrained(cases.EMBEDDER)
    states = [model(**tokenizer([text], return_tensors="pt")).last_hidden_state for text in cases.TEXTS]
    vectors = torch.nn.functional.normalize(torch.cat([rows.mean(1) for rows in states]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(cases.RERANKER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(cases.RERANKER)
    logits = [model(**tokenizer([cases.QUERY], [text], return_tensors="pt")).logits for text in cases.TEXTS]
    np.savez_compressed(cases.GOLDEN / "defaults.npz", vectors=vectors, logits=torch.cat(logits))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("names", nargs="*", help="of tiny models; by default all, and the default models")
    options = parser.parse_args()
    llama_cpp = options.llama_cpp
    sys.path[:0] = map(str, (llama_cpp, llama_cpp / "gguf-py", Path(__file__).parents[1] / "tests"))
    from families import tiny
    from families.encoders import cases

    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in options.names or cases.CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            make(name, cases.CONFIGS[name], llama_cpp, Path(scratch))
    if not options.names:
        make_defaults()
