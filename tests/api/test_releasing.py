"""A scoring model that is let go frees its weights and its thread, without waiting for the collector."""

import _thread
import gc
import threading
import time
import weakref

import pytest
from support.embedding_cases import write_qwen3
from support.onnx_cases import EXPECTED, GOLDEN

import stoker
from stoker.cancel import Cancelled, cancelled_by
from stoker.devices.cpu.encoder_graph import CpuEncoderGraph
from stoker.devices.onnx.session import Session
from stoker.models.encoder import Encoder
from stoker.models.pooled import PooledDecoder

HOLDERS = (Encoder, CpuEncoderGraph, PooledDecoder, Session)


def holders():
    return weakref.WeakSet(each for each in gc.get_objects() if type(each) in HOLDERS)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("kind", ["embedder", "reranker", "decoder", "scorer"])
def test_a_model_is_freed_after_results_a_cancelled_call_and_a_failed_batch(kind, tmp_path):
    before, threads = holders(), _thread._count()
    if kind == "scorer":
        model = stoker.TensorScorer(GOLDEN / "scorer.onnx")
        use, given, gatherer = (
            model.score,
            (EXPECTED["query_vector"], EXPECTED["document_vectors"]),
            model._gatherer,
        )
    elif kind == "reranker":
        model = stoker.Reranker()
        use, given, gatherer = model.score, ("coal", ["steam"]), model._feeder._gatherer
    else:
        model = stoker.Embedder(*[write_qwen3(tmp_path, embedding=True)] if kind == "decoder" else ())
        use, given, gatherer = model.embed, (["steam"],), model._feeder._gatherer
    own = holders() - before
    assert own
    use(*given)
    signal = threading.Event()
    signal.set()
    with pytest.raises(Cancelled), cancelled_by(signal):
        use(*given)
    gatherer._cost = lambda item: 1
    with pytest.raises((AttributeError, TypeError)):
        gatherer.map([None])
    del model, use, gatherer
    deadline = time.monotonic() + 20
    while own or _thread._count() > threads:
        assert time.monotonic() < deadline, list(own)
        time.sleep(0.005)
