"""The sampling defaults that a model's makers state in generation_config.json."""

from typing import Any

import numpy as np

from stoker.files.metadata import Metadata
from stoker.options import (
    Sampling,
    options_of,
)


def sampling_metadata(generation: Metadata) -> dict[str, Any]:
    values = {
        option.stated: generation.number(name, low=0, high=1 if option.within == (0, 1) else 1e6)
        for name, option in options_of(Sampling).items()
        if option.stated and option.type is float and name in generation
    }
    if "top_k" in generation:
        values["top_k"] = max(0, generation.integer("top_k", low=-1))  # vLLM writes -1 for no limit
    if not generation.flag("do_sample", True):
        values["temp"] = 0.0
    suppressed = generation.get("suppress_tokens", [])
    if not isinstance(suppressed, list) or not all(type(t) is int and 0 <= t < 2**31 for t in suppressed):
        raise generation.wrong("suppress_tokens", "a list of token ids")
    banned = {"tokenizer.ggml.suppress_tokens": np.array(suppressed, np.int32)} if suppressed else {}
    return {**{f"general.sampling.{key}": value for key, value in values.items()}, **banned}
