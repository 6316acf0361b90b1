"""Writes tests/golden/evaluation.json: perplexity, KL divergence and choices, by transformers and torch."""

import json
import math
import sys
import tempfile
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import engine_cases
from support import evaluation_cases as cases

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def mean(samples):
    samples = samples.double()
    return {"value": samples.mean().item(), "error": samples.std().item() / math.sqrt(len(samples))}


@torch.no_grad()
def judge(source):
    """A model's results, and its logits for the text."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    bos, tokens = tokenizer.encode(""), torch.tensor(tokenizer.encode(engine_cases.PASSAGE))
    rows = []
    for inputs in tokens[:-1].split(cases.WINDOW):
        rows.append(
            model(torch.cat([torch.tensor(bos), inputs[1:]])[None] if bos else inputs[None]).logits[0]
        )
    logits = torch.cat(rows).double()
    loss = mean(torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none"))
    chosen = []
    for question, choices, _, cue in cases.QUESTIONS:
        letters = "ABCDEFGHIJ"[: len(choices)]
        prompt = question + "".join(f"\n{a}. {b}" for a, b in zip(letters, choices, strict=True)) + f"\n{cue}"
        losses = []
        for letter in letters:
            whole = torch.tensor([tokenizer.encode(f"{prompt} {letter}")])
            losses.append(model(whole, labels=whole).loss.item() * (whole.shape[1] - 1))
        chosen.append(losses.index(min(losses)))
    perplexity = math.exp(loss["value"])
    return {
        "tokens_scored": len(logits),
        "perplexity": {"value": perplexity, "error": perplexity * loss["error"]},
        "bits_a_byte": loss["value"] * len(logits) / math.log(2) / len(tokenizer.decode(tokens[1:]).encode()),
        "chosen": chosen,
    }, logits


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        judged = []
        for index, settings in enumerate(engine_cases.TINY_CONFIGS.values()):
            engine_cases.write_tiny_checkpoint(Path(scratch) / str(index), settings)
            judged.append(judge(Path(scratch) / str(index)))
    (base, base_logits), (other, logits) = judged
    distributions = (torch.distributions.Categorical(logits=each) for each in (base_logits, logits))
    other["kl_divergence"] = mean(torch.distributions.kl_divergence(*distributions))
    other["top_token_agreement"] = mean(base_logits.argmax(-1) == logits.argmax(-1))
    golden = {"transformers": transformers.__version__, "tiny": [base, other], "smollm": judge(SMOLLM)[0]}
    cases.GOLDEN.write_text(json.dumps(golden, indent=1) + "\n")
