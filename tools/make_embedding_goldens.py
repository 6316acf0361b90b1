"""Make tests/golden/embedding: transformers' vectors and scores, computed as the model cards say.

Run it with a Python that has torch, transformers and Stoker:

    python tools/make_embedding_goldens.py path/to/llama.cpp
"""

import argparse
import json
import logging
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from make_family_goldens import converted_by_llama_cpp

JUDGE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
    'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
ANSWER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
WEB_SEARCH = "Given a web search query, retrieve relevant passages that answer the query"


def opened(kind, source):
    model, loading = kind.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
    assert not loading["missing_keys"], loading
    return transformers.AutoTokenizer.from_pretrained(source), model.eval()


def vectors(source, texts, limit, pool, **options):
    tokenizer, model = opened(transformers.AutoModel, source)
    inputs = (
        tokenizer(text, truncation=True, max_length=limit, return_tensors="pt", **options) for text in texts
    )
    pooled = torch.stack([pool(model(**one).last_hidden_state[0]) for one in inputs])
    return torch.nn.functional.normalize(pooled).numpy()


def default_models():
    def embedded(texts, limit=256):
        return vectors(cases.EMBEDDER, texts, limit, lambda states: states.mean(0))

    tokenizer, model = opened(transformers.AutoModelForSequenceClassification, cases.RERANKER)
    pairs = [(cases.QUERY, document) for document in cases.DOCUMENTS] + [(cases.words(600), cases.words(400))]
    # In lists, for a lone empty second text would be read as no second text.
    inputs = [tokenizer([first], [second], truncation=True, return_tensors="pt") for first, second in pairs]
    assert [len(tokenizer(text).input_ids) for text in cases.LONG_TEXTS] == [200, 300, 700]
    return {
        "texts": embedded(cases.TEXTS),
        "long_texts": embedded(cases.LONG_TEXTS),
        "limit_300": embedded(cases.LONG_TEXTS[2:], 300),
        "scores": np.array([model(**one).logits.item() for one in inputs], np.float32),
    }


def qwen3_embedding(folder):
    cases.write_qwen3(folder, embedding=True)
    texts = [*cases.TEXTS, *cases.LONG_TEXTS[:1], cases.QUOTING]
    return {
        name: vectors(
            folder,
            [prompt + text for text in texts],
            cases.QWEN_LIMIT,
            lambda states: states[-1],
            split_special_tokens=True,
        )
        for name, prompt in (("documents", ""), ("queries", cases.QUERY_PROMPT))
    }


def qwen3_scores(folder, instruction):
    tokenizer, model = opened(transformers.AutoModelForCausalLM, folder)
    before, after = (tokenizer.encode(text, add_special_tokens=False) for text in (JUDGE, ANSWER))
    yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
    scores = []
    for document in [*cases.DOCUMENTS, cases.QUOTING]:
        middle = tokenizer.encode(
            f"<Instruct>: {instruction}\n<Query>: {cases.QUERY}\n<Document>: {document}",
            truncation=True,
            max_length=cases.QWEN_LIMIT - len(before) - len(after),
            split_special_tokens=True,
        )
        logits = model(torch.tensor([before + middle + after])).logits[0, -1]
        scores.append(logits[yes] - logits[no])
    return torch.stack(scores).numpy()


def qwen3_reranker(folder, llama_cpp, *, tied):
    import gguf

    cases.write_qwen3(folder, embedding=False, tied=tied)
    config = json.loads((folder / "config.json").read_text())
    theirs = converted_by_llama_cpp(llama_cpp, folder, config, "F32")
    fields = gguf.GGUFReader(theirs).fields
    keys = {key: fields[key].contents() for key in fields if any(x in key for x in ("pooling", "classifier"))}
    form = {"keys": keys, "tensors": tiny.digests(theirs)}
    return {
        "scores": qwen3_scores(folder, WEB_SEARCH),
        "instructed": qwen3_scores(folder, cases.INSTRUCTION),
        "llama_cpp": np.frombuffer(json.dumps(form).encode(), np.uint8),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    llama_cpp = parser.parse_args().llama_cpp
    sys.path[:0] = map(str, (llama_cpp, llama_cpp / "gguf-py", Path(__file__).parents[1] / "tests"))
    from families import tiny
    from support import embedding_cases as cases

    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    np.savez_compressed(cases.GOLDEN / "defaults.npz", **default_models())
    attend = torch.nn.functional.scaled_dot_product_attention

    def with_f16_memory(queries, keys, values, **options):
        """The decoder keeps these as F16. Without that rounding, the tolerance could hide a fault."""
        return attend(queries, keys.half().float(), values.half().float(), **options)

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("torch.nn.functional.scaled_dot_product_attention", with_f16_memory),
    ):
        np.savez_compressed(
            cases.GOLDEN / "qwen3-embedding.npz", **qwen3_embedding(Path(scratch, "embedding"))
        )
        for name, tied in (("qwen3-reranker-tied", True), ("qwen3-reranker-untied", False)):
            arrays = qwen3_reranker(Path(scratch, name), llama_cpp, tied=tied)
            np.savez_compressed(cases.GOLDEN / f"{name}.npz", **arrays)
