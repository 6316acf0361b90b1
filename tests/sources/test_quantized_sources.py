"""Quantizing from folders, and `:TYPE` for the types that need the quantizer."""

import pytest
from convert.checkpoints import tensor_digests

import stoker
from stoker.sources.picking.choice import Convertible, Ready, choose_original
from stoker.sources.resolving import resolve

pytestmark = pytest.mark.filterwarnings("ignore:Rows of")


@pytest.mark.parametrize("name", ["smollm", "llama2", "llama3"])
def test_safetensors_lose_nothing_on_the_way_and_leave_nothing(copy_of, home, tmp_path, name):
    folder = copy_of(name)
    direct = stoker.quantize(folder, tmp_path / "direct.gguf", "Q4_0")
    assert [path.name for path in home.glob("models/*/*") if path.name != "lock"] == []
    by_floats = stoker.quantize(resolve(f"{folder}:F32"), tmp_path / "by_floats.gguf", "Q4_0")
    assert tensor_digests(direct) == tensor_digests(by_floats)


def test_a_type_after_a_colon_is_made_once(copy_of, home, tmp_path):
    folder = copy_of("smollm")
    made = resolve(f"{folder}:q4_k_m")
    assert made.read_bytes() == stoker.quantize(folder, tmp_path / "named.gguf", "Q4_K_M").read_bytes()
    assert resolve(f"{folder}:Q4_K_M", lambda *_: pytest.fail("made again")) == made
    assert {path.name for path in home.glob("models/*/*") if path.suffix != ".seal"} == {"lock", made.name}


@pytest.mark.parametrize(
    ("names", "choice", "expected"),
    [
        (["m-Q8_0.gguf", "model.safetensors"], None, Convertible("F32")),
        (["m-Q8_0.gguf", "m-f16.gguf", "m-BF16.gguf"], None, Ready(["m-BF16.gguf"])),
        (["m-Q8_0.gguf", "m-f16.gguf"], "Q8_0", Ready(["m-Q8_0.gguf"])),
        (["model.gguf"], None, Ready(["model.gguf"])),
    ],
)
def test_the_weights_with_most_bits_are_the_source(names, choice, expected):
    assert choose_original(names, choice, "here") == expected


def test_a_type_on_a_source_of_safetensors_is_not_passed_over_in_silence(copy_of, home, tmp_path):
    with pytest.warns(stoker.StokerWarning, match="Q8_0 in the source's name"):
        stoker.quantize(f"{copy_of('smollm')}:Q8_0", tmp_path / "out.gguf", "Q4_0")
