"""Compares small chat models: XQuAD's questions in English and Chinese, and calls of tools.

    python benchmarks/chat_models.py XQUAD_FOLDER ibm-granite/granite-4.0-350m [MODEL...]

A question comes after its paragraph, and counts if the first 32 tokens of the reply hold XQuAD's answer.
A request for a tool counts if the model, left to choose, makes just the right call. Those are model-written.
"""

import argparse
import json
import random
import re
import string
import warnings
from pathlib import Path

import stoker

QUESTIONS_A_PARAGRAPH = 3
PROMPTS = {"en": "{}\n\nAnswer briefly from the text above: {}", "zh": "{}\n\n请根据上文简短回答：{}"}
TOOLS = {
    "get_weather": ("Gives the weather in a city.", {"city": "string"}),
    "multiply": ("Multiplies two numbers.", {"a": "integer", "b": "integer"}),
    "set_timer": ("Starts a timer.", {"minutes": "integer"}),
    "track_order": ("Says where an order is.", {"order_id": "string"}),
}
# Each request, its tool, and the arguments that are right. None of the tools serves the last two.
REQUESTS = [
    ("Is it raining in Oslo?", "get_weather", [{"city": "Oslo"}]),
    ("Do I need a coat in Lisbon today?", "get_weather", [{"city": "Lisbon"}]),
    ("What is 317 times 42?", "multiply", [{"a": 317, "b": 42}]),
    ("Wake me in 25 minutes.", "set_timer", [{"minutes": 25}]),
    ("Where is my order A7731?", "track_order", [{"order_id": "A7731"}]),
    ("北京今天天气怎么样？", "get_weather", [{"city": "北京"}, {"city": "Beijing"}]),
    ("上海现在下雨吗？", "get_weather", [{"city": "上海"}, {"city": "Shanghai"}]),
    ("58 乘以 613 等于多少？", "multiply", [{"a": 58, "b": 613}]),
    ("帮我定一个 10 分钟的计时器。", "set_timer", [{"minutes": 10}]),
    ("我的订单 B2048 到哪里了？", "track_order", [{"order_id": "B2048"}]),
    ("Hello! How are you?", None, []),
    ("你好，你是谁？", None, []),
]


def normalized(text):
    """As SQuAD compares answers: without case, punctuation and articles. A Chinese character is a word."""
    text = text.lower().translate(str.maketrans("", "", string.punctuation))
    words = re.sub(r"([\u3000-\u9fff\uff00-\uffef])", r" \1 ", text).split()
    return f" {' '.join(word for word in words if word not in ('a', 'an', 'the'))} "


def answered(model, folder, language, count):
    """For each question, whether its answer is right. Both languages have the same paragraphs."""
    articles = json.loads((folder / f"xquad.{language}.json").read_bytes())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    for paragraph in random.Random(0).sample(paragraphs, count):
        for question in paragraph["qas"][:QUESTIONS_A_PARAGRAPH]:
            prompt = PROMPTS[language].format(paragraph["context"], question["question"])
            reply = model.respond([{"role": "user", "content": prompt}], max_tokens=32, temperature=0)
            yield any(normalized(gold["text"]) in normalized(reply.text) for gold in question["answers"])


def described(name, description, types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def called(model):
    tools = [described(name, *tool) for name, tool in TOOLS.items()]
    for request, name, right in REQUESTS:
        reply = model.respond(
            [{"role": "user", "content": request}], tools=tools, max_tokens=48, temperature=0
        )
        calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
        yield calls in ([[(name, arguments)] for arguments in right] if name else [[]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("xquad", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--paragraphs", type=int, default=15)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", stoker.StokerWarning)
    print("| Model | English | Chinese | Tools |\n| --- | --- | --- | --- |")
    for name in options.models:
        model = stoker.load(name, options.threads, progress=False)
        results = [list(answered(model, options.xquad, code, options.paragraphs)) for code in PROMPTS]
        scores = [f"{sum(each)} of {len(each)}" for each in (*results, list(called(model)))]
        print(f"| {name} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
