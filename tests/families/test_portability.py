import warnings

import pytest
from families.cases import CONFIGS

import stoker
from stoker.convert.quantizing.portability import warn_of_ignored_settings
from stoker.files.gguf import open_gguf

# The cases in which tools/make_family_goldens.py finds that llama.cpp runs another model.
IGNORED = {
    "llama-yarn": "yarn_truncate and .*yarn_beta_fast and .*yarn_beta_slow",
    **dict.fromkeys(["mistral", "ministral", "qwen2-window", "phi3"], r"sliding_window \(past 24 tokens"),
    "smollm3-window": "sliding_window .* and attention.rope_pattern",
    "qwen3moe-unnormed": "norm_topk_prob",
    "gpt-oss": "yarn_truncate",
    "gpt-oss-clamped": "swiglu_alpha and .*swiglu_limit",
    "gemma3-text": "query_pre_attn_scalar",
}


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in IGNORED])
def test_a_model_that_llama_cpp_runs_alike_gets_no_warning(converted, name):
    file = open_gguf(converted(name))
    with warnings.catch_warnings(action="error"):
        warn_of_ignored_settings(file)


@pytest.mark.parametrize("name", IGNORED)
def test_quantizing_names_the_settings_that_llama_cpp_ignores(converted, name, tmp_path):
    with pytest.warns(stoker.StokerWarning, match=f"llama.cpp ignores .*{IGNORED[name]}"):
        stoker.quantize(converted(name), tmp_path / "copy.gguf", "F16", progress=False)
