"""Embeddings and reranking: their values against transformers, and their speed beside ONNX Runtime.

    python benchmarks/encoders.py accuracy XQUAD_FOLDER [HUB_NAME...]
    python benchmarks/encoders.py speed XQUAD_FOLDER RERANKER.onnx

The first needs torch and transformers. The second needs onnxruntime and onnx, and takes a float32 export of
the default reranker with its tokenizer.json beside it. It ends with the memory over 100,000 embeddings.
"""

import argparse
import functools
import json
import logging
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import alternate, best, row, spread

import stoker

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FIRST_TOKEN = "ibm-granite/granite-embedding-small-english-r2"  # which it pools, where the others average
# Each has this limit in its sentence-transformers files.
EMBEDDERS = {
    "sentence-transformers/all-MiniLM-L6-v2": 256,
    "intfloat/e5-small-v2": 512,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": 128,
    "sentence-transformers/all-mpnet-base-v2": 384,
    FIRST_TOKEN: 8192,
}
TYPES = ("Q8_0", "F16", "F32")
OTHER_SCRIPTS = [
    "Ночной поезд пришёл на станцию с опозданием на два часа.",
    "Το πλοίο έφυγε από το λιμάνι πριν ξημερώσει.",
    "وصل القطار إلى المحطة قبل غروب الشمس.",
    "הספרייה סגורה היום בגלל הגשם.",
    "आज सुबह बाज़ार में बहुत भीड़ थी।",
    "আজ সকালে নদীর ধারে কুয়াশা ছিল।",
    "இன்று மாலை மழை பெய்யும்.",
    "พรุ่งนี้เราจะไปตลาดตอนเช้า",
    "어제 도서관에서 역사책을 빌렸습니다.",
    "駅の近くに新しいパン屋ができました。",
    "Chiều nay trời mưa rất to ở Hà Nội.",
    "Die Fähre über den Fluss fährt stündlich. 🚢",
]
# Padding costs ONNX Runtime much, so its batches are of pairs sorted by length.
ONNX_BATCHES = (1, 4, 16)


def paragraphs(folder, language):
    articles = json.loads((folder / f"xquad.{language}.json").read_bytes())["data"]
    return [(part["qas"][0]["question"], part["context"]) for one in articles for part in one["paragraphs"]]


def searches(folder, count, documents):
    """Questions, each with its own paragraph and those that follow it."""
    found = paragraphs(folder, "en")
    firsts = range(0, count * documents, documents)
    return [(found[first][0], [text for _, text in found[first : first + documents]]) for first in firsts]


def scores(reranker, asked):
    return np.concatenate([reranker.score(query, texts, too_long="cut") for query, texts in asked])


def accuracy(options):
    import torch
    import transformers

    def transformers_results(name, kind, limit, inputs):
        tokenizer, model = (
            transformers.AutoTokenizer.from_pretrained(name),
            kind.from_pretrained(name).float(),
        )
        with torch.no_grad():
            for texts in inputs:
                yield model(**tokenizer(*texts, truncation=True, max_length=limit, return_tensors="pt"))[0][0]

    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()
    if RERANKER in options.models:
        asked, kind = searches(options.xquad, 100, 2), transformers.AutoModelForSequenceClassification
        pairs = [(query, text) for query, texts in asked for text in texts]
        expected = np.concatenate(list(transformers_results(RERANKER, kind, 512, pairs)))
        header("Reranker", "Type", "Largest logit error", "Mean")
        for type_name in TYPES:
            reranker = stoker.Reranker(f"{RERANKER}:{type_name}", options.threads)
            errors = np.abs(scores(reranker, asked) - expected)
            row(RERANKER, type_name, f"{errors.max():.2g}", f"{errors.mean():.2g}")
    groups = {
        language: [text for pair in paragraphs(options.xquad, code)[::8] for text in pair]
        for language, code in (("English", "en"), ("Chinese", "zh"))
    } | {"Other scripts": OTHER_SCRIPTS}
    texts = [text for group in groups.values() for text in group]
    header("Embedder", "Type", *(f"{group}: mean cosine, least" for group in groups))
    for name in filter(options.models.__contains__, EMBEDDERS):
        states = transformers_results(name, transformers.AutoModel, EMBEDDERS[name], zip(texts))
        expected = unit([(rows[0] if name == FIRST_TOKEN else rows.mean(0)).numpy() for rows in states])
        for type_name in TYPES:
            vectors = stoker.Embedder(f"{name}:{type_name}", options.threads).embed(texts, too_long="cut")
            cosines = (unit(vectors) * expected).sum(-1)
            parts = np.split(cosines, np.cumsum([len(group) for group in groups.values()])[:-1])
            row(name, type_name, *(f"{part.mean():.6f}, {part.min():.6f}" for part in parts))


def unit(vectors):
    wide = np.array(vectors, np.float64)
    return wide / np.linalg.norm(wide, axis=-1, keepdims=True)


def onnx_scores(session, tokenizer, asked, batch):
    """Tokenizing is timed too, as it is for Stoker."""
    pairs = [tokenizer.encode(query, text) for query, texts in asked for text in texts]
    order, logits = np.argsort([len(pair) for pair in pairs]), np.empty(len(pairs), np.float32)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    for first in range(0, len(pairs), batch):
        places = order[first : first + batch]
        for place in places:
            pairs[place].pad(len(pairs[places[-1]]))
        feed = {name: np.int64([getattr(pairs[place], x) for place in places]) for name, x in fields.items()}
        logits[places] = session.run(None, feed)[0][:, 0]
    return logits


def onnx_contenders(options, asked, scratch):
    """For float32 and for int8, each setting's name and its function."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import tokenizers
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)
    tokenizer = tokenizers.Tokenizer.from_file(str(options.onnx.with_name("tokenizer.json")))
    tokenizer.enable_truncation(512)
    tokenizer.no_padding()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads

    def by_batch(label, path):
        run = functools.partial(onnx_scores, onnxruntime.InferenceSession(path, settings), tokenizer, asked)
        return [(f"{label}, batch {batch}", functools.partial(run, batch)) for batch in ONNX_BATCHES]

    int8 = []
    for label, narrow in (("int8", False), ("int8 per channel, reduced range", True)):
        path = scratch / f"{narrow}.onnx"
        quantize_dynamic(
            options.onnx, path, weight_type=QuantType.QInt8, per_channel=narrow, reduce_range=narrow
        )
        int8 += by_batch(label, path)
    return by_batch("float32", options.onnx), int8


def speed(options):
    asked = searches(options.xquad, 4, 16)
    memory = peak_memory(options.threads)  # first, for the peak never falls

    def rate(run):
        time.sleep(0.1)  # the last contender's threads stop spinning
        start = time.perf_counter()
        return len(run()) / (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as scratch:
        kinds = onnx_contenders(options, asked, Path(scratch))
    contenders = dict(best(settings, lambda setting: rate(setting[1])) for settings in kinds)
    contenders = {f"ONNX Runtime, {label}": run for label, run in contenders.items()}
    for type_name in TYPES:
        reranker = stoker.Reranker(f"{RERANKER}:{type_name}", options.threads)
        contenders[f"Stoker, {type_name}"] = functools.partial(scores, reranker, asked)
    logits = [run() for run in contenders.values()]
    rates = alternate(options.rounds, *(functools.partial(rate, run) for run in contenders.values()))
    header("Reranking", "Pairs/s", "Against float32", "Against int8", "Largest logit error")
    for label, own, results in zip(contenders, rates, logits, strict=True):
        ratios = (spread(np.divide(own, peer), "x") for peer in rates[:2])
        row(label, f"{statistics.median(own):.1f}", *ratios, f"{np.abs(results - logits[0]).max():.3f}")
    header("Texts embedded", "Peak memory", "Texts/s")
    for cells in memory:
        row(*cells)


def peak_memory(threads, marks=(1_000, 10_000, 100_000)):
    embedder, start, rows = stoker.Embedder(threads=threads), time.perf_counter(), []
    for count, _ in enumerate(embedder.stream(str(number) for number in range(marks[-1])), 1):
        if count in marks:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
                1 if sys.platform == "darwin" else 1024
            )
            rows.append(
                (f"{count:,}", f"{peak / 1e6:.1f} MB", f"{count / (time.perf_counter() - start):,.0f}")
            )
    return rows


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    for part in (accuracy, speed):
        own = parts.add_parser(part.__name__)
        own.set_defaults(part=part)
        own.add_argument("xquad", type=Path)
        own.add_argument("-t", "--threads", type=int, default=2)
        if part is accuracy:
            own.add_argument("models", nargs="*", default=[RERANKER, *EMBEDDERS])
        else:
            own.add_argument("onnx", type=Path)
            own.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    options.part(options)


if __name__ == "__main__":
    main()
