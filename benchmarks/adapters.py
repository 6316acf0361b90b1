"""What a LoRA adapter costs in speed, beside llama.cpp, and how far its logits are from the merged model's.

    python benchmarks/adapters.py speed MODEL.gguf... [--rank 16]
    python benchmarks/adapters.py accuracy HUB_NAME XQUAD_FOLDER

Both make a random adapter for every linear layer. Both need llama-cpp-python, since `llama-bench` takes no
adapter, and the second needs torch, transformers and peft. Run the first with nothing else running.
"""

import argparse
import functools
import random
import statistics
import tempfile
import time
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from measuring import alternate, row, spread

import stoker
from stoker.measure.bench import measure
from stoker.system.cores import default_threads

STREAMS = 8


def write_adapter(model, path, rank, seed):
    """In llama.cpp's format, as F16. It is weak, so that the model's numbers keep their sizes."""
    spec, rng = model.internals.engine.decoder.spec, np.random.default_rng(seed)
    writer = gguf.GGUFWriter(path, model.metadata["general.architecture"])
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    shapes = {x.tensor: x.shape for x in spec.linears if x.name.startswith("blk.") and not x.experts}
    for name, (rows, columns) in shapes.items():
        for suffix, shape in (("lora_a", (rank, columns)), ("lora_b", (rows, rank))):
            writer.add_tensor(f"{name}.{suffix}", rng.normal(0, 0.01, shape).astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def our_speeds(models, options):
    """The streams take `models` in turn."""
    speeds = {each.test: each.median for each in measure(models[0], options.prompt, options.generate, 1)}
    count = options.generate + 1
    replies = [
        models[place % len(models)].generate(
            [9 + place], count, min_tokens=count, speculate=False, cache=False
        )
        for place in range(STREAMS)
    ]
    seconds = max(reply.timings.generation_seconds for reply in replies)
    return speeds | {"streams": STREAMS * options.generate / seconds}


def their_speeds(model, options):
    tokens = random.Random(0).choices(range(model.n_vocab()), k=options.prompt)
    speeds = {}
    for test, steps in (
        ("prompt", [tokens]),
        ("generation", [[token] for token in tokens[: options.generate]]),
    ):
        model.reset()
        started = time.perf_counter()
        for step in steps:
            model.eval(step)
        speeds[test] = sum(map(len, steps)) / (time.perf_counter() - started)
    return speeds


def speed(options, folder):
    row("Model", "Test", "Base", "Adapted", "Cost", "llama.cpp", "Adapted", "Adapted, against llama.cpp")
    row(*["---"] * 8)
    for path in options.models:
        base, threads = stoker.load(path, options.threads, progress=False), options.threads
        files = [write_adapter(base, folder / f"{seed}.gguf", options.rank, seed) for seed in range(2)]
        peer = functools.partial(
            llama_cpp.Llama,
            str(base.path),
            n_ctx=options.prompt + options.generate,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,
            use_mmap=False,
            verbose=False,
        )
        contenders = [
            *(functools.partial(our_speeds, x, options) for x in ([base], list(map(base.with_lora, files)))),
            *(functools.partial(their_speeds, peer(lora_path=x), options) for x in (None, str(files[0]))),
        ]
        results = [side[1:] for side in alternate(1 + options.rounds, *contenders)]  # the first warms up
        for test in ("prompt", "generation", "streams"):
            plain, adapted, *theirs = (
                [result[test] for result in side] for side in results if test in side[0]
            )
            cost = spread([100 * (1 - a / b) for a, b in zip(adapted, plain, strict=True)], "%")
            ratio = theirs and spread([a / b for a, b in zip(adapted, theirs[1], strict=True)], "x")
            medians = [f"{statistics.median(side):.1f}" for side in (plain, adapted, *theirs)]
            name = f"{STREAMS} streams, 2 adapters" if test == "streams" else test
            row(Path(path).name, name, *medians[:2], cost, *(medians[2:] or ["", ""]), ratio or "")


def accuracy(options, folder):
    import peft
    import torch
    from accuracy import mean_divergence, oracles, passages

    torch.manual_seed(0)
    base = stoker.load(f"{options.name}:F16", options.threads, progress=False)
    texts = list(passages(base.tokenizer, options.xquad, options.passages, options.tokens))
    config = peft.LoraConfig(r=options.rank, lora_alpha=2 * options.rank, target_modules="all-linear")
    model = peft.get_peft_model(oracles.transformers_model(options.name), config)
    for name, weights in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weights, std=options.deviation)
    model.save_pretrained(folder)
    merged = model.merge_and_unload()
    expected = [oracles.transformers_logits(merged, tokens) for tokens in texts]
    row("Stoker", "Mean KL from the merged model")
    row("---", "---")
    quantized = stoker.load(f"{options.name}:Q8_0", options.threads, lora=folder, progress=False)
    for name, ours in {"F16, no adapter": base, "F16": base.with_lora(folder), "Q8_0": quantized}.items():
        divergences = [
            mean_divergence(x, ours.logits(tokens)) for x, tokens in zip(expected, texts, strict=True)
        ]
        row(name, f"{statistics.mean(divergences):.2g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command in (speed, accuracy):
        own = commands.add_parser(command.__name__)
        own.set_defaults(command=command)
        own.add_argument("--rank", type=int, default=16)
        own.add_argument("--threads", type=int, default=default_threads())
        if command is speed:
            own.add_argument("models", nargs="+")
            own.add_argument("--rounds", type=int, default=5)
            own.add_argument("--prompt", type=int, default=512, help="tokens to read")
            own.add_argument("--generate", type=int, default=32, help="tokens to generate")
        else:
            own.add_argument("name")
            own.add_argument("xquad", type=Path)
            own.add_argument("--passages", type=int, default=4)
            own.add_argument("--tokens", type=int, default=128, help="of each passage")
            own.add_argument(
                "--deviation", type=float, default=0.1, help="of the weights that PEFT starts at 0"
            )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.command(options, Path(folder))


if __name__ == "__main__":
    main()
