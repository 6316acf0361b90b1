"""Inputs for llama.cpp's less usual samplers. tools/make_sampler_goldens.py records what it makes of them."""

import numpy as np
from support.paths import TESTS

GOLDEN = TESTS / "golden" / "engine" / "llama_cpp_samplers.json"
LOGITS = (np.random.RandomState(3).normal(0, 2, 300)).astype(np.float32)
NARROWING = [
    {"typical_p": 0.3},
    {"typical_p": 0.9},
    {"top_n_sigma": 1.0},
    {"xtc_probability": 1.0, "xtc_threshold": 0.04},
    {"xtc_probability": 1.0, "xtc_threshold": 0.45},
    {"dynatemp_range": 0.6, "dynatemp_exponent": 1.0},
    {"dynatemp_range": 1.5, "dynatemp_exponent": 2.5},
    {"mirostat": 1, "mirostat_tau": 3.0},
    {"mirostat": 2, "mirostat_tau": 3.0},
]
# For SmolLM2's tokenizer: a text, the allowed length, the window and the breakers.
REPEATING = [
    ("the cat sat on the mat and the cat sat on", 2, 64, ["\n"]),
    ("a b c d e a b c d x a b c d", 1, 64, ["\n"]),
    ("a b c d e a b c d x a b c d", 2, 7, ["\n"]),
    ("name: one two three four\nname: one two three", 2, 64, ["\n", ":"]),
    ("one two three\none two three", 2, 64, ["\n"]),
    ("ha ha ha ha ha ha ha ha", 2, 64, []),
]
