"""From a batch's entries to its records. No clock, cache, neighbour or free memory changes a byte."""

import hashlib
import json
import logging
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from stoker import Model, Reply
from stoker.batch.entries import URLS, Entry
from stoker.cancel import cancelled_by
from stoker.errors import KvMemoryError, StokerError
from stoker.server.config import Config
from stoker.server.errors import Json, as_api_error
from stoker.server.generate import Occasion
from stoker.server.http.protocol import Line
from stoker.server.service import Service
from stoker.server.work import Call
from stoker.text.templates.jinja.sandbox import FIXED_DAY

AT_ONCE = 64
# How far the work may run ahead of a slow line.
_AHEAD_ENTRIES, _AHEAD_CHARACTERS = 1024, 4 << 20
_WAY_ON = "The records so far are kept. Free some memory or raise --kv-memory, and run the command again."


class Record(NamedTuple):
    line: bytes
    number: int  # of the input's line
    failure: str | None
    warnings: list[str]


class Answerer:
    """It loads the models that are not lazy: those that the job uses."""

    def __init__(self, config: Config, seed: int, day: date) -> None:
        logging.getLogger("stoker").addFilter(_in_no_record)
        limits = config.limits.model_copy(update={"queue": 2 * AT_ONCE})
        self._service, self._seed = Service(config.model_copy(update={"limits": limits})), seed
        self._threads = ThreadPoolExecutor(AT_ONCE, "stoker-batch", FIXED_DAY.set, (day,))
        for model in sorted(config.models, key=lambda model: model.kind == "chat"):
            if not model.lazy:
                self._service.registry.lease(model.kind, model.name).release()

    def records(self, entries: Iterable[Entry]) -> Generator[Record, None, None]:
        """In the entries' order. Closing it stops the work."""
        begun: deque[tuple[Entry, Call, Future[Record]]] = deque()
        characters = 0
        try:
            for entry in entries:
                call = Call(self._service, quiet=True)
                call.id = entry.digest
                begun.append((entry, call, self._threads.submit(self._record, entry, call)))
                characters += entry.size
                while begun and (
                    begun[0][2].done() or len(begun) >= _AHEAD_ENTRIES or characters > _AHEAD_CHARACTERS
                ):
                    yield begun[0][2].result()
                    characters -= begun.popleft()[0].size
            while begun:
                yield begun[0][2].result()
                begun.popleft()
        finally:
            for _, call, future in reversed(begun):
                future.cancel()
                call.stop()

    def _record(self, entry: Entry, call: Call) -> Record:
        response, failure = None, entry.fault["message"] if entry.fault else None
        if not entry.fault:
            try:
                with call, cancelled_by(ended := threading.Event()):
                    call.on_end(ended.set)
                    status, body = 200, self._answer(entry, call)
            except Exception as error:
                refusal = as_api_error(error)
                lacks_kv = any(isinstance(each, KvMemoryError) for each in (error, error.__context__))
                if lacks_kv or refusal.code == "out_of_memory":  # a machine with more would have answered
                    raise StokerError(
                        f"Line {entry.number} needs more memory than there is. {refusal.message}\n{_WAY_ON}"
                    ) from None
                if refusal.status in (499, 503):  # no fault of the line's: a later run may answer it
                    raise StokerError(f"Line {entry.number} was not answered. {refusal.message}") from None
                status, body = refusal.status, URLS[entry.url].error_body(refusal)
                failure = f"Line {entry.number}: {refusal.message}"
            response = {"status_code": status, "request_id": f"req_{entry.digest}", "body": body}
        record = {"id": entry.id, "custom_id": entry.custom_id, "response": response, "error": entry.fault}
        line = json.dumps(record, separators=(",", ":")) + "\n"
        return Record(line.encode(), entry.number, failure, call.warnings)

    def _answer(self, entry: Entry, call: Call) -> Json:
        replies: list[tuple[Model, Reply]] = []

        def occasion(name: str | None) -> Occasion:
            held = Occasion.of(call, name)
            return replace(
                held, created=0, watch=lambda reply: replies.append((held.model, call.watch(reply)))
            )

        drawn = int.from_bytes(hashlib.sha256(str(entry.custom_id).encode()).digest()[:4])
        answer = (
            URLS[entry.url].batched[entry.url].answer(Line(call, entry.body, drawn + self._seed, occasion))
        )
        for model, reply in replies:
            engine = model.internals.engine
            if engine.capacity <= reply.usage.total_tokens < engine.context:
                raise KvMemoryError(f"The reply outgrew {engine.capacity_name}.")
        return answer


def _in_no_record(record: logging.LogRecord) -> bool:
    """Of the server's log, only a traceback and a warning that belongs to no line are shown."""
    fields = getattr(record, "fields", {})
    if record.msg == "warning" and "request_id" not in fields:
        record.msg = f"Warning: {fields.get('message')}"
        return True
    return bool(record.exc_info)
