"""LongRoPE's factors follow a sequence's length, as in transformers, and nothing else."""

import gguf
import numpy as np
import pytest
from families import tiny
from support.chat_cases import with_template
from support.rewriting import rewrite

import stoker
from stoker.api.formats.gguf import open_retriever
from stoker.engine.engine import Advance, Engine
from stoker.models.device import Braked
from stoker.models.sequences import Item
from stoker.options import Loading
from stoker.progress import silent

pytestmark = pytest.mark.parametrize("name", ["llama-longrope", "phi3", "phi4-mini"])
GREEDY = {"temperature": 0, "logprobs": 1}


def stepped(engine, stream, tokens, size):
    chunks = (tokens[start : start + size] for start in range(0, len(tokens), size))
    return np.concatenate([engine.step([Advance(stream, chunk, len(chunk))])[0] for chunk in chunks])


@pytest.mark.parametrize("context", [None, tiny.SHORT, tiny.SHORT + 1])
def test_a_short_text_gets_the_logits_of_transformers_in_any_context(converted, name, context):
    logits = stoker.load(converted(name), 1, context).logits(tiny.TOKENS[: tiny.SHORT])
    assert tiny.error(logits, tiny.recorded(name)["short_logits"]) < tiny.TOLERANCE


def test_a_growing_text_changes_factors_where_transformers_does_whatever_its_chunks(converted, name):
    engine, recorded = stoker.load(converted(name), 1).internals.engine, tiny.recorded(name)
    short = recorded["short_logits"]
    logits = stepped(engine, engine.stream(), tiny.TOKENS, 1)
    assert tiny.error(logits, np.concatenate([short, recorded["logits"][len(short) :]])) < tiny.TOLERANCE
    for size in (23, 64, 100):
        assert stepped(engine, engine.stream(), tiny.TOKENS, size).tobytes() == logits.tobytes()


def test_neighbours_and_the_prefix_cache_change_no_bit(converted, name):
    model = stoker.load(converted(name), 1, batch=24)
    prompts = [tiny.TOKENS[:length] for length in (90, 40, 60, 64, 65)]
    alone = [
        model.generate(prompt, 8, min_tokens=8, cache=False, speculate=False, **GREEDY).logprobs
        for prompt in prompts
    ]
    for prompt, (first, *_) in zip(prompts, alone, strict=True):
        row = model.logits(prompt)[-1].astype(np.float64)
        assert first.logprob == pytest.approx(row[first.token] - np.log(np.exp(row).sum()), abs=1e-4)
    assert [model.generate(prompt, 8, min_tokens=8, **GREEDY).logprobs for prompt in prompts] == alone
    together = [model.generate(prompt, 8, min_tokens=8, **GREEDY) for prompt in prompts]
    assert [reply.logprobs for reply in together] == alone


def test_an_interrupted_change_and_a_saved_state_change_no_bit(converted, name, monkeypatch):
    engine = stoker.load(converted(name), 1, batch=24).internals.engine
    expected = stepped(engine, engine.stream(), tiny.TOKENS, 20)
    stream = engine.stream()
    stepped(engine, stream, tiny.TOKENS[:60], 20)
    whole, compute = list(stream.dump()), Engine.compute

    def braked(self, batch, brake):
        if batch[0].stream.length == 24:
            raise Braked
        return compute(self, batch, brake)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "compute", braked)
        with pytest.raises(Braked):
            stepped(engine, stream, tiny.TOKENS[60:], 20)
    streams = [stream, stream.fork(60)]
    for pages in (whole, list(stream.fork(60).dump())):
        streams.append(engine.stream())
        streams[-1].load(60, lambda page, pages=pages: np.copyto(page, pages.pop(0)))
    for each in streams:
        assert stepped(engine, each, tiny.TOKENS[60:], 20).tobytes() == expected[60:].tobytes()


@pytest.mark.filterwarnings("error:The saved state")
def test_a_saved_chat_goes_on_across_the_change(converted, name, tmp_path):
    path = with_template(converted(name), tmp_path / "model.gguf")
    chat, later = (stoker.load(path, 1).chat(max_tokens=2, **GREEDY) for _ in range(2))
    assert chat.send("Hi").usage.total_tokens < tiny.SHORT
    chat.save(tmp_path / "talk.chat")
    later.load(tmp_path / "talk.chat")
    reply = later.send("0123456789" * 7)
    assert reply.usage.cached_tokens
    assert reply.logprobs == chat.send("0123456789" * 7, cache=False).logprobs


def test_an_embedder_takes_the_factors_of_each_texts_length(converted, name, tmp_path):
    """Its vector is what the head would read, so it must lead to the logits of transformers."""
    reader, recorded = gguf.GGUFReader(converted(name)), tiny.recorded(name)
    keys = {
        f"{reader.fields['general.architecture'].contents()}.pooling_type": 3,
        "stoker.purpose.kind": "embedding",
        "stoker.purpose.pooling": "last",
    }
    path = rewrite(converted(name), tmp_path / "embedder.gguf", metadata=keys)
    model = open_retriever(path, "embedding", Loading(threads=1), silent).model
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    head = tensors.get("output.weight", tensors["token_embd.weight"])
    vectors = model.run([Item(tiny.TOKENS[:end], ()) for end in range(1, len(tiny.TOKENS) + 1)])
    short = recorded["short_logits"]
    expected = np.concatenate([short, recorded["logits"][len(short) :]])
    assert tiny.error(vectors @ head.T, expected) < tiny.TOLERANCE
