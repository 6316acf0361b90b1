"""The prefix cache and speculation against Stoker without them.

    python benchmarks/reuse.py MODEL.gguf XQUAD_FOLDER [--only follow-up lookup]

Run it on Linux, with nothing else running.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measuring import alternate, row, run, spread

import stoker

FOLLOW_UP = "Who is named first?"
RESUME = """
import sys, time, stoker
model = stoker.load(sys.argv[1], progress=False)
started = time.perf_counter()
chat = model.chat()
chat.load(sys.argv[2])
chat.send(sys.argv[3], max_tokens=1).text
print(time.perf_counter() - started)
"""
CODE = """\
def summarize(orders):
    total = 0
    late = []
    for order in orders:
        if order.status == "cancelled":
            continue
        total += order.price * order.quantity
        if order.shipped > order.promised:
            late.append(order.number)
    return {"total": total, "late": late, "count": len(orders)}
"""


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(test, ours, theirs, unit, note=""):
    ratios = [a / b if unit == "tokens/s" else b / a for a, b in zip(ours, theirs, strict=True)]
    row(
        test, *(f"{statistics.median(side):.3g} {unit}" for side in (ours, theirs)), spread(ratios, "x"), note
    )


def follow_up(options, model, paragraphs):
    """The time to a follow-up's first token. In a new process that includes reading the saved file."""
    document = model.tokenizer.decode(model.tokenizer.encode("\n\n".join(paragraphs[:40]))[:2000])
    chat = model.chat(temperature=0)
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "saved"
        str(chat.send(f"{document}\n\nWhat is this about?", max_tokens=16))
        chat.save(saved)
        messages = [*chat.messages, {"role": "user", "content": FOLLOW_UP}]

        def warm():
            model.internals.runner.batcher.cache.shrink(0)  # or the follow-up itself would be found there
            chat.load(saved)
            return seconds(lambda: chat.send(FOLLOW_UP, max_tokens=1).text)

        cached, resumed, cold = alternate(
            options.rounds,
            warm,
            lambda: float(run([sys.executable, "-c", RESUME, options.model, saved, FOLLOW_UP])[0]),
            lambda: seconds(lambda: model.respond(messages, 1, cache=False).text),
        )
    report("Follow-up after 2,000 tokens", cached, cold, "s")
    report("The same, from a saved file in a new process", resumed, cold, "s")


def lookup(options, model, paragraphs):
    tasks = {
        "copying": f"Repeat this text exactly.\n\n{paragraphs[0]}",
        "editing": f"Rename `total` to `revenue`. Give the whole function.\n\n```python\n{CODE}```",
        "free prose": "Write a short story about a lighthouse keeper.",
    }
    for name, task in tasks.items():
        prompt, replies = model.chat_prompt([{"role": "user", "content": task}]), []

        def speed(speculate, prompt=prompt, replies=replies):
            replies.append(reply := model.generate(prompt, 96, temperature=0, speculate=speculate))
            timings = reply.timings
            return (timings.generation_steps + timings.accepted_tokens) / timings.generation_seconds

        on, off = alternate(options.rounds, lambda: speed(True), lambda: speed(False))
        if len({reply.text for reply in replies}) > 1:
            sys.exit("Speculation changed a reply.")
        first = replies[0].timings
        report(
            f"Speculation, {name}",
            on,
            off,
            "tokens/s",
            f"{first.accepted_tokens} of {first.drafted_tokens} drafts",
        )


TESTS = {"follow-up": follow_up, "lookup": lookup}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("xquad", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=TESTS, default=list(TESTS))
    options = parser.parse_args()
    articles = json.loads((options.xquad / "xquad.en.json").read_bytes())["data"]
    paragraphs = [part["context"] for article in articles for part in article["paragraphs"]]
    model = stoker.load(options.model, progress=False)
    row("Test", "Stoker", "Compared with", "Median of the rounds (range)", "Notes")
    row(*["---"] * 5)
    for name in options.only:
        TESTS[name](options, model, paragraphs)


if __name__ == "__main__":
    main()
