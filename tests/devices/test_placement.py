"""What goes to a GPU, which needs none to tell."""

import json
import sys

import pytest
from support.processes import python
from support.processes import stoker as command

import stoker
from stoker.devices.placement import Placer
from stoker.families import describe
from stoker.files.gguf import open_gguf
from stoker.measure.synthetic import write_model


def test_less_room_takes_experts_off_first_and_then_the_first_layers(tmp_path):
    write_model(path := tmp_path / "experts.gguf", ["Q8_0"], "qwen35moe")
    file = open_gguf(path)
    placer, room, seen = Placer(describe(file, None, "F16"), file.tensors, 512, 8, 0), sys.maxsize, []
    while placed := placer.best(room):
        seen.append(str(placed))
        room, last = placed.nbytes - 1, placed
    assert seen == [
        "all layers",
        "all layers but the experts of 1",
        "all layers but the experts of 2",
        "1 of 2 layers but the experts of 1",
    ]
    assert {x.name.split(".")[1] for x in last.linears if x.name.startswith("blk")} == {"1"}
    assert last.state == 512 * 2 * (2 * 32) * 2  # tokens, keys and values, two heads of 32, halves
    whole = placer.best(sys.maxsize)
    smaller = placer.best(sys.maxsize, largest=whole.largest - 1)
    assert whole.largest == max(file.tensors[x.tensor].nbytes for x in whole.linears)
    assert not any(x.experts for x in smaller.linears)


def test_inspect_counts_a_gpus_memory(smollm_q8):
    def report(*flags):
        return json.loads(command("inspect", smollm_q8, "--fit", "1G", "--json", *flags).stdout)

    alone, whole, part = report(), report("--gpu-memory", "4G"), report("--gpu-memory", "200M")
    assert (whole["gpu"]["layers"], whole["bytes"]["state"]) == (30, 0)
    assert whole["gpu"]["bytes"]["state"] == alone["bytes"]["state"]
    assert whole["bytes"]["weights"] == 49152 * 576 * 34 // 32  # the table of tokens
    assert 0 < part["gpu"]["layers"] < 30
    assert part["gpu"]["bytes"]["total"] <= part["gpu"]["room"]
    assert "takes all layers" in command("inspect", smollm_q8, "--fit", "1G", "--gpu-memory", "4G").stdout


def test_without_the_extra_nothing_of_it_is_loaded_and_a_named_device_says_what_to_install(generated):
    program = """
        import sys, stoker
        sys.modules["pyopencl"] = None
        print(stoker.load(sys.argv[1]).device, [name for name in sys.modules if "devices.opencl" in name])
        try:
            stoker.load(sys.argv[1], device="gpu")
        except stoker.DeviceError as error:
            print(error)
    """
    printed = python(program, generated, STOKER_DEVICE="")
    assert printed == 'cpu []\nA GPU needs the extra gpu: pip install "stoker[gpu]".\n'


def test_a_device_of_another_program_is_refused_with_the_choices(generated):
    with pytest.raises(stoker.InputError, match=r"auto, cpu, gpu.*not 'CUDA0'"):
        stoker.load(generated, device="CUDA0")
