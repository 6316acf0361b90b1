"""Continuous batching: each round, requests join and leave, and one step moves all that run."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stoker.engine.cache.commons import Share
from stoker.engine.cache.prefixes import PrefixCache
from stoker.engine.drafts import Guesser
from stoker.engine.engine import Advance, Engine, Retreated
from stoker.engine.requests.generation import Choice, Generation
from stoker.engine.requests.job import Job
from stoker.engine.requests.reuse import follow, resume
from stoker.engine.requests.scheduler import Scheduler
from stoker.engine.speculation import MOST_DRAFTED, Pace
from stoker.errors import DeviceError, StokerError
from stoker.models.device import Brake, Braked

_MOST_SPECULATING = 2  # with more streams a step is bound by arithmetic, and a guess costs a whole token
_MOST_REPLAYED = 3  # a recurrence reads right guesses again after a wrong one, and may guess in that step too
_TOKENS_BEFORE_DRAFT = 24
_RETRY_SECONDS = 0.02  # while another model has the memory
_GLANCE_SECONDS = 0.001
_MASK_SHARE = 0.1  # of a step's time: the others wait no longer for a request's grammar
_MASK_SECONDS_ALONE = 0.05


class Batcher:
    """One thread at a time calls `round`. Any may add to `arrivals`."""

    def __init__(self, engine: Engine, cache_bytes: int, draft: Guesser | None = None) -> None:
        self.engine = engine
        self.cache = PrefixCache(min(cache_bytes, engine.budget))
        engine.empty_cache = partial(self.cache.shrink, 0)
        self.arrivals: deque[Generation] = deque()
        self.scheduler: Scheduler[Job] = Scheduler(engine.decoder.batch, engine.budget, engine.state_bytes)
        self.jobs: tuple[Job, ...] = ()  # replaced, never changed: other threads read it
        self.share = Share(engine.budget, self.cache.shrink)
        self.steps: Counter[int] = Counter()  # by the number of requests in them
        self.find_draft: Callable[[], Guesser | None] | None = None
        """It is asked once, when a reply has become long enough for a draft to be worth loading."""
        self._draft = draft
        self._pace = Pace()
        self._steps_until = 0.0  # the others get as much time as an image took from them
        self._patience = _MASK_SECONDS_ALONE  # for the masks of a step

    @property
    def has_work(self) -> bool:
        active = ((job.wanted and not job.masking) or job.generation.cancelled for job in self.jobs)
        return bool(self.arrivals) or any(active)

    def round(self) -> None:
        try:
            while self.arrivals:
                self._welcome(self.arrivals[0])
                self.arrivals.popleft()
            for job in self.jobs:
                if job.outcome or job.generation.cancelled:
                    self._retire(job, [])
            if any(job.wanted for job in self.jobs):
                self._arrange()
                if self._has_room():
                    shares = self.scheduler.shares()
                    if not self._encode(beside_others=any(job.wanted for job in shares)):
                        self._step(shares)
        except Retreated:
            for job in self.jobs:  # the CPU gives the same bits, so they read their tokens again and go on
                job.stream, job.leader = self.engine.stream(), None
        except BaseException as error:
            self._fail_all(error)
        self._publish()

    def make_room(self, length: int) -> None:
        """For a stream that is no request's. Any thread may call it."""
        self.share.shrink_caches(self.scheduler.free_bytes - self.engine.state_bytes(length))

    def forget_after_fork(self) -> None:
        """Whatever another thread was changing is lost to the child, the caches' locks too."""
        self._fail_all(StokerError("This reply was begun before the process forked. Ask again."))
        self.cache = PrefixCache(self.cache.limit)
        self.share.shrink = self.cache.shrink
        self._publish()
        if self._draft:
            self._draft.forget_after_fork()

    def _has_room(self) -> bool:
        """It claims first and looks after, so that two models cannot both miss the other's claim."""
        scheduler, share = self.scheduler, self.share
        self._publish()
        scheduler.budget = share.room
        if scheduler.free_bytes >= 0:
            return True
        if len(scheduler.running) > 1:  # the next round preempts
            return False
        if share.gives_way():
            self._set_aside(scheduler.preempt(keep=0))
            self._publish()
        elif not share.awaits_others():
            return True
        time.sleep(_RETRY_SECONDS)
        return False

    def _publish(self) -> None:
        """What other models need to know of this one."""
        self.share.taken = self.scheduler.budget - self.scheduler.free_bytes
        wanted = (job.generation.submitted for job in self.jobs if job.wanted)
        self.share.waited_for_since = min(wanted, default=math.inf)

    def _fail_all(self, error: BaseException) -> None:
        """For a fault that is no one request's."""
        generations = [job.generation for job in self.jobs]
        self.jobs = ()
        self.scheduler.running.clear()
        self.scheduler.waiting.clear()
        while self.arrivals:
            generations.append(self.arrivals.popleft())
        for generation in generations:
            generation.news.put(error)

    def _welcome(self, generation: Generation) -> None:
        job = Job(generation, self.engine, self._draft)
        self.jobs = (*self.jobs, job)
        self.scheduler.waiting.append(job)

    def _retire(self, job: Job, last: list[Choice]) -> None:
        """The cache has its stream before its caller hears of the end."""
        if not isinstance(job.outcome, BaseException):
            self._remember(job)
        job.close()
        self.scheduler.remove(job)
        self.jobs = tuple(other for other in self.jobs if other is not job)
        for news in (*last, job.outcome or "cancelled"):
            job.generation.news.put(news)

    def _remember(self, job: Job) -> None:
        if job.request.cache:
            self.cache.add(job.prompt.with_ids(job.tokens), job.stream)

    def _set_aside(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._remember(job)
            job.stream, job.leader = self.engine.stream(), None

    def _arrange(self) -> None:
        running = self.scheduler.running
        self.scheduler.budget = self.share.room
        self._set_aside(self.scheduler.preempt())
        for job in self.scheduler.admit():
            resume(job, self.cache, self.engine.forgets)
            follow(job, self.cache, running[: running.index(job)])
        for job in running:
            if job.leader and (job.leader[0] not in running or job.leader[0].stream.length >= job.leader[1]):
                job.leader = None
                resume(job, self.cache, self.engine.forgets)
            job.awaited = False
        for job in reversed(running):
            if job.leader and job.wanted:
                job.leader[0].awaited = True

    def _encode(self, *, beside_others: bool) -> bool:
        """Does a piece of the oldest request's next image, and gives whether it did."""
        waiting = (
            job for job in self.scheduler.running if job.prompt.spans and job.wanted and not job.leader
        )
        job, started = next((job for job in waiting if job.unencoded), None), time.perf_counter()
        if job is None or (view := job.unencoded) is None or (beside_others and started < self._steps_until):
            return False
        try:
            view.advance()
        except StokerError as error:
            if isinstance(error, DeviceError) and isinstance(
                outcome := self.engine.retreat(error), Retreated
            ):
                raise outcome from error
            job.outcome = error
            self._retire(job, [])
        timings, ended = job.generation.timings, time.perf_counter()
        timings.waiting_seconds = timings.waiting_seconds or max(started - job.generation.submitted, 0.0)
        timings.prompt_seconds += ended - started
        self._steps_until = 2 * ended - started
        return True

    def _step(self, shares: dict[Job, int]) -> None:
        if not shares:  # those that could move wait for the room of one whose mask is not done
            time.sleep(_GLANCE_SECONDS)
            return
        started, brake, total = time.perf_counter(), Brake(), sum(shares.values())
        drafts, free = self._drafts(shares)
        self.share.shrink_caches(free)
        if total == 1 == len(self.jobs) and not any(drafts.values()) and self._strode(self.jobs[0], started):
            return
        advances = []
        for job, count in shares.items():
            seen, drafted = job.stream.length, drafts.get(job, [])
            outputs = (seen + count == job.known) + len(drafted)
            job.stream.expected = job.known
            tokens = job.tokens[seen : seen + count] + drafted
            advances.append(Advance(job.stream, tokens, outputs, job.request.adapter, job.prompt.spans))
            job.generation.leave_step = partial(_brake_if_wasted, shares, brake)
        stepped = time.perf_counter()
        try:
            if any(job.generation.cancelled for job in shares):
                return
            results = self.engine.step(advances, brake)
        except Braked:
            return
        finally:
            for job in shares:
                job.generation.leave_step = None
        self.steps[len(shares)] += 1
        ended = time.perf_counter()
        if total == 1 and all(job.streaming for job in shares):
            self._pace.record(len(advances[0].tokens), ended - stepped)
        beside_others = max(_MASK_SHARE * (ended - stepped), _GLANCE_SECONDS)
        self._patience = beside_others if len(self.jobs) > 1 else _MASK_SECONDS_ALONE
        for job, logits in zip(shares, results, strict=True):
            self._advance(job, logits, drafts.get(job, []), started)
        deadline = time.perf_counter() + self._patience
        for job in shares:
            if job.masker:
                job.masker.wait(deadline)  # a late one sits out the next steps

    def _strode(self, job: Job, started: float) -> bool:
        """Scores that are not finite end a stride, and the plain step that follows reports them."""
        if not job.streaming or job.known != job.stream.length + 1 or not (stride := job.stride(self._pace)):
            return False
        stepped = time.perf_counter()
        if not (drawn := self.engine.stride(job.stream, job.tokens[-1], stride)):
            return False
        self.steps[1] += len(drawn)
        self._pace.record(1, (time.perf_counter() - stepped) / len(drawn))
        chosen, timings = [], job.generation.timings
        try:
            chosen = job.take(drawn)
        except Exception as error:
            job.outcome = error
        if job.stream.length > job.known:  # past a stop string
            job.stream.rewind(job.known - 1)
        timings.generation_seconds += time.perf_counter() - started
        has_end_token = len(drawn) == len(chosen) + 1 and drawn[-1] in job.request.end_tokens
        timings.generation_steps += len(chosen) + has_end_token
        self._deliver(job, chosen)
        return True

    def _drafts(self, shares: dict[Job, int]) -> tuple[dict[Job, list[int]], int]:
        """And the bytes of the budget that are left after them."""
        drafts, free, cost = {}, self.scheduler.free_bytes, self.scheduler.cost
        room = self.scheduler.batch - sum(shares.values())
        if len(shares) <= _MOST_SPECULATING and sum(shares.values()) <= len(shares) + _MOST_REPLAYED:
            for job, count in shares.items():
                quick = not job.masker or job.masker.seconds < self._patience
                if (
                    job.request.speculate
                    and quick
                    and job.streaming
                    and job.known == job.stream.length + count
                ):
                    if self.find_draft and job.made >= _TOKENS_BEFORE_DRAFT:
                        self._take_draft(self.find_draft)
                    most = min(room, MOST_DRAFTED)
                    if cost(job.known + most) - cost(job.known) <= free:
                        drafts[job] = job.draft(most, self._pace)
                        room -= len(drafts[job])
                        free -= cost(job.known + len(drafts[job])) - cost(job.known)
        return drafts, free

    def _take_draft(self, find: Callable[[], Guesser | None]) -> None:
        self.find_draft = None
        self._draft = find()
        for job in self.jobs:
            job.guess_with(self._draft)

    def _advance(self, job: Job, logits: NDArray[np.float32], drafted: list[int], started: float) -> None:
        timings, streaming, chosen = job.generation.timings, job.streaming, []
        try:
            chosen = job.choose(logits, drafted, time.perf_counter() + self._patience) if len(logits) else []
            job.observe()
        except Exception as error:
            job.outcome = error
        if drafted:  # a recurrence goes back to the step's start, and replays what was right in the next
            job.stream.rewind(job.stream.rewind_point(job.known - 1))
        if job.stream.length in job.marks and not job.outcome:
            job.marks.remove(job.stream.length)
            self._remember(job)
        if streaming:
            timings.generation_seconds += time.perf_counter() - started
            timings.generation_steps += bool(len(logits))
            timings.drafted_tokens += len(drafted)
            timings.accepted_tokens += max(len(chosen) - 1, 0)
        else:
            now, submitted = time.perf_counter(), job.generation.submitted
            timings.waiting_seconds = timings.waiting_seconds or max(started - submitted, 0.0)
            timings.first_token_seconds = now - submitted
            timings.prompt_seconds += now - started
        self._deliver(job, chosen)

    def _deliver(self, job: Job, chosen: list[Choice]) -> None:
        if job.outcome:
            self._retire(job, chosen)
        else:
            for choice in chosen:
                job.generation.news.put(choice)


def _brake_if_wasted(shares: dict[Job, int], brake: Brake) -> None:
    """The others lose what the step has done for them, so it ends only if half of it is for nobody."""
    if 2 * sum(count for job, count in shares.items() if job.generation.cancelled) >= sum(shares.values()):
        brake.pull()
