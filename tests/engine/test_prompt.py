"""Prompts with equal ids share no state past the place where their spans or adapters differ."""

import hashlib
import math
import random
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import stoker
from stoker.engine import speculation
from stoker.engine.drafts import DraftModel
from stoker.engine.engine import Engine
from stoker.engine.prompt import Prompt, Span
from stoker.engine.requests.batcher import Batcher
from stoker.engine.requests.generation import Generation, Request
from stoker.models.device import DeviceFull
from stoker.options import Sampling

IDS = random.Random(0).choices(range(3, 259), k=150)
SEEN = SimpleNamespace(rows=np.ones((30, 256), np.float32))
CAT, DOG, LATER = Span(50, 80, "cat", SEEN), Span(50, 80, "dog", SEEN), Span(100, 120, "cat", SEEN)
PAIRS = pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        (Prompt(IDS, [CAT], "a"), Prompt(IDS, [CAT], "a"), 149),  # the last token gives the logits
        (Prompt(IDS, adapter="a"), Prompt(IDS, adapter="b"), 0),
        (Prompt(IDS, adapter="a"), Prompt(IDS), 0),
        (Prompt(IDS, [CAT]), Prompt(IDS, [DOG]), 50),
        (Prompt(IDS), Prompt(IDS, [DOG]), 50),
        (Prompt(IDS, [CAT, LATER]), Prompt(IDS, [CAT]), 100),
    ],
)


@pytest.fixture(scope="module")
def engine(generated):
    return stoker.load(generated, batch=16).internals.engine


def run(batcher, *prompts, max_tokens=4, speculate=False):
    requests = (
        Request(each, Sampling(), 0, frozenset(), max_tokens, speculate=speculate) for each in prompts
    )
    generations = [Generation(batcher.engine, request, lambda: None) for request in requests]
    for generation in generations:
        generation.demand = math.inf
    batcher.arrivals.extend(generations)
    while batcher.has_work:
        batcher.round()
    return [generation.cached_tokens for generation in generations]


@PAIRS
def test_the_prefix_cache_keeps_them_apart_and_keeps_both(engine, first, second, shared):
    batcher = Batcher(engine, 1 << 30)
    assert [run(batcher, each) for each in (first, second, first, second)] == [[0], [shared], [149], [149]]


@PAIRS
def test_requests_side_by_side_keep_them_apart(engine, first, second, shared):
    assert run(Batcher(engine, 1 << 30), first, second) == [0, shared]


@PAIRS
def test_a_draft_model_keeps_them_apart(engine, monkeypatch, first, second, shared):
    monkeypatch.setattr(speculation.Odds, "pays_to_guess", lambda *_: True)
    monkeypatch.setattr(speculation.Lookup, "propose", lambda *_: [])
    draft = DraftModel(Engine(engine.decoder, 512), engine, 1 << 30)
    run(Batcher(engine, 0, draft), first, max_tokens=20, speculate=True)
    starts, step = [], draft.engine.step
    monkeypatch.setattr(
        draft.engine, "step", lambda batch: starts.append(batch[0].stream.length) or step(batch)
    )
    run(Batcher(engine, 0, draft), second, speculate=True)
    assert min(starts[0], 149) == shared


@PAIRS
def test_a_saved_state_keeps_them_apart(first, second, shared):
    def agree(length):
        return first.with_ids(IDS[:length]).digest() == second.with_ids(IDS[:length]).digest()

    assert [length for length in range(1, 150) if agree(length)] == list(range(1, shared + 1))


def test_plain_text_has_the_digest_that_saved_conversations_hold():
    assert Prompt([1, 70_000]).digest() == hashlib.sha256(struct.pack("<2i", 1, 70_000)).hexdigest()


def test_a_step_never_looks_at_the_key(engine):
    def calls(max_tokens):
        seen = []
        sys.setprofile(lambda frame, *_: seen.append(isinstance(frame.f_locals.get("self"), Prompt)))
        try:
            run(Batcher(engine, 1 << 30), Prompt(IDS, [CAT], "a"), max_tokens=max_tokens)
        finally:
            sys.setprofile(None)
        return sum(seen)

    assert calls(30) == calls(2) > 0


def test_a_full_device_costs_the_prefix_cache_and_not_the_request(engine, monkeypatch):
    batcher, compute = Batcher(engine, 1 << 30), engine.compute
    assert run(batcher, Prompt(IDS)) + run(batcher, Prompt(IDS)) == [0, 149]
    faults = [DeviceFull("It is full.")]

    def failing_once(batch, brake):
        if faults:
            raise faults.pop()
        return compute(batch, brake)

    monkeypatch.setattr(engine, "compute", failing_once)
    run(batcher, Prompt(IDS[::-1]))
    assert run(batcher, Prompt(IDS[::-1])) + run(batcher, Prompt(IDS)) == [149, 0]
