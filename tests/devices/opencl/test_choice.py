"""Which device a model gets, and what its faults lead to."""

import itertools
import json
import os

import pyopencl as cl
import pytest
from api.images.looking import bits
from support.processes import python
from support.processes import stoker as command

import stoker
from stoker.devices.cpu.device import Cpu
from stoker.devices.opencl import sources, timeline, trial
from stoker.engine.engine import Advance
from stoker.measure.synthetic import write_model
from stoker.models.device import EXPECTED_DIGEST, Brake, Braked
from stoker.sources.defaults import DEFAULT_EMBEDDER

pytestmark = pytest.mark.slow
SAMPLED = {"seed": 3, "min_tokens": 12, "logprobs": 0, "speculate": False}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    write_model(path := tmp_path_factory.mktemp("small") / "small.gguf", ["Q4_K"])
    return path


@pytest.fixture
def unchecked(gpu, home, monkeypatch):
    monkeypatch.setattr(gpu, "dots", list(gpu.dots))
    trial.fault.cache_clear()
    yield
    trial.fault.cache_clear()


def lose(monkeypatch, after):
    """The driver fails every launch after so many."""
    launches, enqueue = itertools.count(), cl.enqueue_nd_range_kernel

    def failing(queue, kernel, size, items):
        return enqueue(queue, kernel, size, items if next(launches) < after else (1 << 20,))

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", failing)


def with_room(monkeypatch, gpu, room):
    monkeypatch.setattr(type(gpu), "room", room)


def test_the_default_takes_only_a_real_gpu_that_is_faster(gpu, small, chosen_by_default, monkeypatch):
    assert stoker.load(small).device == "opencl:0"
    assert stoker.load(small, gpu_layers=0).device == stoker.load(small, device="none").device == "cpu"
    monkeypatch.setattr(trial, "speed_up", lambda *_: 0.9)
    assert (stoker.load(small).device, stoker.load(small, gpu_layers=99).device) == ("cpu", "opencl:0")
    monkeypatch.setattr(gpu, "is_real", False)
    assert stoker.load(small).device == "cpu"
    with pytest.warns(stoker.StokerWarning, match="-ngl.* has no effect. There is no GPU here"):
        assert stoker.load(small, gpu_layers=99).device == "cpu"
    with pytest.raises(stoker.InputError, match=r"no device opencl:77\. There are: cpu, opencl:0"):
        stoker.load(small, device="opencl:77")


def test_the_speed_is_measured_once_and_kept(gpu, home, monkeypatch):
    steps = trial._steps
    monkeypatch.setattr(trial, "_steps", lambda cpu, gpu, **_: steps(cpu, gpu, 256, 1))
    first = trial.speed_up(cpu := Cpu.chosen(1), gpu)
    monkeypatch.setattr(trial, "_steps", None)
    assert 0 < first == trial.speed_up(cpu, gpu)


def test_as_many_layers_go_as_fit(gpu, small, chosen_by_default, monkeypatch):
    one = stoker.load(small, gpu_layers=1).internals.whereabouts.gpu_bytes
    with_room(monkeypatch, gpu, one)
    assert stoker.load(small).internals.hardware.startswith("1 of 2 layers on opencl:0")
    with pytest.warns(stoker.StokerWarning, match="Stoker runs 1 of 2 layers there"):
        stoker.load(small, gpu_layers=99)
    with pytest.raises(stoker.DeviceError, match=r"has room for .*-ngl 1"):
        stoker.load(small, device="gpu", gpu_layers=2)
    with_room(monkeypatch, gpu, one - 1)
    with pytest.warns(stoker.StokerWarning, match="Stoker runs it on the CPU"):
        assert stoker.load(small).device == "cpu"


def test_what_is_counted_is_what_is_taken_and_all_of_it_comes_back(gpu, smollm_q8):
    import gc

    gc.collect()
    before = gpu.room
    with stoker.load(smollm_q8, device="opencl:0") as model:
        counted, taken = model.internals.whereabouts.gpu_bytes, before - gpu.room
    gc.collect()
    assert (taken <= counted <= 1.1 * taken, gpu.room) == (True, before)


def test_pages_past_those_of_the_load_take_further_slabs_and_give_them_back(gpu, small):
    near, far = (stoker.load(small, context=64, device=x).internals.engine for x in ("cpu", "opencl:0"))
    before, streams = gpu.room, [far.stream() for _ in range(5)]
    found = far.step([Advance(stream, [n, 9], 1) for n, stream in enumerate(streams)])
    assert [each.tobytes() for each in found] == [near.logits([n, 9])[1:].tobytes() for n in range(5)]
    ((pool,), taken) = far.pools.values(), before - gpu.room
    streams[1:] = pool.spare[:] = []
    pool.spare.clear()
    pool._device.give_back_empty()
    far.step([Advance(streams[0], [3], 1)])
    assert before - gpu.room < taken / 100


def test_a_lost_gpu_that_was_our_choice_leaves_the_reply_to_the_cpu(small, chosen_by_default, monkeypatch):
    prompt = "Hello, and a good day"  # of a new length, for which the launches are prepared again
    expected = bits(stoker.load(small, device="cpu").generate(prompt, 12, **SAMPLED))
    model = stoker.load(small)
    model.generate("Hello there", 2).text  # noqa: B018 - the prefix cache now has pages on the GPU
    lose(monkeypatch, after=150)
    with pytest.warns(
        stoker.StokerWarning, match="The driver of opencl:0 .* failed: clEnqueueNDRangeKernel.* CPU"
    ):
        assert bits(model.generate(prompt, 12, **SAMPLED)) == expected
    assert model.device == "cpu"
    assert bits(model.generate(prompt, 12, **SAMPLED)) == expected


def test_an_embedder_goes_on_with_the_cpu_too(chosen_by_default, monkeypatch):
    expected = stoker.Embedder(DEFAULT_EMBEDDER, device="cpu").embed(["Hello"])
    embedder = stoker.Embedder(DEFAULT_EMBEDDER)
    lose(monkeypatch, after=5)
    with pytest.warns(stoker.StokerWarning, match="Stoker goes on with the CPU"):
        assert embedder.embed(["Hello"]).tobytes() == expected.tobytes()


def test_a_lost_gpu_that_was_named_is_an_error(small, monkeypatch):
    model = stoker.load(small, device="opencl:0")
    lose(monkeypatch, after=50)
    with pytest.raises(stoker.DeviceError, match=r"The driver of opencl:0 .* failed"):
        model.generate("Hello", 12, **SAMPLED).text  # noqa: B018


def test_memory_that_runs_out_at_load(gpu, small, chosen_by_default, monkeypatch):
    stoker.load(small)
    allocate = gpu.allocate
    monkeypatch.setattr(gpu, "allocate", lambda nbytes, **_: allocate(2 * gpu.largest))
    with pytest.raises(stoker.DeviceError, match="has run out of its"):
        stoker.load(small, device="opencl:0")
    with pytest.warns(stoker.StokerWarning, match="has run out of its.*goes on with the CPU"):
        assert stoker.load(small).device == "cpu"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace("a * b + c", "fma(a, b, c)"), "CPU's bits in products and sums"),
        (
            lambda text: text.replace("(float)total * d)", "(float)total * d * 1.000001f)"),
            "a generated model",
        ),
        (lambda text: text + "nonsense", "cannot build the kernel probe: .*nonsense"),
    ],
)
def test_a_device_that_fails_its_check_is_not_used(
    gpu, small, chosen_by_default, unchecked, monkeypatch, damage, cause
):
    whole = sources.with_dot
    monkeypatch.setattr(sources, "with_dot", lambda *parts: damage(whole(*parts)))
    monkeypatch.setattr(gpu, "_programs", {})
    with pytest.warns(stoker.StokerWarning, match=f"{cause}.*goes on with the CPU"):
        assert stoker.load(small).device == "cpu"
    with pytest.raises(stoker.DeviceError, match=cause):
        stoker.load(small, device="opencl:0")


def test_a_dot_product_that_does_not_build_or_is_wrong_gives_way_to_the_next(gpu, unchecked):
    plain = sources.DOTS[""]
    gpu.dots[:] = ["return no_such_function(a);", "return total;", plain]
    assert (trial._arithmetic_fault(gpu), gpu.dots) == ("", [plain])


def test_a_braked_step_ends_early_and_moves_nothing(small, monkeypatch):
    near, far = (stoker.load(small, device=x).internals.engine for x in ("cpu", "opencl:0"))
    stream, brake, launched, enqueue = far.stream(), Brake(), [], cl.enqueue_nd_range_kernel
    monkeypatch.setattr(
        cl, "enqueue_nd_range_kernel", lambda *how: (launched.append(brake.pull()), enqueue(*how))
    )
    with pytest.raises(Braked):
        far.step([Advance(stream, [1, 2, 3], 1)], brake)
    assert 0 < len(launched) <= timeline._BURST
    assert far.step([Advance(stream, [4, 5], 2)])[0].tobytes() == near.logits([4, 5]).tobytes()


def test_a_step_reads_from_the_device_once(gpu, small, monkeypatch):
    for layers in (1, 2):
        engine, reads = stoker.load(small, device="opencl:0", gpu_layers=layers).internals.engine, []
        monkeypatch.setattr(gpu, "read", lambda *what, reads=reads: reads.append(what))
        engine.step([Advance(engine.stream(), [1, 2], 1)])
        assert len(reads) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_is_told_why(small):
    program = """
        import os, sys, stoker
        model = stoker.load(sys.argv[1], device="opencl:0")
        if not os.fork():
            try:
                model.logits([1])
            except stoker.DeviceError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "cannot be used in a forked process" in python(program, small)


def test_the_commands(small, tmp_path):
    listed = json.loads(command("devices", "--json").stdout)
    assert [(each["device"], each["fault"]) for each in listed[:2]] == [("cpu", ""), ("opencl:0", "")]
    assert "opencl:0" in command("devices").stdout
    flags = ["-m", small, "--device", "opencl:0", "-ngl", 1]
    assert "1 of 2 layers on opencl:0" in command("run", *flags, "--raw", "-n", 2, "Hi").stderr
    measured = json.loads(command("bench", *flags[:4], "-p", 8, "-n", 2, "-r", 1, "--json").stdout)
    assert (measured["device"], measured["generation"]["limit_per_second"] > 1e8) == ("opencl:0", True)
    no_driver = command("run", *flags, "Hi", OCL_ICD_VENDORS=str(tmp_path))
    assert (no_driver.returncode, "No OpenCL driver" in no_driver.stderr) == (1, True)


def test_selftest_covers_it():
    trials = json.loads(command("selftest", "--json", STOKER_DEVICE="").stdout)["trials"]
    assert [each["digest"] for each in trials if each["target"] == "opencl:0"] == [EXPECTED_DIGEST] * 3
