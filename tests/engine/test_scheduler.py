from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.engine.requests.scheduler import CHUNK_BESIDE_STREAMS, Scheduler


@dataclass(eq=False)
class Job:
    prompt: int
    limit: int = 1
    made: int = 0
    seen: int = 0
    wanted: bool = True
    indivisible: int = 0

    known = property(lambda self: self.prompt + self.made)
    ready = property(lambda self: self.known - self.seen)
    streaming = property(lambda self: self.made > 0)


def pages(tokens):
    return -(-tokens // 8)


def running(*jobs, batch=256, budget=10**6):
    scheduler = Scheduler(batch, budget, pages)
    scheduler.waiting.extend(jobs)
    scheduler.admit()
    return scheduler


def test_a_lone_prompt_takes_whole_steps():
    job = Job(1000)
    assert running(job).shares() == {job: 256}


def test_a_stream_keeps_moving_beside_a_long_prompt():
    long, stream = Job(1000), Job(10, made=5, seen=14)
    assert running(long, stream).shares() == {stream: 1, long: CHUNK_BESIDE_STREAMS}
    stream.wanted = False
    assert running(long, stream).shares() == {stream: 1, long: 255}


def test_a_short_prompt_passes_a_long_one_without_starving_it():
    long, *short = Job(1000), *(Job(100) for _ in range(3))
    assert running(long, *short).shares() == {long: 128, short[0]: 100, short[1]: 28}


def test_a_prompt_that_is_waited_for_goes_before_one_that_is_not():
    unread, read = Job(1000, wanted=False), Job(300)
    assert running(unread, read).shares() == {read: 256}


def test_the_youngest_gives_way_and_is_not_overtaken():
    old, young, late = Job(16), Job(16), Job(1)
    scheduler = running(old, young, late, budget=4)
    assert (scheduler.running, scheduler.preempt()) == ([old, young], [])
    old.made = 1
    assert (scheduler.preempt(), scheduler.admit()) == ([young], [])
    scheduler.remove(old)
    assert scheduler.admit() == [young, late]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(1, 90), st.integers(1, 30)), min_size=1, max_size=12),
    st.integers(1, 70),
    st.integers(pages(120), 60),
)
def test_every_job_ends_within_the_batch_and_the_budget(requests, batch, budget):
    scheduler, jobs = Scheduler(batch, budget, pages), [(at, Job(*sizes)) for at, *sizes in requests]
    work = sum(job.prompt + job.limit for _, job in jobs)
    for step in range(31 + work * len(jobs)):
        scheduler.waiting.extend(job for at, job in jobs if at == step)
        for job in scheduler.preempt():
            job.seen = 0
        scheduler.admit()
        shares = scheduler.shares()
        assert bool(shares) == bool(scheduler.running or scheduler.waiting)
        assert sum(shares.values()) <= batch
        for job, count in shares.items():
            assert 0 < count <= job.ready
            job.seen += count
        assert sum(pages(job.seen) for _, job in jobs if job.made < job.limit) <= budget
        for job in shares:
            job.made += not job.ready
            if job.made == job.limit:
                scheduler.remove(job)
        if all(job.made == job.limit for _, job in jobs):
            return
    raise AssertionError("some job never ended")
