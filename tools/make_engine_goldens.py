"""Writes tests/golden/engine from transformers and llama.cpp.

Run it where Stoker, torch, transformers and llama-cpp-python are installed.
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import gguf
import numpy as np
import oracles
import torch
import transformers
from support import engine_cases as cases
from support.rewriting import rewrite

from stoker.measure.synthetic import write_model
from stoker.sources.resolving import resolve

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOP_TOKENS = 64


def smollm():
    # This class follows the model's tokenizer.json; AutoTokenizer leaves out its rule for digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(SMOLLM)
    model = oracles.transformers_model(SMOLLM)
    tokens = tokenizer.encode(cases.PASSAGE)
    logprobs = cases.log_softmax(oracles.transformers_logits(model, tokens))
    ids = np.argsort(-logprobs)[:, :TOP_TOKENS].astype(np.uint16)
    top = np.take_along_axis(logprobs, ids, -1).astype(np.float32)
    peer = oracles.llama_cpp_logits(oracles.llama_cpp_model(resolve(SMOLLM)), tokens)
    prompt = tokenizer.apply_chat_template(cases.QUESTION, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=40, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    np.savez_compressed(
        cases.GOLDEN / "smollm.npz",
        tokens=tokens,
        top_ids=ids,
        top_logprobs=top,
        llama_cpp_q8_divergence=cases.mean_divergence_over_top(ids, top, peer),
        answer_tokens=answer.numpy(),
        answer_text=tokenizer.decode(answer),
    )


def tiny_checkpoints(folder):
    logits = []
    for index, settings in enumerate(cases.TINY_CONFIGS.values()):
        cases.write_tiny_checkpoint(folder / str(index), settings)
        model = oracles.transformers_model(folder / str(index))
        logits.append(oracles.transformers_logits(model, cases.TINY_TOKENS)[cases.TINY_ROWS])
    np.save(cases.GOLDEN / "tiny.npy", np.stack(logits))


def every_format(folder):
    """The reference is llama.cpp on the same weights widened to F32, where it quantizes nothing."""
    write_model(folder / "mixed.gguf")
    widened = {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in gguf.GGUFReader(folder / "mixed.gguf").tensors
    }
    rewrite(folder / "mixed.gguf", folder / "wide.gguf", tensors=widened)
    exact, peer = (
        oracles.llama_cpp_logits(oracles.llama_cpp_model(folder / name), cases.TINY_TOKENS)
        for name in ("wide.gguf", "mixed.gguf")
    )
    exact = exact.astype(np.float16)
    divergence = cases.mean_divergence(exact, peer)
    np.savez_compressed(cases.GOLDEN / "formats.npz", logits=exact, llama_cpp_divergence=divergence)


def sampler():
    probabilities = []
    for settings in cases.SAMPLER_SETTINGS:
        processors = transformers.LogitsProcessorList(
            [
                transformers.RepetitionPenaltyLogitsProcessor(settings.get("repetition_penalty", 1.0)),
                transformers.TemperatureLogitsWarper(settings["temperature"]),
                transformers.TopKLogitsWarper(settings["top_k"] or len(cases.SAMPLER_LOGITS)),
                transformers.TopPLogitsWarper(settings["top_p"]),
                transformers.MinPLogitsWarper(settings["min_p"]),
            ]
        )
        scores = processors(torch.tensor([cases.SAMPLER_HISTORY]), torch.tensor(cases.SAMPLER_LOGITS)[None])
        probabilities.append(scores.softmax(-1)[0].numpy())
    np.save(cases.GOLDEN / "sampler.npy", np.stack(probabilities))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        smollm()
        tiny_checkpoints(Path(scratch))
        every_format(Path(scratch))
        sampler()
    versions = {"transformers": transformers.__version__, "llama-cpp-python": oracles.llama_cpp.__version__}
    (cases.GOLDEN / "versions.json").write_text(json.dumps(versions) + "\n")
