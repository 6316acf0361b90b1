"""Dynamic batching, with no model and no clock: each batch is held until the test lets it go."""

import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.processes import python

from stoker import StokerError
from stoker.cancel import Cancelled, cancelled_by
from stoker.engine.gatherer import Gatherer

PATIENCE = 60
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


class Held:
    """Items are strings that cost their length."""

    def __init__(self, budget, **more):
        self.gatherer = Gatherer(self._run, len, budget, **more)
        self._started, self._permits = queue.SimpleQueue(), threading.Semaphore(0)
        self._pool = ThreadPoolExecutor(8)

    def _run(self, batch):
        self._started.put(list(batch))
        assert self._permits.acquire(timeout=PATIENCE)
        if "bad" in batch:
            raise ValueError("bad input")
        return [item.upper() for item in batch]

    def start(self, *items):
        """Calls an idle gatherer, and gives the batch that it starts."""
        return self._pool.submit(self.gatherer.map, items), self._started.get(timeout=PATIENCE)

    def join(self, *items):
        """Calls it during a batch."""
        before = len(self.gatherer._arrivals)
        future = self._pool.submit(self.gatherer.map, items)
        while len(self.gatherer._arrivals) == before and not future.done():
            time.sleep(0.001)
        return future

    def next_batch(self):
        self._permits.release()
        return self._started.get(timeout=PATIENCE)

    def finish(self):
        self._permits.release(1000)
        self._pool.shutdown()


def test_a_lone_call_starts_at_once_and_those_that_come_meanwhile_share_a_batch():
    held = Held(10)
    first, batch = held.start("a")
    assert batch == ["a"]
    others = [held.join("b", "cc"), held.join("ddd")]
    assert held.next_batch() == ["b", "cc", "ddd"]
    held.finish()
    assert [call.result() for call in (first, *others)] == [["A"], ["B", "CC"], ["DDD"]]


def test_a_small_call_is_in_the_next_batch_beside_a_huge_one():
    held = Held(4)
    huge, _ = held.start(*"h" * 1000)
    small = held.join("s", "t")
    assert held.next_batch() == ["s", "t", "h", "h"]
    held.next_batch()
    assert small.result(PATIENCE) == ["S", "T"]
    assert not huge.done()
    held.finish()
    assert huge.result() == ["H"] * 1000


def test_an_item_as_large_as_the_budget_is_not_starved_and_a_larger_one_runs_alone():
    held = Held(4)
    held.start(*"h" * 100)
    held.join("full")
    held.join("larger")
    assert [held.next_batch() for _ in range(3)] == [["full"], ["h"] * 4, ["larger"]]
    held.finish()


def test_large_calls_end_in_the_order_of_arrival_whatever_small_ones_come():
    held = Held(4)
    held.start(*"a" * 10)
    held.join(*"b" * 6)
    held.join(*"c" * 5)
    for _ in range(3):
        held.join("s", "s")
    assert ["".join(held.next_batch()) for _ in range(6)] == ["ssss", "aaaa", "ssaa", "bbbb", "bbcc", "ccc"]
    held.finish()


def test_a_cancelled_call_leaves_during_a_batch_and_its_other_items_never_run():
    held, signal = Held(2), threading.Event()
    held.start("a")

    def cancellable():
        with cancelled_by(signal):
            held.gatherer.map("bcd")

    call = held._pool.submit(cancellable)
    while not held.gatherer._arrivals:
        time.sleep(0.001)
    assert held.next_batch() == ["b", "c"]
    other = held.join("x", "y")
    signal.set()
    assert isinstance(call.exception(PATIENCE), Cancelled)
    assert held.next_batch() == ["x", "y"]
    held.finish()
    assert other.result() == ["X", "Y"]
    assert held._started.empty()


def test_a_bad_item_fails_only_its_own_call():
    held = Held(20)
    held.start("a")
    calls = [held.join("b"), held.join("c", "bad"), held.join("d")]
    assert held.next_batch() == ["b", "c", "bad", "d"]
    held.finish()
    assert (calls[0].result(), calls[2].result()) == (["B"], ["D"])
    with pytest.raises(ValueError, match="bad input"):
        calls[1].result()
    assert held.gatherer.map(["e"]) == ["E"]


def test_a_full_queue_refuses_and_then_recovers():
    held = Held(10, most_callers=2)
    held.start("a")
    second = held.join("b")
    with pytest.raises(StokerError, match="queue is full: 2 calls"):
        held.gatherer.map(["c"])
    held.finish()
    assert second.result() == ["B"]
    assert held.gatherer.map(["c"]) == ["C"]


def test_a_function_that_miscounts_or_calls_itself_is_an_error():
    with pytest.raises(StokerError, match="1 results for 2 inputs"):
        Gatherer(lambda batch: batch[:1], len, 10).map("ab")
    circular = Gatherer(lambda batch: circular.map(batch), len, 10)
    with pytest.raises(StokerError, match="inside its own batch"):
        circular.map("a")
    assert circular.map([]) == []


@settings(max_examples=25)
@given(st.lists(st.lists(st.text("abc", max_size=9), max_size=30), max_size=8), st.integers(1, 20))
def test_every_caller_gets_its_own_results_in_order_within_the_budget(calls, budget):
    batches = []
    gatherer = Gatherer(lambda batch: batches.append(batch) or [item.upper() for item in batch], len, budget)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(gatherer.map, calls)) == [[item.upper() for item in call] for call in calls]
    assert all(len(batch) == 1 or sum(map(len, batch)) <= budget for batch in batches)
    assert sum(map(len, batches)) == sum(map(len, calls))


ENDLESS = """
    import os, signal, threading, time
    from stoker.engine.gatherer import Gatherer
    from stoker.devices.cpu.jit.pool import Plan

    started = threading.Event()

    def run(batch):
        try:
            while "endless" in batch:
                started.set()
                Plan([]).run(1)
                time.sleep(0.001)
        finally:
            print("ended", *batch, flush=True)
        return batch

    gatherer = Gatherer(run, lambda item: 1, 1)
"""


@posix_only
def test_ctrl_c_ends_its_own_work_and_no_other():
    program = """
    def other():
        started.wait()
        threading.Thread(target=gatherer.map, args=(["other"],)).start()
        while gatherer.callers < 2:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=other).start()
    try:
        gatherer.map(["endless", "dropped"])
    except KeyboardInterrupt:
        while gatherer.callers:
            time.sleep(0.001)
        gatherer.map(["later"])
    """
    assert python(ENDLESS + program).splitlines() == ["ended endless", "ended other", "ended later"]


@posix_only
def test_a_fork_during_a_batch_works_and_exit_waits_for_the_batch_to_stop():
    program = """
    threading.Thread(target=gatherer.map, args=(["endless"],), daemon=True).start()
    started.wait()
    if not os.fork():
        os._exit(gatherer.map(["child"]) != ["child"])
    assert os.wait()[1] == 0
    """
    assert python(ENDLESS + program).splitlines() == ["ended child", "ended endless"]
