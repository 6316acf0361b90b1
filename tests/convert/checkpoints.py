"""The golden checkpoints, which tools/make_convert_goldens.py makes, and ways to change copies of them."""

import hashlib
import json

import gguf
import safetensors.numpy
from support.paths import TESTS

GOLDEN = TESTS / "golden" / "convert"


def expected(name):
    """What llama.cpp's converter wrote."""
    return json.loads((GOLDEN / f"{name}.json").read_bytes())


def tensor_digests(path):
    return {
        tensor.name: [
            tensor.tensor_type.name,
            tensor.shape[::-1].tolist(),
            hashlib.sha256(tensor.data.tobytes()).hexdigest()[:16],
        ]
        for tensor in gguf.GGUFReader(path).tensors
    }


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    weights = {name: array.copy() for name, array in safetensors.numpy.load(path.read_bytes()).items()}
    change(weights)
    path.write_bytes(safetensors.numpy.save(weights))
