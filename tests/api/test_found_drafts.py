"""A model finds a draft among those on disk by itself."""

from types import SimpleNamespace

import pytest

import stoker
from stoker.api import guessing
from stoker.engine.speculation import Lookup, Odds

LONG = {"seed": 1, "min_tokens": 60, "logprobs": 0}


@pytest.fixture
def stored(monkeypatch):
    """The files of the store. Any size is small enough, so a model's twin can draft for it."""
    files = []
    monkeypatch.setattr(
        "stoker.sources.store.catalog.listed", lambda: [SimpleNamespace(files=[x]) for x in files]
    )
    monkeypatch.setattr(guessing, "_LARGEST_DRAFT", 1000)
    monkeypatch.setattr(Odds, "pays_to_guess", lambda *_: True)
    monkeypatch.setattr(Lookup, "propose", lambda *_: [])
    return files


def test_it_is_loaded_once_a_reply_is_long_and_changes_no_token(generated, smollm_q8, stored, tmp_path):
    (tmp_path / "damaged.gguf").write_bytes(b"GGUF")
    stored += [tmp_path / "damaged.gguf", tmp_path / "gone.gguf", smollm_q8, generated]
    model = stoker.load(generated)
    expected = model.generate([5], 60, speculate=False, **LONG).logprobs
    assert not model.generate([5], 20, min_tokens=20).timings.drafted_tokens
    reply = model.generate([5], 60, **LONG)
    assert reply.logprobs == expected
    assert reply.timings.accepted_tokens == reply.timings.drafted_tokens > 0


@pytest.mark.parametrize("lack", ["tokens", "smallness", "memory"])
def test_none_is_taken_that_does_not_fit(generated, smollm_q8, stored, monkeypatch, lack):
    stored.append(smollm_q8 if lack == "tokens" else generated)
    model = stoker.load(generated)
    if lack == "smallness":
        monkeypatch.setattr(guessing, "_LARGEST_DRAFT", 0.5)
    if lack == "memory":
        monkeypatch.setenv("STOKER_MEMORY", "1M")
    assert model.generate([5], 60, **LONG).timings.drafted_tokens == 0
