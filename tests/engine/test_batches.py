import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker.engine.engine import Advance


@pytest.fixture(scope="module")
def engine(generated):
    return stoker.load(generated, threads=3)._engine


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_a_stream_has_the_same_bits_in_any_ragged_batch(engine, seed):
    rng, (pool,) = np.random.default_rng(seed), engine.pools.values()
    texts = [rng.integers(0, 259, rng.integers(1, 150)).tolist() for _ in range(4)]
    alone = [engine.logits(text) for text in texts]
    for page in pool.spare:
        page.view(np.float16)[:] = np.nan
    streams = [engine.stream() for _ in texts]
    while waiting := [i for i in rng.permutation(4) if streams[i].length < len(texts[i])]:
        members, batch = waiting[: rng.integers(1, 5)], []
        for i in members:
            if rng.random() < 0.1:
                streams[i].rewind(int(rng.integers(0, streams[i].length + 1)))
            tokens = texts[i][streams[i].length :][: rng.choice([1, 2, 5, 33, 64])]
            batch.append(Advance(streams[i], tokens, int(rng.integers(0, len(tokens) + 1))))
        for i, advance, logits in zip(members, batch, engine.step(batch), strict=True):
            assert (
                logits.tobytes()
                == alone[i][streams[i].length - advance.outputs : streams[i].length].tobytes()
            )
    assert pool.in_use == sum(-(-len(text) // 64) for text in texts)
    for stream in streams:
        stream.rewind(0)
    assert pool.in_use == 0


@pytest.mark.parametrize("token", [-1, 259])
def test_a_bad_token_never_reaches_native_code(engine, token):
    with engine.stream() as stream:
        with pytest.raises(ValueError, match="tokens of the vocabulary"):
            engine.step([Advance(stream, [1, token], 1)])
        assert stream.length == 0
