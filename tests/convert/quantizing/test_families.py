"""Every family's tiny checkpoint, from safetensors to a calibrated file."""

import numpy as np
import pytest
from convert.quantizing.cases import TEXT, decoded
from families import tiny
from families.cases import CONFIGS

import stoker
from stoker.convert.recipes import tensor_types
from stoker.files.gguf import open_gguf


@pytest.mark.filterwarnings("ignore::stoker.StokerWarning")
@pytest.mark.parametrize("name", CONFIGS)
def test_it_quantizes_with_calibration_and_runs(name, tmp_path, out, monkeypatch):
    folder = tiny.write_checkpoint(tmp_path / name, CONFIGS[name], tiny.recorded(name)["shapes"])
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    stoker.quantize(folder, out, "Q5_K_M", calibrate=TEXT, calibration_tokens=128)
    original = tiny.convert(folder)
    before, after = decoded(original), decoded(out)
    assert after.keys() == before.keys()
    for tensor, (kind, values) in after.items():
        assert np.abs(values - before[tensor][1]).max() <= 0.25 * np.abs(values).max(), tensor
        assert kind == "F32" or not any(part in tensor for part in ("norm", "gate_inp", "conv1d", "bias"))
    logits = [stoker.load(path).logits(range(40)).ravel() for path in (original, out)]
    assert np.corrcoef(logits)[0, 1] > 0.9


def test_values_fused_with_a_gate_count_as_values(tmp_path):
    """As llama-quantize has it for this file."""
    folder = tiny.write_checkpoint(tmp_path / "model", CONFIGS["qwen35"], tiny.recorded("qwen35")["shapes"])
    kinds = tensor_types(open_gguf(tiny.fused_like_llama_cpp(tiny.convert(folder), "qwen35")), "Q5_K_M")
    assert (kinds["blk.1.attn_v.weight"].name, kinds["blk.2.attn_qkv_gate.weight"].name) == ("Q5_1", "Q8_0")
