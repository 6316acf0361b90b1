import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.processes import python

from stoker.devices.cpu.jit import pool
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.machine import host
from stoker.devices.cpu.jit.pool import Plan
from stoker.devices.cpu.jit.types import F32, I64
from stoker.devices.cpu.jit.worker import _float_mode, _set_float_mode
from stoker.devices.cpu.targets import choose_target

TARGET = choose_target()


@kernel
def add_mirrored(k):
    source, out, last = k.array("source", I64), k.array("out", I64), k.integer("last")
    with k.loop(k.begin, k.end) as index:
        out[index] += source[last - index] + 1


@kernel
def wait_for_flag(k):
    with k.repeat() as leave_if:
        k.array("entered", I64).exchange(1)
        leave_if(k.array("flag", I64).atomic_load() > 0)


def check_random_plan(seed, threads):
    """Each phase reads what other threads wrote in the one before, and adds: a unit run twice shows."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 300))
    actual = np.zeros((40, size), np.int64)
    expected, phases = actual.copy(), []
    for row in range(1, len(actual)):
        cuts, calls = sorted([0, size, *rng.integers(0, size + 1, 2).tolist()]), []
        for start, stop in itertools.pairwise(cuts):
            arguments = {"source": actual[row - 1], "out": actual[row, start:], "last": size - 1 - start}
            calls.append(add_mirrored(TARGET).bind(stop - start, **arguments))
        phases += [calls, [add_mirrored(TARGET).bind(0, source=None, out=None, last=0)]]
    plan = Plan(phases)
    for _ in range(10):
        plan.run(threads)
        for row in range(1, len(actual)):
            expected[row] += expected[row - 1, ::-1] + 1
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("threads", [1, 2, 3, 9])
def test_every_unit_runs_once_and_after_the_phase_before(threads):
    for seed in range(15):
        check_random_plan(seed, threads)


def test_python_threads_take_turns():
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(check_random_plan, range(24), [1, 2, 3, 4] * 6))


@kernel
def meet(k):
    """Each unit waits, for a bounded time, until all have begun: only threads side by side can."""
    arrived, met, units = k.array("arrived", I64), k.array("met", I64), k.integer("units")
    arrived.atomic_add(k.constant(I64, 1))
    spins = k.variable(I64)
    with k.repeat() as leave_if:
        spins.value += 1
        leave_if(arrived.atomic_load().equals(units) | (spins.value > 10**10))
    met.atomic_add(arrived.atomic_load())


def check_threads_meet(threads, long):
    arrived, met = np.zeros((2, 1), np.int64)
    Plan([[meet(TARGET).bind(threads, arrived=arrived, met=met, units=threads)]]).run(threads, long=long)
    assert met[0] == threads * threads


def worker_states():
    python_threads = {thread.native_id for thread in threading.enumerate()}
    tasks = [task for task in Path("/proc/self/task").iterdir() if int(task.name) not in python_threads]
    try:
        return [(task / "stat").read_text().rpartition(")")[2].split()[0] for task in tasks]
    except OSError:  # a long step's leader has just ended
        return []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep_and_wake_again():
    for long in (False, True, False):
        check_threads_meet(3, long)
        deadline = time.monotonic() + 30
        while set(worker_states()) != {"S"}:
            assert time.monotonic() < deadline, worker_states()
            time.sleep(0.01)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_long_step_before_its_next_phase():
    entered, flag, later = np.zeros((3, 1), np.int64)
    waiting = wait_for_flag(TARGET).bind(1, entered=entered, flag=flag)
    plan = Plan([[waiting], [add_mirrored(TARGET).bind(1, source=flag, out=later, last=0)]])

    def interrupt():
        while not entered[0]:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        deadline = time.monotonic() + 30
        while not pool._pool._board[pool._WORD["abort"]] and time.monotonic() < deadline:
            time.sleep(0.001)
        flag[0] = 1

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        plan.run(2, long=True)
    signal.signal(signal.SIGINT, previous)
    assert later[0] == 0
    plan.run(2, long=True)
    assert later[0] == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_bursts_of_interrupts_leave_a_reply_right_or_cancelled(generated):
    program = """
        import random, signal, sys, stoker
        from stoker.models import decoder
        decoder._LONG_STEP = 0
        model, rng, armed, cancelled = stoker.load(sys.argv[1], threads=2), random.Random(0), [], 0
        letters = {token: 9 for token in range(100, 126)}
        ask = lambda: model.generate([7] * 70, 8, seed=1, logit_bias=letters)
        expected = ask().text

        def interrupt(*details):
            if armed:
                armed.pop()
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        for _ in range(600):
            reply = ask()
            try:
                try:
                    armed[:] = [1, 1]
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 6e-3), rng.uniform(2e-5, 2e-4))
                    reply.text
                finally:
                    del armed[:]
            except KeyboardInterrupt:
                del armed[:]
            signal.setitimer(signal.ITIMER_REAL, 0)
            cancelled += reply.finish_reason == "cancelled"
            assert reply.text == expected[: len(reply.text) if reply.finish_reason == "cancelled" else None]
        print(cancelled > 0, ask().text == expected)
    """
    assert python(program, generated) == "True True\n"


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_a_forked_child_gets_a_pool_and_pages_of_its_own(generated):
    program = """
        import os, sys, stoker
        model = stoker.load(sys.argv[1], threads=2)
        expected = model.generate("parent", 80, min_tokens=80, seed=1).tokens
        started = model.generate("parent", 80, min_tokens=80, seed=1)
        next(iter(started))
        if (child := os.fork()) == 0:
            started.close()
            same = model.generate("parent", 80, min_tokens=80, seed=1).tokens == expected
            model.logits(list(range(200)))
            os._exit(0 if same else 1)
        print(os.waitpid(child, 0)[1], started.tokens == expected)
    """
    assert python(program, generated) == "0 True\n"


@pytest.mark.skipif(not host().is_x86, reason="sets x86's flush-to-zero bits")
def test_a_callers_float_mode_changes_nothing_and_is_left_as_it_was():
    @kernel
    def swap_mode(k):
        k.array("previous", I64)[0] = _float_mode(k).to(I64)
        _set_float_mode(k, k.integer("mode").to(_float_mode(k).type))

    @kernel
    def halve(k):
        k.array("values", F32)[0] *= 0.5

    previous, values = np.zeros(1, np.int64), np.float32([2.0**-130])
    plan = Plan([[halve(TARGET).bind(1, values=values)]])
    swap_mode(TARGET).bind(1, previous=previous, mode=0x9FC0).run_here()
    try:
        plan.run(1)
    finally:
        swap_mode(TARGET).bind(1, previous=previous, mode=0x1F80).run_here()
    assert previous[0] & ~0x3F == 0x9FC0
    assert values[0] == 2.0**-131
