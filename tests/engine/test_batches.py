import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker.engine.engine import Advance


@pytest.fixture(scope="module")
def engine(generated_family):
    return stoker.load(generated_family, threads=3).internals.engine


def pages_in_use(engine):
    return sum(pool.in_use for pool in engine.pools.values())


def spoil_spare_pages(engine):
    for pool in engine.pools.values():
        for page in pool.spare:
            page.write(lambda content: content.fill(0xFF))  # NaN as any float


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_a_stream_has_the_same_bits_in_any_ragged_batch_rewound_or_forked(engine, seed):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, 259, rng.integers(0, 140)).tolist()
    texts = [start + rng.integers(0, 259, rng.integers(1, 80)).tolist() for _ in range(4)]
    alone = [engine.logits(text) for text in texts]
    streams = [engine.stream() for _ in texts]
    while waiting := [i for i in rng.permutation(4) if streams[i].length < len(texts[i])]:
        members, batch = waiting[: rng.integers(1, 5)], []
        for i in members:
            if rng.random() < 0.1:
                streams[i].rewind(streams[i].rewind_point(int(rng.integers(0, streams[i].length + 1))))
            if rng.random() < 0.1:
                other = rng.integers(4)
                streams[i] = streams[other].fork(streams[other].rewind_point(len(start)))
            tokens = texts[i][streams[i].length :][: rng.choice([1, 2, 5, 33, 64])]
            batch.append(Advance(streams[i], tokens, int(rng.integers(0, len(tokens) + 1))))
        spoil_spare_pages(engine)
        for i, advance, logits in zip(members, batch, engine.step(batch), strict=True):
            stop = streams[i].length
            assert logits.tobytes() == alone[i][stop - advance.outputs : stop].tobytes()
    for stream in streams:
        stream.rewind(0)
    assert pages_in_use(engine) == 0


def test_a_stream_holds_no_more_than_its_model_states(engine):
    with engine.stream() as stream:
        for _ in range(70):
            engine.step([Advance(stream, [5] * 7, 0)])
            held = sum(stream.sizes().values())
            assert held <= engine.decoder.spec.state_bytes(stream.length, 7)
        assert held > 0.8 * engine.decoder.spec.state_bytes(stream.length, 7)


def test_a_dump_holds_nothing_of_other_sequences_and_goes_on_with_the_same_bits(engine):
    text, dumps = list(range(150)), []
    for _ in range(2):
        with engine.stream() as stream:
            engine.step([Advance(stream, text[:141], 0)])
            dumps.append([page.copy() for page in stream.dump()])
        spoil_spare_pages(engine)
    assert [page.tobytes() for page in dumps[0]] == [page.tobytes() for page in dumps[1]]
    with engine.stream() as stream:
        stream.load(141, lambda page: np.copyto(page, dumps[0].pop(0)))
        (logits,) = engine.step([Advance(stream, text[141:], 9)])
    assert (logits.tobytes(), dumps[0]) == (engine.logits(text)[141:].tobytes(), [])


@pytest.mark.parametrize("token", [-1, 259])
def test_a_bad_token_never_reaches_native_code(engine, token):
    with engine.stream() as stream:
        with pytest.raises(ValueError, match="tokens of the vocabulary"):
            engine.step([Advance(stream, [1, token], 1)])
        assert stream.length == 0
