"""Several steps in one native call give what single steps give."""

import dataclasses
import math
import random

import pytest
from engine.test_serving import alone, heard

import stoker
from stoker.engine.prompt import Prompt
from stoker.engine.requests import job
from stoker.engine.requests.batcher import Batcher
from stoker.engine.requests.generation import Generation, Request
from stoker.measure.synthetic import write_model
from stoker.options import Sampling


@pytest.fixture(params=["llama", "gemma4"])
def engine(request, tmp_path, monkeypatch):
    write_model(path := tmp_path / "model.gguf", family=request.param)
    monkeypatch.setattr(job, "_STRIDE_SECONDS", 1e3)
    engine = stoker.load(path, threads=2).internals.engine
    engine.strode, stride = [], engine.stride
    monkeypatch.setattr(engine, "stride", lambda *given: engine.strode.append(x := stride(*given)) or x)
    return engine


def request_of(seed, length, temperature=3.0, **more):
    ids = random.Random(seed).choices(range(3, 259), k=length)
    usual = Request(Prompt(ids), Sampling(temperature=temperature), seed, frozenset(), 150, speculate=False)
    return dataclasses.replace(usual, **more)


def served(batcher, request):
    batcher.arrivals.append(generation := Generation(batcher.engine, request, lambda: None))
    generation.demand = math.inf
    while batcher.has_work:
        batcher.round()
    return tokens_of(heard(generation))


def tokens_of(news):
    return [each[0] if isinstance(each, tuple) else each for each in news]


@pytest.mark.parametrize(("length", "temperature"), [(1, 3.0), (200, 0.0), (230, 0.7)])
def test_across_pages_stretches_and_windows(engine, length, temperature):
    request = request_of(length, length, temperature)
    assert served(Batcher(engine, 0), request) == tokens_of(alone(engine, request))
    assert sum(map(len, engine.strode)) > 130


def test_an_end_token_ends_it_unless_it_comes_too_early(engine):
    plain = tokens_of(alone(engine, request := request_of(1, 9)))
    place = next(n for n in range(20, 150) if plain[n] not in plain[:n])
    ending = dataclasses.replace(request, end_tokens=frozenset([plain[place]]))
    assert served(Batcher(engine, 0), ending) == [*plain[:place], "stop"]
    assert engine.strode[-1][-1] == plain[place]
    later = served(Batcher(engine, 0), dataclasses.replace(ending, min_tokens=place + 3))
    assert later[:place] == plain[:place]
    assert len(later) > place + 3


def test_what_is_computed_past_a_stop_string_stays_out_of_the_cache(engine):
    batcher, seen = Batcher(engine, 1 << 30), []
    request = request_of(2, 70, stops=lambda token: seen.append(token) or len(seen) == 36)
    assert served(batcher, request) == [*tokens_of(alone(engine, request))[:36], "stop"]
    assert sum(map(len, engine.strode)) > 36
    follow_up = request_of(3, 1, prompt=Prompt([*request.prompt.ids, *seen, 5, 6]), max_tokens=8)
    assert served(batcher, follow_up) == tokens_of(alone(engine, follow_up))


def test_scores_that_are_not_finite_are_reported(engine):
    batcher = Batcher(engine, 0)
    batcher.arrivals.append(generation := Generation(engine, request_of(4, 5), lambda: None))
    generation.demand = math.inf
    while not engine.strode:
        batcher.round()
    for state in batcher.jobs[0].stream.states.values():
        state.held[0].memory.write(lambda content: content.fill(0xFF))
    batcher.round()
    assert engine.strode[-1] == []
    assert isinstance(heard(generation)[-1], stoker.ModelFileError)
