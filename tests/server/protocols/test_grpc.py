"""The Open Inference Protocol, with Triton's client and its messages."""

import http.client
import json
import os
import queue
import socket
import sys
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families as parse
from support.embedding_cases import DOCUMENTS, LONG_TEXTS, QUERY, TEXTS, recorded, words
from support.onnx_cases import EXPECTED as VECTORS
from support.onnx_cases import GOLDEN
from support.processes import python
from support.servers import serving
from tritonclient import grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import stoker
from stoker.server.config import Config
from stoker.server.protocols.grpc.serving import start
from stoker.server.service import Service

EXPECTED = recorded("defaults")
EMBEDDER, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
KEY = {"authorization": "Bearer secret"}
FLAGS = ("--reranker", f"cross-encoder/{RERANKER}", "--scorer", GOLDEN / "scorer.onnx", "--grpc-port", 0)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads a process's CPU time from /proc")


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.grpc) as connected:
        yield connected


@pytest.fixture(scope="module")
def guarded():
    """The last test stops it."""
    with serving(*FLAGS, "--api-key", "secret") as running, triton.InferenceServerClient(running.grpc) as own:
        yield running, own


def tensors(**arrays):
    def tensor(name, values):
        array = np.array(values, object) if isinstance(values, list) else values
        return triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )

    return [tensor(name, values) for name, values in arrays.items()]


def infer_message(server, **fields):
    with grpc.insecure_channel(server.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        return stub.ModelInfer(service_pb2.ModelInferRequest(**fields), metadata=tuple(KEY.items()))


def forms(listed):
    return {tensor.name: (tensor.datatype, list(tensor.shape)) for tensor in listed}


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata().version == stoker.__version__
    asked = [(EMBEDDER,), (RERANKER, "1"), (RERANKER, "2"), ("absent",), ("SmolLM2-135M-Instruct",)]
    assert [client.is_model_ready(*each) for each in asked] == [True, True, False, False, False]
    metadata = client.get_model_metadata(EMBEDDER)
    assert forms(metadata.inputs) == {"texts": ("BYTES", [-1])}
    assert forms(metadata.outputs)["embeddings"] == ("FP32", [-1, 384])


def test_vectors_are_the_references_and_those_of_http(server, client):
    result = client.infer(EMBEDDER, tensors(texts=[[text] for text in TEXTS + LONG_TEXTS]), request_id="7")
    vectors = result.as_numpy("embeddings")
    assert (vectors * np.concatenate([EXPECTED["texts"], EXPECTED["long_texts"]])).sum(1).min() > 0.998
    data = server.http.post("/v1/embeddings", json={"input": TEXTS}).json()["data"]
    assert vectors[:5].tolist() == [entry["embedding"] for entry in data]
    assert result.as_numpy("cut").tolist() == [0, 0, 0, 0, 0, 0, 44, 444]
    assert result.get_response().id == "7"
    assert "488 tokens were cut" in result.get_response().parameters["warning"].string_param


def test_scores_are_the_references_logits_raw_or_typed(server, client):
    inputs = tensors(documents=DOCUMENTS, query=[QUERY])
    result = client.infer(RERANKER, inputs, outputs=[triton.InferRequestedOutput("scores")])
    assert np.abs(result.as_numpy("scores") - EXPECTED["scores"][:6]).max() < 0.15
    assert result.as_numpy("cut") is None
    typed = [
        {"name": name, "datatype": "BYTES", "shape": [len(texts)], "contents": {"bytes_contents": texts}}
        for name, texts in {
            "query": [QUERY.encode()],
            "documents": [x.encode() for x in DOCUMENTS[:5]],
        }.items()
    ]
    scores, _, cut = infer_message(server, model_name=RERANKER, inputs=typed).outputs
    assert scores.contents.fp32_contents == result.as_numpy("scores")[:5].tolist()
    assert cut.contents.int_contents == [0] * 5
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*documents\[5\] takes 710 tokens"):
        client.infer(RERANKER, inputs, parameters={"truncate": False})


@pytest.mark.parametrize(
    ("tensor", "fields", "code", "message"),
    [
        ({}, {"model_name": "absent"}, "NOT_FOUND", "absent"),
        ({}, {"model_name": "SmolLM2-135M-Instruct"}, "INVALID_ARGUMENT", "only over HTTP"),
        ({"name": "text"}, {}, "INVALID_ARGUMENT", r"takes the inputs \['texts'\]"),
        ({"datatype": "FP32"}, {}, "INVALID_ARGUMENT", "'texts' should be a list of BYTES"),
        ({"datatype": "TEXT"}, {}, "INVALID_ARGUMENT", "datatype 'TEXT'"),
        ({"shape": [-1]}, {}, "INVALID_ARGUMENT", r"shape \[-1\]"),
        ({"shape": [2]}, {}, "INVALID_ARGUMENT", "has 1 strings"),
        ({"shape": [2**40]}, {}, "RESOURCE_EXHAUSTED", "the limit is 4,096"),
        ({"contents": {"bytes_contents": [b"a"]}}, {}, "INVALID_ARGUMENT", "both raw and typed"),
        ({}, {"raw_input_contents": [b"\x09\0\0\0a"]}, "INVALID_ARGUMENT", "has 5 bytes"),
        ({}, {"raw_input_contents": [b"\x01\0\0\0\xff"]}, "INVALID_ARGUMENT", "not UTF-8"),
        ({}, {"raw_input_contents": [bytes(65 << 20)]}, "RESOURCE_EXHAUSTED", "larger than max"),
        ({}, {"outputs": [{"name": "vectors"}]}, "INVALID_ARGUMENT", "not 'vectors'"),
        ({}, {"parameters": {"cut": {"bool_param": True}}}, "INVALID_ARGUMENT", "no parameter 'cut'"),
        ({}, {"parameters": {"truncate": {"int64_param": 0}}}, "INVALID_ARGUMENT", "should be a bool"),
    ],
)
def test_a_wrong_request_is_refused_by_name(server, tensor, fields, code, message):
    inputs = [{"name": "texts", "datatype": "BYTES", "shape": [1]} | tensor]
    sound = {"model_name": EMBEDDER, "inputs": inputs, "raw_input_contents": [b"\x01\0\0\0a"]}
    with pytest.raises(grpc.RpcError, match=message) as refusal:
        infer_message(server, **sound | fields)
    assert refusal.value.code().name == code


def test_the_tensor_scorer_gives_the_scores_of_pytorch(guarded):
    running, client = guarded
    query, documents = np.float32(VECTORS["query_vector"]), np.float32(VECTORS["document_vectors"])
    inputs = forms(client.get_model_metadata("scorer", headers=KEY).inputs)
    assert list(inputs.values()) == [("FP32", [1, 6]), ("FP32", [-1, 8])]

    def scores(*arrays):
        given = tensors(**dict(zip(inputs, arrays, strict=True)))
        return client.infer("scorer", given, headers=KEY).as_numpy("scores")

    for given in (query, query[None], query.astype(np.float64)):
        np.testing.assert_allclose(scores(given, documents), np.ravel(VECTORS["vector_scores"]), atol=1e-6)
    typed = [
        {"name": name, "datatype": "FP32", "shape": array.shape, "contents": {"fp32_contents": array.ravel()}}
        for name, array in zip(inputs, (query, documents), strict=True)
    ]
    (output,) = infer_message(running, model_name="scorer", inputs=typed).outputs
    assert output.contents.fp32_contents == scores(query, documents).tolist()
    for wrong, message in ((query[:5], "shape"), (np.stack([query] * 2), "one row"), (query * np.nan, "NaN")):
        with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*{message}"):
            scores(wrong, documents)


def test_the_key_is_needed_for_all_but_health(guarded):
    running, client = guarded
    assert client.is_server_live()
    for headers in ({}, {"authorization": "Bearer wrong"}):
        with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
            client.infer(RERANKER, tensors(query=["a"], documents=["b"]), headers=headers)
    running.wait_for(route="grpc ModelInfer", status=401)
    families = parse(running.http.get("/metrics", headers=KEY).text)
    samples = [x for family in families for x in family.samples if x.name.endswith("_total")]
    assert [x.value for x in samples if {"grpc ModelInfer", "401"} <= set(x.labels.values())] == [2]


def test_a_busy_port_and_a_missing_extra_are_named_before_any_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(stoker.StokerError, match="in use"):
        start(Service(Config()), "127.0.0.1", taken.getsockname()[1])
    program = """
        import sys
        sys.modules["grpc"] = None
        from stoker.cli.main import main
        sys.stderr, sys.argv = sys.stdout, "stoker serve --port 0 --grpc-port 0 -m absent.gguf".split()
        try:
            main()
        except SystemExit as exit:
            assert exit.code
    """
    assert "pip install grpcio protobuf" in python(program)


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def begin(running, client, documents):
    """Returns once the server is at work on them."""
    client.get_model_metadata(RERANKER, headers=KEY)
    answers, start = queue.SimpleQueue(), cpu_seconds(running.process)
    inputs = tensors(query=[QUERY], documents=documents)
    call = client.async_infer(
        RERANKER, inputs, lambda result, error: answers.put(error or result), headers=KEY
    )
    await_work(running.process, start)
    return call, answers


def await_work(process, start):
    deadline = time.monotonic() + 120
    while cpu_seconds(process) < start + 0.3:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@linux_only
@pytest.mark.parametrize("route", ["grpc ModelInfer", "/v2/rerank"])
def test_work_ends_when_its_client_leaves(guarded, route):
    running, client = guarded
    documents = [words(400)] * 1000  # about a minute of one core
    if route == "/v2/rerank":
        connection = http.client.HTTPConnection("127.0.0.1", running.port)
        start, body = cpu_seconds(running.process), json.dumps({"query": QUERY, "documents": documents})
        connection.request("POST", route, body, KEY | {"Content-Type": "application/json"})
        await_work(running.process, start)
        connection.close()
    else:
        begin(running, client, documents)[0].cancel()
    running.wait_for(route=route, status=499)
    left, last = cpu_seconds(running.process), 0
    while (used := cpu_seconds(running.process)) > last + 0.01:
        assert used < left + 2
        last = used
        time.sleep(0.2)


@linux_only
def test_sigterm_lets_a_running_call_finish(guarded):
    running, client = guarded
    _, answers = begin(running, client, [words(200)] * 32)
    running.process.terminate()
    assert answers.get(timeout=240).as_numpy("tokens").tolist() == [210] * 32
    assert running.process.wait(240) == 0
