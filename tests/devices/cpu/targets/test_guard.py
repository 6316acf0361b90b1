import inspect
import sys

import pytest

import stoker
from stoker.devices.cpu import targets
from stoker.devices.cpu.jit import rehearsal
from stoker.devices.cpu.jit.machine import host
from stoker.devices.cpu.targets import FASTEST_FIRST, available_targets, choose_target, guard
from stoker.devices.cpu.targets.base import Target
from stoker.devices.cpu.targets.probe import Probe
from stoker.measure import selftest
from stoker.measure.synthetic import write_model

Fastest = type(available_targets()[0])
METHODS = [name for name, _ in inspect.getmembers(Target, inspect.isfunction) if not name.startswith("_")]


class Wrong(Fastest):
    name = "wrong"

    def dot(self, run, inputs):
        return [total + 1 for total in super().dot(run, inputs)]


class Illegal(Fastest):
    name = "illegal"

    def half_to_float(self, halves):
        halves.listing.declare("llvm.trap", "void", [])
        halves.listing.emit("call void @llvm.trap()")
        return super().half_to_float(halves)


@pytest.fixture
def first_start(tmp_path, monkeypatch):
    """Gives a function that starts anew with only the cache, and with a target as the CPU's fastest."""

    def start(kind):
        guard._fault.cache_clear()
        monkeypatch.setenv("STOKER_HOME", str(tmp_path))
        monkeypatch.setattr(targets, "FASTEST_FIRST", (kind, Target))

    monkeypatch.delenv("STOKER_TARGET", raising=False)
    yield start
    guard._fault.cache_clear()


def test_a_good_target_is_checked_once(first_start, monkeypatch, recwarn):
    checks = []
    monkeypatch.setattr(
        guard, "_check", lambda target, check=guard._check: checks.append(target) or check(target)
    )
    for _ in range(2):
        first_start(Fastest)
        assert choose_target() == Fastest(host())
    assert (checks, list(recwarn)) == ([Fastest(host())], [])


def test_a_wrong_target_gives_way_to_portable_and_fails_the_selftest(first_start, monkeypatch, tmp_path):
    write_model(generated := tmp_path / "model.gguf", ["Q8_0"])
    right = stoker.load(generated).logits([1, 2, 3])
    first_start(Wrong)
    with pytest.warns(stoker.StokerWarning, match="The wrong kernels .*: wrong results from dot. "):
        model = stoker.load(generated)
    assert (model.target, model.logits([1, 2, 3]).tobytes()) == ("portable", right.tobytes())
    first_start(Wrong)
    monkeypatch.setattr(guard, "_check", None)  # a later start warns again, without a check
    with pytest.warns(stoker.StokerWarning, match="wrong results"):
        trial = next(selftest.trials())
    assert (trial.target, trial.passed) == ("wrong", False)


def test_an_illegal_instruction_is_survived_even_in_the_portable_target(first_start, monkeypatch):
    first_start(Illegal)
    monkeypatch.setattr(guard, "Target", Illegal)
    with pytest.warns(stoker.StokerWarning, match="they crashed"):
        assert choose_target().machine == host().plain()


@pytest.mark.parametrize("executable", ["", "/no/such/python"])
def test_without_another_python_the_check_runs_here(first_start, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert rehearsal.rehearse(Probe(Wrong(host())).builder, b"", 0) is None
    assert guard._check(Wrong(host())) == "wrong results from dot"


def test_the_check_asks_about_every_method_that_a_target_has_of_its_own():
    """A new method needs a question in probe.py."""
    own = {
        name for name in METHODS for kind in FASTEST_FIRST if getattr(kind, name) is not getattr(Target, name)
    }
    assert {"dot", "look_up"} <= own <= set(Probe(Target(host())).mistakes(b""))
