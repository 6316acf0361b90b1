"""Perplexity, KL divergence and choices against transformers, and the command around them."""

import json
import shutil
import weakref
from dataclasses import asdict
from xml.etree import ElementTree

import numpy as np
import pytest
from support import engine_cases
from support import evaluation_cases as cases
from support.processes import stoker as run

import stoker
from stoker.cli.output import charts
from stoker.errors import ContextError, InputError, StokerError, StokerWarning
from stoker.files.metadata import Metadata
from stoker.measure.evaluation import comparison, quiz, spool
from stoker.measure.evaluation.comparison import Settings, compare
from stoker.measure.evaluation.questions import Question
from stoker.measure.evaluation.text import Tally
from stoker.sources.resolving import resolve
from stoker.text.tokenizers.tokenizer import Tokenizer

GOLDEN = json.loads(cases.GOLDEN.read_text())
TEXT = engine_cases.PASSAGE
QUESTIONS = [Question("here", text, tuple(choices), answer) for text, choices, answer, _ in cases.QUESTIONS]
UNTIMED = Settings(cases.WINDOW, prompt_tokens=0, new_tokens=0)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Two unrelated models with one vocabulary, the larger first."""
    folder, paths = tmp_path_factory.mktemp("tiny"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOKER_HOME", str(folder / "home"))
        for name, settings in zip(("large", "small"), engine_cases.TINY_CONFIGS.values(), strict=True):
            engine_cases.write_tiny_checkpoint(folder / name, settings)
            paths.append(str(shutil.copy(resolve(f"{folder / name}:F32"), folder / f"{name}.gguf")))
    return paths


def check(result, golden):
    assert result.tokens_scored == result.tokens_in_all == golden["tokens_scored"]
    assert result.bits_a_byte.value == pytest.approx(golden["bits_a_byte"], rel=1e-3)
    for name in golden.keys() & {"perplexity", "kl_divergence", "top_token_agreement"}:
        assert asdict(getattr(result, name)) == pytest.approx(golden[name], rel=1e-3), name
    right = [chosen == q.answer for chosen, q in zip(golden["chosen"], QUESTIONS, strict=True)]
    assert result.accuracy.value == pytest.approx(np.mean(right))


def test_models_with_a_bos_get_the_figures_of_transformers_against_the_largest(tiny):
    result = compare(tiny[::-1], None, TEXT.replace("\n", "\r\n"), QUESTIONS, UNTIMED)
    assert result.base == "large.gguf"
    for model, golden in zip(result.models[::-1], GOLDEN["tiny"], strict=True):
        check(model, golden)


def test_a_real_model_with_no_bos_gets_the_figures_of_transformers(smollm_f16):
    check(compare([str(smollm_f16)], None, TEXT, QUESTIONS, UNTIMED).models[0], GOLDEN["smollm"])


def test_each_choice_is_that_of_transformers(tiny):
    model = stoker.load(tiny[0], batch=16)
    chosen = [
        quiz.choose(model.internals.engine, prompt) for prompt in quiz.prompts(model.tokenizer, QUESTIONS, "")
    ]
    assert chosen == GOLDEN["tiny"][0]["chosen"]


def test_divergence_is_from_the_base_and_agreement_is_on_the_likeliest():
    tally = Tally()
    tally.add(np.log(np.float32([[0.2, 0.8], [0.6, 0.4]])), [0, 1], np.log(np.float32([[0.9, 0.1]] * 2)))
    assert tally.divergences == pytest.approx([1.145726, 0.226289], rel=1e-5)
    assert tally.agreements == [False, True]
    assert tally.perplexity.value == pytest.approx((0.2 * 0.4) ** -0.5)


def test_a_small_spool_gives_the_same_figures_with_one_model_in_memory_at_a_time(tiny, monkeypatch):
    expected, loaded = compare(tiny, None, TEXT, QUESTIONS, UNTIMED), []

    def load(*arguments, **settings):
        assert not any(earlier() for earlier in loaded)
        model = stoker.load(*arguments, **settings)
        loaded.append(weakref.ref(model.internals.engine.decoder))
        return model

    monkeypatch.setattr(comparison, "load", load)
    monkeypatch.setattr(spool, "MOST_BYTES", 1)
    assert compare(tiny, None, TEXT, QUESTIONS, UNTIMED) == expected
    assert len(loaded) == 2 * expected.models[0].windows > 2
    compare(tiny, None, None, [], Settings(prompt_tokens=4, new_tokens=2, repetitions=1))


def test_a_full_disk_is_named_before_any_work(tiny, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    monkeypatch.delattr(comparison, "load")
    with pytest.raises(StokerError, match=r"one window take .* STOKER_HOME"):
        compare(tiny, None, TEXT, [], UNTIMED)


def test_another_vocabulary_gets_no_divergence_and_is_named(tiny, generated):
    with pytest.raises(InputError, match=r"from large.gguf for another vocabulary: generated.gguf\."):
        compare([tiny[1], str(generated)], tiny[0], TEXT, [], UNTIMED)
    with pytest.warns(StokerWarning, match="another vocabulary"):
        result = compare([tiny[1], str(generated)], None, TEXT, [], UNTIMED)
    assert [model.kl_divergence for model in result.models] == [None, None]
    assert result.models[0].bits_a_byte.value == pytest.approx(GOLDEN["tiny"][1]["bits_a_byte"], rel=1e-3)


def test_inputs_that_cannot_be_scored_are_refused(tiny):
    with pytest.raises(InputError, match="too short"):
        compare(tiny, None, "", [], UNTIMED)
    with pytest.raises(ContextError, match=r"q.csv, line 7 has \d+ tokens, .* holds 512"):
        compare(tiny, None, None, [Question("q.csv, line 7", TEXT * 9, ("a", "b"), 0)], UNTIMED)


def test_the_command_says_every_limit_and_draws_each_model(tiny, tmp_path):
    questions, chart = tmp_path / "questions.jsonl", tmp_path / "chart.svg"
    rows = ({"question": q.text, "choices": q.choices, "answer": "ABCDEFGHIJ"[q.answer]} for q in QUESTIONS)
    questions.write_text("\n".join(map(json.dumps, rows)))
    flags = ["-f", "-", "-c", 50, "--chunks", 2, "--mmlu", questions, "--limit", 3, "-p", 8, "-n", 2, "-r", 1]
    arguments = ["eval", *tiny, "--base", tiny[1], *flags]
    shown = run(*arguments, "--chart", chart, stdin=TEXT.encode()).stdout
    total = GOLDEN["tiny"][0]["tokens_scored"]
    assert f"only the first 100 of {total:,} tokens, cut into 2 windows of up to 50." in shown
    assert "Base: small.gguf." in shown
    assert "only 3, evenly spread, of 6. Guessing would get 23.3%." in shown
    base, other = json.loads(run(*arguments, "--json", stdin=TEXT.encode()).stdout)["models"]
    assert (base["name"], base["kl_divergence"]) == ("small.gguf", None)
    assert min(other["prompt_speed"], other["generation_speed"]) > 0
    assert "{value:.4f} ± {error:.4f}".format(**other["kl_divergence"]) in shown
    assert len(ElementTree.parse(chart).findall(".//{*}circle")) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--chunks", 2], "--chunks needs --text"), (["-f", "-", "--chart", "c.png"], "such as chart.svg")],
)
def test_the_command_refuses_what_it_would_ignore(generated, flags, message):
    done = run("eval", generated, *flags)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_charts_place_their_points_and_keep_names_as_text():
    name = '</text><script>"&\x1b模型'
    points = [charts.Point(name, 100, 0.5, 0), charts.Point("b", 200, 0, 0), charts.Point("c", 200, 0, 0)]
    _, top, *_, bottom, _, sizes = charts.text_lines(chart := charts.Chart("KL", points))
    assert (top, bottom) == ("0.5 +1", "  0 +" + " " * 60 + "2,3")
    assert sizes.index("200") == bottom.index("2,3")
    page = ElementTree.fromstring(charts.svg([chart]))
    assert name.replace("\x1b", r"\x1b") in [text.text for text in page.findall(".//{*}text")]
    (x1, y1), (x2, y2), _ = ((float(c.get("cx")), float(c.get("cy"))) for c in page.findall(".//{*}circle"))
    assert (x1 < x2, y1 < y2) == (True, True)


def test_a_vocabulary_that_joins_a_space_to_only_some_letters_answers_without_one():
    def tokenizer(*merges):
        tokens = [*map(chr, range(33, 127)), "Ġ", "Ċ", *(merge.replace(" ", "") for merge in merges)]
        values = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": list(merges)}
        return Tokenizer(Metadata({f"tokenizer.ggml.{key}": value for key, value in values.items()}, "here"))

    for made, ending in ((tokenizer("Ġ A"), "Answer:B"), (tokenizer("Ġ A", "Ġ B"), "Answer: B")):
        (prompt,) = quiz.prompts(made, QUESTIONS[1:2], "")
        assert made.decode([*prompt.tokens, prompt.letters[1]]).endswith(f"B. False\n{ending}")
