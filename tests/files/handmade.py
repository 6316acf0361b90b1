"""GGUF files for tests: sound ones from the `gguf` package, and unsound ones packed by hand."""

import struct

import gguf
import numpy as np


def sample_arrays(seed=0):
    random = np.random.default_rng(seed)
    return {
        "norm": random.standard_normal(7).astype(np.float32),
        "matrix": random.standard_normal((3, 5)).astype(np.float16),
        "quantized": gguf.quantize(
            random.standard_normal((2, 64), np.float32), gguf.GGMLQuantizationType.Q8_0
        ),
        "cube": random.standard_normal((2, 3, 4)).astype(np.float32),
    }


def write_sample(path, arrays=None, add=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_array("words", ["a", "", "熊猫🐼"])
    writer.add_array("numbers", [1, -2, 3])
    writer.add_array("nested", [[1.5], [2.5, 3.5]])
    add(writer)
    for name, array in (sample_arrays() if arrays is None else arrays).items():
        quantized = gguf.GGMLQuantizationType.Q8_0 if array.dtype == np.uint8 else None
        writer.add_tensor(name, array, raw_dtype=quantized)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def string(text):
    return struct.pack("<Q", len(text)) + text


def key(name, kind, payload):
    return string(name) + struct.pack("<I", kind) + payload


def tensor(name, sizes, kind=0, offset=0):
    return string(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def packed(keys=(), tensors=(), version=3):
    start = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    return start + b"".join(keys) + b"".join(tensors) + bytes(512)
