"""Models that see, against transformers, and what must not change their bits."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from api.images.looking import GOLDEN, SMOLVLM, TINY, asking, bits, expected_of, messages_of
from support.ollama_store import pulled

import stoker
from stoker.api.eyes import Eyes
from stoker.models.vision import Tower
from stoker.progress import silent
from stoker.sources.location import Local
from stoker.sources.store import creating
from stoker.sources.vision import candidates

GREEDY = {"max_tokens": 6, "temperature": 0, "logprobs": 0}
REAL = [json.loads(line) for line in (GOLDEN / "smolvlm.jsonl").read_text().splitlines()]


def tiny(name, **options):
    return stoker.load(f"{GOLDEN / name}:F32", progress=False, **options)


def assert_as_transformers(model, name):
    expected = expected_of(name)
    reply = model.respond(messages_of(expected["turns"]), **GREEDY)
    written = [token for token in expected["tokens"] if token not in model.tokenizer.end_tokens]
    assert (reply.tokens, reply.usage.prompt_tokens) == (written, expected["prompt_tokens"])
    assert [each.logprob for each in reply.logprobs] == pytest.approx(
        expected["logprobs"][: len(written)], abs=4e-3
    )


@pytest.fixture
def encoded(monkeypatch):
    """The shape of each view that a tower begins to encode."""
    shapes, encode = [], Tower.encode
    monkeypatch.setattr(
        Tower, "encode", lambda self, view: (shapes.append(view.shape), encode(self, view))[1]
    )
    return shapes


@pytest.mark.parametrize("name", TINY)
def test_a_checkpoint_and_llama_cpps_projector_give_what_transformers_does(name, tmp_path):
    assert_as_transformers(model := tiny(name), name)
    shutil.copy(model.path, tmp_path / "Tiny-VL-F32.gguf")
    shutil.copy(GOLDEN / f"{name}-mmproj.gguf", tmp_path / "mmproj-Tiny-VL-f16.gguf")
    limit = {"gemma4": 70, "qwen3v": 60, "qwen35": 60}.get(name[:6])  # which a projector does not state
    with stoker.load(tmp_path / "Tiny-VL-F32.gguf", image_tokens=limit, progress=False) as beside:
        assert_as_transformers(beside, name)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(each, marks=[pytest.mark.slow] * bool(n), id=each["turns"][0][1][0])
        for n, each in enumerate(REAL)
    ],
)
def test_smolvlm_writes_what_transformers_does(case):
    with stoker.load(SMOLVLM, progress=False) as model:
        reply = model.respond(messages_of(case["turns"]), 24, temperature=0)
        written = [token for token in case["tokens"] if token not in model.tokenizer.end_tokens]
        assert (reply.tokens, reply.usage.prompt_tokens) == (written, case["prompt_tokens"])


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "gemma4-large", "qwen3vl", "qwen35"])
def test_the_bits_are_the_same_for_any_threads_batch_target_and_neighbours(name):
    messages, text = messages_of(expected_of(name)["turns"]), asking("Hello there. " * 9)
    alone = tiny(name, threads=1)
    expected = [
        bits(alone.respond(each, **GREEDY, cache=False)) for each in (messages, text, asking("tall", "?"))
    ]
    for options in ({"threads": 3, "batch": 90}, {"threads": 2, "target": "portable"}):
        model = tiny(name, **options)
        with ThreadPoolExecutor(6) as pool:
            asked = [messages, text, asking("tall", "?")] * 2
            assert (
                list(pool.map(lambda each, model=model: bits(model.respond(each, **GREEDY)), asked))
                == expected * 2
            )


@pytest.mark.parametrize("name", ["idefics3", "gemma3", "qwen35"])
def test_the_cache_tells_images_apart_and_a_follow_up_encodes_nothing(name, encoded, tmp_path):
    from PIL import Image, ImageOps

    model, first, second = tiny(name), GOLDEN / "square.png", tmp_path / "mirrored.png"
    ImageOps.mirror(Image.open(first).convert("RGB")).save(second)
    chat = model.chat(**GREEDY)
    replies = [
        bits(each.send("What?", images=[image]))
        for each, image in ((chat, first), (model.chat(**GREEDY), second))
    ]
    assert replies[0] != replies[1] == bits(tiny(name).chat(**GREEDY).send("What?", images=[second]))
    count, reply = len(encoded), chat.send("More?")
    assert reply.usage.cached_tokens > 30
    assert len(encoded) == count


@pytest.mark.parametrize("name", ["gemma3", "qwen3vl"])
def test_a_saved_conversation_keeps_its_images_and_its_state(name, encoded, tmp_path):
    chat, image = tiny(name).chat(**GREEDY), shutil.copy(GOLDEN / "wide.png", tmp_path)
    list(chat.send("What?", images=[image]))
    (tmp_path / "wide.png").unlink()
    for state in (True, False):
        chat.save(tmp_path / f"{state}.chat", state=state)
    expected = bits(chat.send("More?"))
    for state in (True, False):
        encoded.clear()
        (again := tiny(name).chat(**GREEDY)).load(tmp_path / f"{state}.chat")
        assert (bits(again.send("More?")), len(encoded)) == (expected, 0 if state else 1)


def test_a_saved_conversation_of_version_2_opens():
    (chat := tiny("gemma3").chat(**GREEDY)).load(GOLDEN.parent / "chat" / "version-2.chat")
    assert chat.messages[0]["content"][0]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert chat.send("More?").usage.prompt_tokens > 81


def test_the_tower_loads_at_the_first_image_and_not_to_count_tokens(monkeypatch):
    model, opened = tiny("gemma3"), []
    monkeypatch.setattr(Tower, "__init__", lambda *_: opened.append(1))
    list(model.respond(asking("Hello."), 1))
    assert len(model.chat_prompt(asking("wide", "?"))) > 81
    assert not opened


def test_a_stream_goes_on_beside_an_image_and_cancelling_ends_its_encoding(monkeypatch):
    """This image never ends."""
    model, pieces = tiny("gemma3"), []
    with monkeypatch.context() as patch:
        patch.setattr(Eyes, "advance", lambda self, view: pieces.append(1))
        looking = model.respond(asking("wide", "?"), **GREEDY)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(lambda: looking.finish_reason)
            while not pieces:
                assert not waiting.done()
            assert len(model.respond(asking("Hello."), 20, min_tokens=20).tokens) == 20
            looking.close()
            assert waiting.result() == "cancelled"
    assert_as_transformers(model, "gemma3")


def test_text_cannot_pose_as_an_image():
    model = tiny("qwen3vl")
    plain = model.chat_prompt(asking("wide", ""))
    quoted = model.chat_prompt(asking("wide", marker := "<|vision_start|><|image_pad|>"))
    assert len(quoted) == len(plain) + len(marker)


def test_a_projector_is_taken_only_by_its_own_model(tmp_path, smollm_q8):
    shutil.copy(tiny("qwen35").path, model := tmp_path / "Other-Q8_0.gguf")
    shutil.copy(tiny("gemma3").path, tmp_path / "Tiny-Q8_0.gguf")
    shutil.copy(GOLDEN / "qwen35-mmproj.gguf", tmp_path / "mmproj-Tiny-F16.gguf")
    shutil.copy(GOLDEN / "qwen3vl-mmproj.gguf", tmp_path / "mmproj-F16.gguf")
    for source, cause in (
        (model, "mmproj-F16.gguf is the vision tower of another"),
        (smollm_q8, "cannot see images"),
    ):
        with pytest.raises(stoker.InputError, match=cause):
            stoker.load(source, progress=False).respond(asking("wide", "?"))
    named = stoker.load(model, mmproj=tmp_path / "mmproj-Tiny-F16.gguf", image_tokens=60, progress=False)
    assert_as_transformers(named, "qwen35")


def test_a_projector_layer_of_ollamas(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    pulled(
        tmp_path, "library/seer/latest", model=tiny("gemma3").path, projector=GOLDEN / "gemma3-mmproj.gguf"
    )
    assert_as_transformers(stoker.load("seer", progress=False), "gemma3")


@pytest.mark.parametrize("name", ["gemma3", "qwen3vl"])
def test_the_tower_in_a_file_that_ollama_converted(name):
    assert_as_transformers(tiny(name, mmproj=GOLDEN / f"{name}-ollama.gguf"), name)
    path = GOLDEN / f"{name}-ollama.gguf"
    assert path in [each.file.path for each in candidates(Local(path), path, silent)]


def test_a_modelfiles_second_from_is_its_projector(home, tmp_path):
    text = f"FROM {tiny('gemma3').path}\nFROM {GOLDEN / 'gemma3-mmproj.gguf'}\n"
    (file := tmp_path / "Modelfile").write_text(text, encoding="utf-8")
    creating.create("seer", creating.read_definition(file))
    assert_as_transformers(stoker.load("seer", progress=False), "gemma3")


def test_limits_are_named():
    with pytest.raises(stoker.InputError, match=r"81 tokens in one step.*batch of 81"):
        tiny("gemma3", batch=64).respond(asking("wide", "?"))
    with pytest.raises(stoker.ContextError):
        tiny("gemma3", context=150).respond(asking("wide", "tall", "?"))
    with pytest.raises(stoker.InputError, match="more than 256 images"):
        tiny("gemma3").respond(asking(*["tiny"] * 257))


@pytest.mark.parametrize("name", ["idefics3", "gemma4", "qwen3vl"])
@pytest.mark.parametrize("size", [(1, 1), (9000, 2), (3, 5000)])
def test_any_shape_is_seen(name, size):
    from PIL import Image

    reply = tiny(name).chat(**GREEDY).send("?", images=[Image.new("RGB", size, "red")])
    assert math.isfinite(reply.logprobs[0].logprob)
