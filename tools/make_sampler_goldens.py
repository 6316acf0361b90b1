"""Records what llama.cpp's samplers make of tests/support/sampler_cases.py. Needs llama-cpp-python.

python tools/make_sampler_goldens.py
"""

import ctypes
import json
import sys
from pathlib import Path

import llama_cpp as peer
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import sampler_cases as cases

from stoker.sources.resolving import resolve


def applied(sampler, logits):
    """The logit of each token that is left."""
    tokens = (peer.llama_token_data * len(logits))(*((i, x, 0) for i, x in enumerate(logits.tolist())))
    array = peer.llama_token_data_array(tokens, len(logits), -1, False)
    peer.llama_sampler_apply(sampler, ctypes.byref(array))
    return {each.id: each.logit for each in array.data[: array.size] if np.isfinite(each.logit)}


def sampler_for(settings):
    match settings:
        case {"typical_p": share}:
            return peer.llama_sampler_init_typical(share, 0)
        case {"top_n_sigma": count}:
            return peer.llama_sampler_init_top_n_sigma(count)
        case {"xtc_probability": chance, "xtc_threshold": threshold}:
            return peer.llama_sampler_init_xtc(chance, threshold, 0, 1)
        case {"dynatemp_range": reach, "dynatemp_exponent": exponent}:
            return peer.llama_sampler_init_temp_ext(1, reach, exponent)
        case {"mirostat": 1, "mirostat_tau": target}:
            return peer.llama_sampler_init_mirostat(len(cases.LOGITS), 1, target, 0.1, 100)
    return peer.llama_sampler_init_mirostat_v2(1, settings["mirostat_tau"], 0.1)


def penalties(model, text, allowed, window, breakers):
    texts = (ctypes.c_char_p * len(breakers))(*(each.encode() for each in breakers))
    vocabulary = peer.llama_model_get_vocab(model.model)
    sampler = peer.llama_sampler_init_dry(vocabulary, 0.8, 1.75, allowed, window, texts, len(breakers))
    for token in model.tokenize(text.encode(), add_bos=False):
        peer.llama_sampler_accept(sampler, token)
    return {token: -x for token, x in applied(sampler, np.zeros(model.n_vocab())).items() if x}


model = peer.Llama(str(resolve("HuggingFaceTB/SmolLM2-135M-Instruct")), vocab_only=True, verbose=False)
narrowed = (applied(sampler_for(settings), cases.LOGITS) for settings in cases.NARROWING)
golden = {
    "narrowing": [{token: round(x, 5) for token, x in each.items()} for each in narrowed],
    "repeating": [penalties(model, *case) for case in cases.REPEATING],
}
cases.GOLDEN.write_text(json.dumps(golden, separators=(",", ":")) + "\n")
