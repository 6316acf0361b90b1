"""Everyday chat with a draft model, over plain generation.

    python benchmarks/drafts.py MODEL.gguf DRAFT.gguf [--temperature 0.7] [--rounds 3]

Each of twenty prompts is answered both ways in turn, and the replies must be equal. Run it with nothing else
running.
"""

import argparse
import functools
import statistics
import sys

from measuring import alternate, row, spread

import stoker

PROMPTS = [
    "Why do leaves change colour in autumn?",
    "Write a polite mail that asks my landlord to repair the heating.",
    "What can I cook tonight with eggs, rice and spinach?",
    "Explain compound interest to a child of twelve.",
    "Write a Python function that tells whether a word is a palindrome.",
    "Plan a weekend in Lisbon for someone who dislikes museums.",
    "I cannot sleep before exams. What might help?",
    "What is the difference between a virus and a bacterium?",
    "Write a short poem about a late train.",
    "How do I undo my last commit in git?",
    "Give me five names for a bakery, with a reason for each.",
    "A shirt costs 40 euros after a discount of 20%. What did it cost before?",
    "Tell me what caused the First World War.",
    "Should I learn Spanish or French first?",
    "Write an SQL query that finds the three best customers of last year.",
    "How do I get a red wine stain out of a carpet?",
    "Begin a story about a robot that keeps bees.",
    "What should I ask at the end of a job interview?",
    "How does a heat pump work?",
    "Suggest a training plan for a first run of five kilometres.",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("draft")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument(
        "--rounds", type=int, default=1, help="alternated pairs a prompt, of which the median counts"
    )
    options = parser.parse_args()
    model, ratios = stoker.load(options.model, draft=options.draft, progress=False), []
    row("Prompt", "Ratio", "Accepted of drafted")
    for seed, text in enumerate(PROMPTS):
        prompt = model.chat_prompt([{"role": "user", "content": text}])

        def answer(speculate, prompt=prompt, seed=seed):
            settings = {"temperature": options.temperature, "seed": seed, "speculate": speculate}
            reply = model.generate(prompt, options.tokens, **settings)
            return reply.text, reply.timings

        on, off = alternate(options.rounds, *(functools.partial(answer, each) for each in (True, False)))
        if len({reply for reply, _ in on + off}) > 1:
            sys.exit("Speculation changed a reply.")
        pairs = zip(on, off, strict=True)
        ratios.append(
            statistics.median(b.generation_seconds / a.generation_seconds for (_, a), (_, b) in pairs)
        )
        row(text, f"{ratios[-1]:.2f}x", f"{on[0][1].accepted_tokens} of {on[0][1].drafted_tokens}")
    row("All", spread(ratios, "x"), "")


if __name__ == "__main__":
    main()
