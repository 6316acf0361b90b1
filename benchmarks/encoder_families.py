"""Each family of encoders beside llama.cpp, on a generated Q8_0 model of a published size.

    python benchmarks/encoder_families.py [NAME...]

It needs llama-cpp-python. Both get the same file and token ids, and the cosine shows that both did the work.
llama.cpp has no MPNet, so there it runs a BERT of the same size, which does a little less.
"""

import argparse
import ctypes
import functools
import math
import statistics
import tempfile
import time
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from measuring import alternate, row, spread

from stoker.devices.cpu.device import Cpu
from stoker.families import ENCODERS, describe_encoder
from stoker.families.encoders.description import EncoderDescription
from stoker.files.gguf import GGUFFile, open_gguf
from stoker.files.metadata import Metadata
from stoker.files.tensors import TYPES_BY_NAME, TensorInfo
from stoker.measure.synthetic import random_matrix
from stoker.models.encoder import load_encoder
from stoker.models.parts import Vector
from stoker.models.sequences import Item

VOCABULARY = 1024  # its size costs no time
SHORT = (4, 128)  # texts, and the tokens of each


def sizes(layers, width, hidden, heads, context, **more):
    return {
        "block_count": layers,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": heads,
        "context_length": context,
        "attention.layer_norm_epsilon": 1e-5,
        "attention.causal": False,
        "pooling_type": 1,
        "vocab_size": VOCABULARY,
    } | more


# Those of all-mpnet-base-v2, granite-embedding-small-english-r2, nomic-embed-text and embeddinggemma-300m.
MODELS = {
    "mpnet": sizes(12, 768, 3072, 12, 512),
    "modern-bert": sizes(12, 384, 1536, 12, 8192) | {"attention.sliding_window": 128, "rope.freq_base": 8e4},
    "nomic-bert": sizes(12, 768, 3072, 12, 2048) | {"rope.freq_base": 1e3},
    "gemma-embedding": sizes(24, 768, 1152, 3, 2048, dense_2_feat_in=768, dense_2_feat_out=3072)
    | {"dense_3_feat_in": 3072, "dense_3_feat_out": 768, "attention.layer_norm_rms_epsilon": 1e-6}
    | {"attention.head_count_kv": 1, "attention.key_length": 256, "attention.value_length": 256}
    | {"attention.sliding_window": 512, "rope.freq_base": 1e6},
}


def generate(folder, architecture, own):
    path = folder / f"{architecture}.gguf"
    keys = {f"{architecture}.{key}": value for key, value in own.items()}
    keys |= {"tokenizer.ggml.model": "none", "tokenizer.ggml.token_type_count": 2}
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    # A family looks at which of these a file has, and at their rows.
    rows = {"token_embd": VOCABULARY, "token_types": 2}
    rows |= {key[:7]: size for key, size in own.items() if key.endswith("_feat_out")}
    parts = ["ffn_up", *["attn_qkv"] * (architecture in ("modern-bert", "nomic-bert"))]
    rows |= {f"blk.{layer}.{part}": 1 for layer in range(own["block_count"]) for part in parts}
    held = [TensorInfo(f"{name}.weight", TYPES_BY_NAME["F32"], (rows[name], 1), path, 0, 0) for name in rows]
    metadata = Metadata(keys | {"general.architecture": architecture})
    outline = GGUFFile((path,), 3, 32, metadata, {tensor.name: tensor for tensor in held}, 0)
    for part in ENCODERS[architecture].spec(EncoderDescription(outline)).parts:
        if isinstance(part, Vector):
            values = random_matrix(part.name, "F32", 1, math.prod(part.shape)).view(np.float32)
            writer.add_tensor(part.name, values.reshape(part.shape) / 8 + part.name.endswith("norm.weight"))
        elif not part.first:
            stored = random_matrix(part.name, "Q8_0", *part.shape)
            writer.add_tensor(part.tensor, stored, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def with_llama_cpp(model, threads, texts, flash):
    """The seconds, and the first text's vector."""
    settings, count = llama_cpp.llama_context_default_params(), texts.size
    settings.n_ctx = settings.n_batch = settings.n_ubatch = count
    settings.n_threads = settings.n_threads_batch = threads
    settings.n_seq_max, settings.kv_unified, settings.embeddings = len(texts), True, True
    settings.flash_attn_type = int(flash)
    context, batch = llama_cpp.llama_init_from_model(model, settings), llama_cpp.llama_batch_init(count, 0, 1)
    for place, ((text, position), token) in enumerate(np.ndenumerate(texts)):
        batch.token[place], batch.pos[place], batch.logits[place] = token, position, True
        batch.n_seq_id[place], batch.seq_id[place][0] = 1, text
    for batch.n_tokens in (8, count):  # the first warms up
        started = time.perf_counter()
        if llama_cpp.llama_decode(context, batch):
            raise SystemExit("llama.cpp failed.")
        seconds = time.perf_counter() - started
    vector = np.array(llama_cpp.llama_get_embeddings_seq(context, 0)[: llama_cpp.llama_model_n_embd(model)])
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
    return seconds, vector / np.linalg.norm(vector)


def with_stoker(encoder, texts):
    items = [Item(text, [0] * len(text)) for text in texts.tolist()]
    encoder.run([Item(items[0].ids[:8], [0] * 8)])
    started = time.perf_counter()
    vectors = encoder.run(items)
    return time.perf_counter() - started, vectors[0]


def compare(name, folder, options):
    keys = MODELS[name] | ({"block_count": options.layers} if options.layers else {})
    file = open_gguf(path := generate(folder, name, keys))
    encoder = load_encoder(file, describe_encoder(file), Cpu.chosen(options.threads))
    theirs = generate(folder, "bert", keys) if name == "mpnet" else path
    model = llama_cpp.llama_model_load_from_file(bytes(theirs), llama_cpp.llama_model_default_params())
    for shape in (SHORT, (1, encoder.longest)):
        texts = np.random.default_rng(0).integers(VOCABULARY, size=shape)
        peer = functools.partial(with_llama_cpp, model, options.threads, texts)
        # Without flash attention, the scores of 8,192 tokens take gigabytes.
        peers = [functools.partial(peer, flash) for flash in (True, False)[: 1 + (shape[1] < 8192)]]
        rounds = options.rounds if texts.size <= 512 else options.long_rounds
        ours, *others = alternate(rounds, functools.partial(with_stoker, encoder, texts), *peers)
        own, best = (
            [x for x, _ in ours],
            min(([x for x, _ in runs] for runs in others), key=statistics.median),
        )
        rates = (f"{texts.size / statistics.median(seconds):,.0f}" for seconds in (own, best))
        cosine = f"{ours[0][1] @ others[0][0][1]:.4f}" if theirs == path else ""
        row(name, f"{shape[0]} of {shape[1]:,}", *rates, spread(np.divide(best, own), "x"), cosine)
    llama_cpp.llama_model_free(model)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--long-rounds", type=int, default=1)
    parser.add_argument("--layers", type=int, help="fewer, for a quick try; llama.cpp needs 6 of Gemma's")
    options = parser.parse_args()
    quiet = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(quiet, ctypes.c_void_p())
    llama_cpp.llama_backend_init()
    row("Family", "Texts and tokens", "Stoker, tokens/s", "llama.cpp at its best", "Ratio", "Cosine")
    row(*["---"] * 6)
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
