import json
import sys

import pytest
from support.memory_cases import no_other_models  # noqa: F401
from support.processes import python
from support.processes import stoker as run

import stoker
from stoker.files.gguf import open_gguf
from stoker.measure.fitting import fitting
from stoker.options import Loading


@pytest.fixture(scope="module")
def file(smollm_f16):
    return open_gguf(smollm_f16)


def test_weights_and_kv_are_those_of_llama_cpp(file):
    result = fitting(file, 1 << 30, 2048, Loading())
    assert result.as_it_is.needs.state == 2048 * 30 * 2 * 3 * 64 * 2  # layers, K and V, heads, size, bytes
    assert (
        fitting(file, 1 << 30, 2048, Loading(kv_type="q8_0")).as_it_is.needs.state
        == 2048 * 30 * 2 * 3 * 2 * 34
    )
    header = 1_786_000
    for name, size in {"Q8_0": 144_810_976, "Q4_K_M": 105_454_048, "Q4_0": 91_726_816}.items():  # its files
        assert result.types[name].needs.weights == pytest.approx(size - header, rel=1e-3)


def test_the_longest_context_is_the_one_that_a_load_allows(file, monkeypatch):
    longest = fitting(file, 500 * 10**6, None, Loading()).as_it_is.longest_context
    fits = [fitting(file, 500 * 10**6, n, Loading()).as_it_is.fits for n in (longest, longest + 1)]
    assert fits == [True, False]
    monkeypatch.setenv("STOKER_MEMORY", "500MB")
    assert stoker.load(file.path).internals.engine.capacity == longest


def test_the_choice_is_the_most_exact_type_that_fits(file):
    types = fitting(file, 1, None, Loading()).types
    needed = {name: fit.needs.total + fit.needs.margin for name, fit in types.items()}
    amounts = (1 << 40, needed["Q8_0"], needed["Q8_0"] - 1, min(needed.values()) - 1)
    assert [fitting(file, n, None, Loading()).choice for n in amounts] == ["Q8_0", "Q8_0", "Q6_K", None]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_estimate_is_within_a_tenth_of_a_real_peak(smollm_q8):
    program = """
        import re, sys, stoker, stoker.cli.main
        model = stoker.load(sys.argv[1], context=512)
        model.generate(model.chat_prompt([{"role": "user", "content": "coal " * 440}]), 4).text
        print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
    """
    report = json.loads(run("inspect", smollm_q8, "--fit", "8G", "-c", 512, "--json").stdout)
    assert report["bytes"]["total"] == pytest.approx(1024 * int(python(program, smollm_q8)), rel=0.1)


def test_the_command_gives_its_verdict_in_words(generated):
    assert "It fits. All 512 tokens" in run("inspect", generated, "--fit", "7,5 GiB").stdout
    assert "No type fits. Use a smaller model" in run("inspect", generated, "--fit", "20M").stdout
    assert "need --fit" in run("inspect", generated, "-c", 100).stderr


def test_a_context_past_the_models_own_is_pointed_out(generated):
    said = [run("inspect", generated, "--fit", "8G", "-c", context).stdout for context in (512, 513)]
    assert ["trained for only 512 tokens" in text for text in said] == [False, True]
