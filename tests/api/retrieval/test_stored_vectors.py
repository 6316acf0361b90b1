"""People store vectors, and a library knows its embedder by one. So they keep their bits."""

import hashlib

from support.rewriting import rewrite

from stoker import Embedder
from stoker.devices.cpu.device import Cpu
from stoker.families import describe_encoder
from stoker.files.gguf import open_gguf
from stoker.measure import synthetic_encoder
from stoker.measure.synthetic import write_model
from stoker.models.encoder import load_encoder
from stoker.models.sequences import Item

TEXTS = ["Stoker keeps the boilers warm.", "仓库每周三盘点。"]
# Of what eb9dda9 gives for the same files.
ENCODER_DIGEST, DECODER_DIGEST = "4ef4014a42e11190", "973176d6dd796ea4"


def digest(vectors):
    return hashlib.sha256(vectors.astype("<f4").tobytes()).hexdigest()[:16]


def test_an_encoder_of_q4_k(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic_encoder, "_TYPES", ("Q4_K",))
    synthetic_encoder.write_encoder(path := tmp_path / "encoder.gguf", reranks=False)
    file = open_gguf(path)
    encoder = load_encoder(file, describe_encoder(file), Cpu.chosen(1, None))
    assert (
        digest(encoder.run([Item(list(x), [0] * len(x)) for x in map(str.encode, TEXTS)])) == ENCODER_DIGEST
    )


def test_a_decoder_of_q4_k(tmp_path):
    write_model(plain := tmp_path / "plain.gguf", ["Q4_K"])
    path = rewrite(plain, tmp_path / "decoder.gguf", metadata={"llama.pooling_type": 3})
    assert digest(Embedder(path).embed(TEXTS)) == DECODER_DIGEST
