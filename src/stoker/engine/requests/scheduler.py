"""Who runs, and with how many tokens of the next step. It handles only integers."""

from collections import deque
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

# While someone reads a stream, a step takes no more prompt tokens than this, so that it keeps moving.
CHUNK_BESIDE_STREAMS = 48
_SHORT = 16  # a job this close to its next token is streaming: it may be replaying a rejected draft


class Schedulable(Protocol):
    @property
    def known(self) -> int:
        """The tokens of its prompt and of its reply so far."""

    @property
    def ready(self) -> int:
        """How many of them it could feed now."""

    @property
    def indivisible(self) -> int:
        """How many of the next ones must share a step, if any must."""

    @property
    def streaming(self) -> bool:
        """Whether its prompt is behind it."""

    @property
    def wanted(self) -> bool:
        """Whether someone is waiting for it. The others go along, but cause no step."""


Job = TypeVar("Job", bound=Schedulable)


class Scheduler(Generic[Job]):
    """`cost` gives the bytes of state for a count of tokens. Any job alone must fit the budget."""

    def __init__(self, batch: int, budget: int, cost: Callable[[int], int]) -> None:
        self.batch, self.budget, self.cost = batch, budget, cost
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []  # the oldest first

    @property
    def free_bytes(self) -> int:
        return self.budget - sum(self.cost(job.known) for job in self.running)

    def remove(self, job: Job) -> None:
        (self.running if job in self.running else self.waiting).remove(job)

    def preempt(self, keep: int = 1) -> list[Job]:
        """The youngest give way until the rest fit. They lose their state, and keep their place in line."""
        preempted, free = [], self.free_bytes
        while free < 0 and len(self.running) > keep:
            preempted.append(self.running.pop())
            free += self.cost(preempted[-1].known)
            self.waiting.appendleft(preempted[-1])
        return preempted

    def admit(self) -> list[Job]:
        """In order of arrival, and only with room for all that a job already knows."""
        admitted, free = [], self.free_bytes
        while self.waiting and len(self.running) < self.batch:
            free -= self.cost(self.waiting[0].known)
            if free < 0 and self.running:
                break
            admitted.append(self.waiting.popleft())
            self.running.append(admitted[-1])
        return admitted

    def shares(self) -> dict[Job, int]:
        """Streams first. Of the rest, the oldest prompt gets at least half, and the shortest go next."""
        ready = sorted((job for job in self.running if job.ready), key=lambda job: not job.wanted)
        wholes = [job for job in ready if job.indivisible]
        streams = [job for job in ready if job.streaming and job.ready <= _SHORT and job not in wholes]
        prompts = [job for job in ready if job not in streams and job not in wholes]
        shares = {job: job.indivisible for job in wholes[:1]}

        def give(job: Job, most: int) -> int:
            count = min(job.ready - shares.get(job, 0), most)
            if count:
                shares[job] = shares.get(job, 0) + count
            return count

        room = self.batch - sum(shares.values())
        for job in streams:
            room -= give(job, room)
        if any(job.wanted for job in streams):
            room = min(room, CHUNK_BESIDE_STREAMS)
        if prompts:
            room -= give(prompts[0], (room + 1) // 2)
        for job in sorted(prompts, key=lambda job: (not job.wanted, job.ready)):
            room -= give(job, room)
        return shares
