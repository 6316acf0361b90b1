import gguf
import numpy as np
import pytest
from devices.cpu.kernels import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.devices.cpu.jit.kernel import Extent
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.kernels.buffers import Encoded, Rows
from stoker.devices.cpu.kernels.formats import FORMATS
from stoker.devices.cpu.kernels.matmul import experts
from stoker.devices.cpu.kernels.matmul.panels import Matrix, panel_shape, repack
from stoker.devices.cpu.kernels.rowwise import encode
from stoker.devices.cpu.targets import available_targets
from stoker.measure.synthetic import random_matrix
from stoker.models.padding import padded_vector

COLUMNS = 256


def mixture(target, name, stored, inputs, scores, used, renormalize, threads, biases=None):
    format, (choices, rows, _), count = FORMATS[name], stored.shape, Extent(len(inputs))
    panels = np.zeros(panel_shape(format, rows, COLUMNS, choices), np.uint8)
    for own, destination in zip(stored, np.split(panels, choices), strict=True):
        repack(target, format, own, destination).run_here()
    routing = experts.Routing(count, choices, used)
    x, judged, out, results = (
        Rows(count, COLUMNS),
        Rows(count, choices),
        Rows(count, rows),
        Rows(routing.slots, rows),
    )
    x.values[:], judged.values[:] = inputs, scores
    of_tokens, of_slots = (Encoded(extent, COLUMNS, format.encoding) for extent in (count, routing.slots))
    scales = np.arange(1, choices + 1, dtype=np.float32)
    bias = None if biases is None else np.concatenate([padded_vector(each) for each in biases])
    calls = [
        experts.choose(target, judged, scales, routing, renormalize=renormalize),
        experts.sort(target, routing),
        encode(target, x, of_tokens),
        experts.spread(target, of_tokens, routing, of_slots),
        experts.expert_matmul(
            target, Matrix(format, rows, COLUMNS, panels, choices), of_slots, routing, results, bias
        ),
        experts.mix(target, results, routing, None, out, add=False),
    ]
    Plan([[call] for call in calls]).run(threads)
    return out.values


def stacked(name, choices, rows):
    return random_matrix("experts", name, choices * rows, COLUMNS).reshape(choices, rows, -1)


@pytest.mark.parametrize("name", ["F32", "Q8_0", "Q4_K"])
@settings(max_examples=12)
@given(st.integers(1, 11), st.integers(1, 40), st.integers(1, 50), st.booleans(), st.integers(0, 999))
def test_matches_the_reference_and_a_token_has_the_same_bits_alone(
    name, tokens, choices, rows, renormalize, seed
):
    rng, stored = np.random.default_rng(seed), stacked(name, choices, rows)
    inputs, used = rng.standard_normal((tokens, COLUMNS), np.float32), int(rng.integers(1, choices + 1))
    scores = rng.integers(-6, 6, (tokens, choices)) / 2  # with many ties
    biases = rng.standard_normal((choices, rows), np.float32)
    fastest, *others = available_targets()
    actual = mixture(fastest, name, stored, inputs, scores, used, renormalize, 3, biases)
    for target in (fastest, *others):
        alone = mixture(target, name, stored, inputs[-1:], scores[-1:], used, renormalize, 1, biases)
        assert alone.tobytes() == actual[-1:].tobytes()
    weights = gguf.dequantize(stored, gguf.GGMLQuantizationType[name])
    shares = reference.routing(scores, used, renormalize) * np.arange(1, choices + 1)
    expected = np.einsum("te,erc,tc->tr", shares, weights, reference.encoded(inputs, FORMATS[name].encoding))
    np.testing.assert_allclose(actual, expected + shares @ biases, atol=2e-4)


@pytest.mark.parametrize("place", [0, 3, 8])
def test_a_score_of_nan_spoils_its_own_token_alone(place):
    scores = np.tile(np.arange(9.0), (2, 1))
    scores[0, place] = np.nan
    out = mixture(
        available_targets()[0], "F32", stacked("F32", 9, 4), np.ones((2, COLUMNS)), scores, 2, True, 2
    )
    assert np.isnan(out).all(-1).tolist() == [True, False]
