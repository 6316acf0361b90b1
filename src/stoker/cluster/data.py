"""A batch job on Ray Data. Only the command's own node reads the input and writes the output."""

import itertools
import logging
import pickle
import socket
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.data

from stoker import __version__
from stoker.batch.entries import Entry
from stoker.batch.job import Note, Work
from stoker.batch.records import AT_ONCE, Answerer, Record
from stoker.cluster.connecting import connected, reason_of
from stoker.cluster.nodes import check_nodes, check_this_node, node_cpus, only_on, with_granted_threads
from stoker.cluster.plans import Plan, asked_cpus, plan_after_loss, plan_for
from stoker.errors import StokerError
from stoker.server.logs import capturing_warnings

_Block = dict[str, Any]  # one row, whose "pickle" holds a list, or a StokerError
_CHUNKS_AT_ONCE = 2  # in one worker, so that the end of one overlaps the start of the next
_CHUNK_CHARACTERS = 1 << 20
_BUFFERED_BYTES = 256 << 20
_MOST_FRUITLESS_RUNS = 3


@dataclass(frozen=True)
class OnRay:
    address: str
    replicas: int | None
    note: Note

    def __call__(self, work: Work) -> Generator[Record, None, None]:
        """After a loss it resumes on the nodes that are left. Ray would wait for the lost CPUs to return."""
        plan: Plan | None = None
        fruitless = 0
        while True:
            done = work.done
            with connected(self.address):  # leaving ends the workers that a failed run would keep
                plan = self._plan(work, plan)
                self.note(f"Running on Ray: {plan}.")
                try:
                    for record in _records(work, plan):
                        yield record
                        done += 1
                    assert done == work.total
                except ray.exceptions.RayError as error:
                    fruitless = 0 if done > work.done else fruitless + 1
                    if fruitless == _MOST_FRUITLESS_RUNS:
                        raise StokerError(f"The job keeps failing on Ray: {reason_of(error)}") from None
            if done == work.total:
                return
            work = replace(work, done=done)
            self.note(f"Ray lost a worker. Resuming after {done:,} of {work.total:,} lines.")

    def _plan(self, work: Work, before: Plan | None) -> Plan:
        if before:
            return plan_after_loss(node_cpus(), before)
        plan = plan_for(node_cpus(), self.replicas, asked_cpus(work.config))
        check_nodes(plan, work.models)
        return plan


class Worker:
    def __init__(self, work: Work, version: str) -> None:
        self._failure: StokerError | None = None
        with warnings.catch_warnings(record=True) as caught:
            try:
                check_this_node(version, work.models)
                self._answerer = Answerer(with_granted_threads(work.config), work.seed, work.day)
            except StokerError as error:
                self._failure = StokerError(f"On the node {socket.gethostname()}: {error}")
        self._warnings = [str(warning.message) for warning in caught]
        self._lasting = ExitStack()
        self._lasting.enter_context(capturing_warnings())

    def __call__(self, block: _Block) -> _Block:
        try:
            if self._failure:
                raise self._failure
            records = list(self._answerer.records(_unpacked(block)))
        except StokerError as error:
            return _packed(StokerError(str(error)))
        records[0].warnings.extend(self._warnings)
        return _packed(records)


def _records(work: Work, plan: Plan) -> Iterator[Record]:
    _configure(ray.data.DataContext.get_current())
    here = only_on(ray.get_runtime_context().get_node_id())
    size = max(1, min(AT_ONCE // _CHUNKS_AT_ONCE, (work.total - work.done) // (4 * plan.replicas)))
    pool = ray.data.ActorPoolStrategy(
        size=plan.replicas, max_concurrent_calls_per_actor=_CHUNKS_AT_ONCE, enable_true_multi_threading=True
    )
    start: Any = ray.data.from_items([0])
    chunks = start.map_batches(_read, fn_args=(work, size), batch_size=1, num_cpus=0, label_selector=here)
    answered = chunks.map_batches(
        Worker,
        fn_constructor_args=(work, __version__),
        batch_size=1,
        compute=pool,
        num_cpus=plan.cpus,
        max_restarts=0,
    )
    for block in answered.iter_batches(batch_size=1, prefetch_batches=0):
        yield from _unpacked(block)


def _configure(context: ray.data.DataContext) -> None:
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=_BUFFERED_BYTES
    )
    context.target_max_block_size = context.target_min_block_size = 1  # a row goes on as soon as it is made
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _read(start: _Block, work: Work, size: int) -> Iterator[_Block]:
    """One task reads all, so that it can tell a custom_id that it has seen before."""
    chunk: list[Entry] = []
    try:
        for entry in itertools.islice(work.source.entries(), work.done, None):
            chunk.append(entry)
            if len(chunk) == size or sum(each.size for each in chunk) > _CHUNK_CHARACTERS:
                yield _packed(chunk)
                chunk = []
    except StokerError as error:
        yield _packed(StokerError(str(error)))
        return
    if chunk:
        yield _packed(chunk)


def _packed(content: list[Any] | StokerError) -> _Block:
    return {"pickle": [pickle.dumps(content)]}


def _unpacked(block: _Block) -> list[Any]:
    content: list[Any] | StokerError = pickle.loads(block["pickle"][0])
    if isinstance(content, StokerError):
        raise content
    return content
