"""A GPU gives the CPU's bits. The other tests hold the CPU's to transformers."""

import numpy as np
import pytest
from api.images.looking import GOLDEN, asking, bits, expected_of, messages_of
from families import tiny
from families.adapters.test_logits import folder_of
from families.encoders import cases

import stoker
from stoker.api.formats import open_retriever
from stoker.devices.cpu.kernels.formats import WIDENED
from stoker.engine.engine import Advance
from stoker.measure.synthetic import random_bytes, write_model
from stoker.options import Loading
from stoker.sources.defaults import DEFAULT_EMBEDDER, DEFAULT_RERANKER

pytestmark = pytest.mark.slow
GPU = {"device": "opencl:0", "progress": False}
GREEDY = {"temperature": 0, "logprobs": 0}
TOKENS = random_bytes("tokens", 330).tolist()


def on_cpu(source, **options):
    return stoker.load(source, device="cpu", progress=False, **options)


def stepwise(model, tokens, *counts):
    """The logits of each step's last token, for so many tokens a step."""
    engine, start, found = model.internals.engine, 0, []
    with engine.stream() as stream:
        for count in counts:
            found += engine.step([Advance(stream, tokens[start : start + count], 1, model.internals.adapter)])
            start += count
    return np.concatenate(found).tobytes()


@pytest.mark.parametrize("kv_type", ["F16", "Q8_0"])
def test_every_usual_format_whole_or_split_at_any_layer(generated_family, kv_type):
    counts = (256, 1, 3, 33, 1, 7)  # into a second stretch, in tiles and a few at a time
    expected = stepwise(on_cpu(generated_family, kv_type=kv_type), TOKENS, *counts)
    for options in ({}, {"gpu_layers": 1}, {"gpu_layers": 2}, {"cpu_experts": 9}, {"cpu_experts": 1}):
        model = stoker.load(generated_family, kv_type=kv_type, **GPU, **options)
        assert (model.device, stepwise(model, TOKENS, *counts)) == ("opencl:0", expected)


@pytest.mark.filterwarnings("ignore:.*widened")
def test_the_formats_that_are_widened(tmp_path):
    write_model(path := tmp_path / "widened.gguf", WIDENED)
    assert stepwise(stoker.load(path, **GPU), TOKENS, 9, 1) == stepwise(on_cpu(path), TOKENS, 9, 1)


@pytest.mark.parametrize(
    "name",
    ["llama-longrope", "ministral3", "gemma2", "gpt-oss-clamped", "glm4moe", "granite4", "lfm2", "phi4-mini"],
)
def test_the_other_mechanisms(converted, name):
    counts = (40, 1, 2, 50, 1)
    expected = stepwise(on_cpu(converted(name)), tiny.TOKENS, *counts)
    for layers in (None, 1):
        assert (
            stepwise(stoker.load(converted(name), gpu_layers=layers, **GPU), tiny.TOKENS, *counts) == expected
        )


def test_a_real_model_chats_with_a_cache_drafts_and_a_saved_state(smollm_q8, tmp_path):
    def talk(first, second):
        chat = stoker.Chat(first, max_tokens=8, seed=1, logprobs=0)
        replies = [bits(chat.send("Count: one, two, three, one, two, three, one, two,"))]
        chat.save(tmp_path / "talk.chat")
        chat = stoker.Chat(second, max_tokens=4, seed=1, logprobs=0)
        chat.load(tmp_path / "talk.chat")
        replies.append(bits(reply := chat.send("More")))
        assert reply.usage.cached_tokens > 30
        return replies

    near, whole, split = (
        on_cpu(smollm_q8),
        stoker.load(smollm_q8, **GPU),
        stoker.load(smollm_q8, gpu_layers=11, **GPU),
    )
    assert "11 of 30 layers on opencl:0" in split.internals.hardware
    assert talk(whole, split) == talk(split, near) == talk(on_cpu(smollm_q8), on_cpu(smollm_q8))


def test_forked_streams_share_a_step_and_do_not_disturb_each_other(generated_family):
    def logits(model):
        engine = model.internals.engine
        first = engine.stream()
        engine.step([Advance(first, TOKENS[:70], 0)])
        second, third = first.fork(70), engine.stream()
        batch = [Advance(first, TOKENS[70:72], 2), Advance(second, TOKENS[90:99], 0), Advance(third, [5], 1)]
        found = engine.step(batch) + engine.step([Advance(each, [7], 1) for each in (third, second, first)])
        return np.concatenate(found).tobytes()

    assert logits(stoker.load(generated_family, gpu_layers=2, **GPU)) == logits(on_cpu(generated_family))


@pytest.mark.parametrize(("case", "kind", "layers"), [("qwen3", "Q8_0", None), ("gemma4", "F32", 1)])
def test_each_stream_of_a_step_has_its_own_adapter(converted, tmp_path, case, kind, layers):
    path, adapter = tiny.convert(converted(case).parent, kind), folder_of(case, tmp_path)

    def logits(model):
        engine, twins = (
            model.internals.engine,
            [model.with_lora(adapter), model, model.with_lora(adapter, -2)],
        )
        return engine.step([Advance(engine.stream(), tiny.TOKENS[:9], 2, x.internals.adapter) for x in twins])

    found, expected = logits(stoker.load(path, gpu_layers=layers, **GPU)), logits(on_cpu(path))
    assert np.array(found).tobytes() == np.array(expected).tobytes()
    assert len({each.tobytes() for each in found}) == 3


@pytest.mark.parametrize("name", ["gemma4", "qwen3vl"])
def test_images(name):
    source, asked = f"{GOLDEN / name}:F32", [messages_of(expected_of(name)["turns"]), asking("tall", "?")]
    near, far = on_cpu(source), stoker.load(source, **GPU)
    for messages in asked:
        assert bits(far.respond(messages, 3, **GREEDY)) == bits(near.respond(messages, 3, **GREEDY))


@pytest.mark.parametrize(
    ("name", "kind", "pooling"),
    [("mpnet", "F16", "max"), ("modern", "Q8_0", "cls"), ("gemma", "F32", "last")],
)
def test_encoders(checkpoint, name, kind, pooling):
    cases.write_modules(folder := checkpoint(name), pooling)
    path, items = tiny.convert(folder, kind), cases.items(name)
    near, far = (
        open_retriever(path, "embedding", Loading(device=x), False).model for x in ("cpu", "opencl:0")
    )
    for some in (items, items[2:4]):
        assert far.run(some).tobytes() == near.run(some).tobytes()


def test_a_real_embedder_and_reranker():
    texts = ["A stoker tends the fire.", "锅炉工负责烧火。", "Ships had many of them. " * 9]
    near, far = (stoker.Embedder(DEFAULT_EMBEDDER, device=x).embed(texts) for x in ("cpu", "opencl:0"))
    assert far.tobytes() == near.tobytes()
    near, far = (
        stoker.Reranker(DEFAULT_RERANKER, device=x).score("Who?", texts) for x in ("cpu", "opencl:0")
    )
    assert list(far) == list(near)
