"""One stream over HTTP, read by the `openai` package, beside the same reply from the library.

    python benchmarks/http_stream.py MODEL

Each is timed from the request to its last piece, with no prefix cache. The client shares the server's cores.
"""

import argparse
import statistics
import time
from functools import partial

import openai
from encoders import header
from measuring import STOKER, alternate, row, spread
from rerank_service import started

import stoker
from stoker.system.cores import default_threads

MESSAGES = [{"role": "user", "content": "Tell a long story about a lighthouse."}]


def from_library(model, tokens, logprobs):
    return model.respond(MESSAGES, tokens, min_tokens=tokens, seed=1, cache=False, logprobs=logprobs)


def over_http(client, tokens, logprobs):
    chunks = client.chat.completions.create(
        model="default",
        messages=MESSAGES,
        max_tokens=tokens,
        seed=1,
        stream=True,
        logprobs=logprobs is not None,
        top_logprobs=logprobs,
        extra_body={"min_tokens": tokens, "cache_prompt": False},
    )
    return (chunk.choices[0].delta.content or "" for chunk in chunks)


def timed(ask, tokens, logprobs):
    """Tokens a second, and the text."""
    time.sleep(0.1)  # the last contender's threads stop spinning
    start = time.perf_counter()
    text = "".join(ask(tokens, logprobs))
    return tokens / (time.perf_counter() - start), text


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("-t", "--threads", type=int, default=default_threads())
    parser.add_argument("-n", "--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    model = stoker.load(options.model, options.threads, 2048, progress=False)
    with started(
        [*STOKER, "serve", "-m", options.model, "-t", options.threads, "-c", 2048, "--port"]
    ) as port:
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        ways = partial(from_library, model), partial(over_http, client)
        header("Stream", "Library, tokens/s", "HTTP, tokens/s", "Kept")
        for name, logprobs in (("Text", None), ("With 5 alternatives a token", 5)):
            alternate(1, *(partial(timed, way, 8, logprobs) for way in ways))
            runs = alternate(options.rounds, *(partial(timed, way, options.tokens, logprobs) for way in ways))
            if len({text for own in runs for _, text in own}) != 1:
                raise SystemExit("The replies differ.")
            ours, served = ([rate for rate, _ in own] for own in runs)
            kept = [100 * b / a for a, b in zip(ours, served, strict=True)]
            row(name, *(f"{statistics.median(rates):.1f}" for rates in (ours, served)), spread(kept, "%"))


if __name__ == "__main__":
    main()
