"""The images and tiny models of `tools/make_vision_goldens.py`."""

import json

from support.paths import TESTS

GOLDEN = TESTS / "golden" / "vision"
TINY = ["idefics3", "gemma3", "gemma4", "gemma4-large", "qwen3vl", "qwen35"]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct:F16"


def expected_of(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


def part(word):
    if (image := GOLDEN / f"{word}.png").name in {path.name for path in GOLDEN.glob("*.png")}:
        return {"type": "image_url", "image_url": {"url": image}}
    return {"type": "text", "text": word}


def messages_of(turns):
    return [{"role": role, "content": list(map(part, words))} for role, words in turns]


def asking(*words):
    return messages_of([("user", words)])


def bits(reply):
    return [(each.token, each.logprob) for each in reply.logprobs]
