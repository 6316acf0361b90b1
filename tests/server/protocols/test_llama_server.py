import httpx2
import pytest
from support.openai_cases import events
from support.servers import serving

import stoker
from stoker.sources.defaults import DEFAULT_MODEL

GAP = {"input_prefix": "def add(a, b):\n    return ", "input_suffix": "\n\nprint(add(1, 2))\n"}


def post(server, path, **body):
    return httpx2.post(server.url + path, json=body, timeout=240, trust_env=False)


@pytest.fixture(scope="module")
def coder():
    """Started as a tutorial of llama-server would."""
    flags = "-c 0 -np 4 -ngl 0 -fa on --jinja --metrics --temp 0 -n 24 --cache-reuse 256".split()  # noqa: SIM905
    with serving("-hf", DEFAULT_MODEL, *flags) as running:
        yield running


def test_the_flags_of_a_tutorial_work_and_one_that_means_nothing_says_so(coder):
    properties = coder.http.get("/props").json()
    settings = properties["default_generation_settings"]
    assert (settings["n_ctx"], settings["params"]["temperature"], settings["params"]["n_predict"]) == (
        32768,
        0,
        24,
    )
    assert post(coder, "/completion", prompt="1, 2, 3,").json()["tokens_predicted"] == 24
    assert [line.split()[0] for line in coder.lines if "has no effect" in line] == ["--cache-reuse"]


def test_every_route_fills_a_gap_alike(coder):
    infilled = post(coder, "/infill", **GAP).json()
    assert infilled[
        "prompt"
    ] == "<|fim_prefix|>{input_prefix}<|fim_suffix|>{input_suffix}<|fim_middle|>".format(**GAP)
    assert infilled["content"].startswith("a + b")
    body = {"prompt": GAP["input_prefix"], "suffix": GAP["input_suffix"]}
    assert (
        post(coder, "/v1/completions", **body, max_tokens=24).json()["choices"][0]["text"]
        == infilled["content"]
    )
    assert post(coder, "/api/generate", **body, stream=False).json()["response"] == infilled["content"]


def test_an_editor_warms_the_cache_with_its_other_files(coder):
    """As llama.vim asks."""
    files = [{"filename": "a.py", "text": "x = '<|fim_middle|>'\n" * 40, "time": 1}]
    asked = {**GAP, "input_extra": files, "samplers": ["top_k", "top_p", "infill"], "t_max_prompt_ms": 500}
    assert post(coder, "/infill", **asked, n_predict=0, response_fields=["content"]).json() == {"content": ""}
    answer = post(coder, "/infill", **asked, response_fields=["content", "timings/prompt_n", "absent"]).json()
    assert answer.keys() == {"content", "timings/prompt_n"}
    assert answer["timings/prompt_n"] < 20


def test_what_does_not_fit_goes_from_the_far_ends():
    model = stoker.load(DEFAULT_MODEL, progress=False)
    with pytest.warns(stoker.StokerWarning, match="left out"):
        tokens = model.internals.infill.prompt(
            "far " * 99 + "near", "next" + " far" * 99, [("a", "b")], 32, 9
        )
    expected = f"<|fim_prefix|>{' far' * 14} near<|fim_suffix|>next{' far' * 4}<|fim_middle|>"
    assert model.tokenizer.decode(tokens, special=True) == expected


@pytest.mark.parametrize(
    ("fields", "content", "kind", "word"),
    [
        ({}, "a\n  b\nc", "eos", ""),
        ({"stop": ["b"]}, "a\n  ", "word", "b"),
        ({"n_predict": 1}, "a", "limit", ""),
        ({"n_indent": 2}, "a\n  b\n", "limit", ""),
        ({"t_max_predict_ms": 1e-6}, "a\n", "limit", ""),
    ],
)
def test_why_a_completion_ended(scripted, fields, content, kind, word):
    scripted.says("a\n  b\nc")
    whole = post(scripted, "/completion", prompt="x", **fields).json()
    pieces = events(post(scripted, "/completion", prompt="x", stream=True, **fields))
    assert whole["content"] == "".join(piece["content"] for piece in pieces) == content
    for last in (whole, pieces[-1]):
        assert (last["stop"], last["stop_type"], last["stopping_word"]) == (True, kind, word)


def test_prompts_of_every_shape_with_tokens_and_probabilities(scripted):
    scripted.says("ok")
    x, answer = scripted.model.tokenizer.encode("x")[0], scripted.model.tokenizer.encode("ok")
    results = post(scripted, "/completion", prompt=["a", [x, "b"]], n_probs=2, return_tokens=True).json()
    assert [(each["prompt"], each["tokens"]) for each in results] == [("a", answer), ("xb", answer)]
    assert [(each["id"], len(each["top_logprobs"])) for each in results[0]["completion_probabilities"]] == [
        (token, 2) for token in answer
    ]


def test_errors_have_llama_servers_shape(scripted):
    error = post(scripted, "/infill", **GAP).json()["error"]
    assert (error["code"], error["type"]) == (400, "invalid_request_error")
    assert "not trained to fill in the middle" in error["message"]
    assert (
        post(scripted, "/completion", prompt="x" * 5000).json()["error"]["type"]
        == "exceed_context_size_error"
    )
