"""Responses that later requests refer to. They are held in memory, and the least recently used go first."""

import json
import threading
import weakref
from collections import OrderedDict
from typing import Any, NamedTuple

from stoker.server.errors import ApiError, Json
from stoker.server.service import Service

_BYTES_AN_ENTRY, _BYTES_AN_ID = 400, 200  # of Python's own, beside the JSON
_GONE = "is not stored. It was made with store false, or is too old, or the server has restarted"


class _Entry(NamedTuple):
    response: bytes
    conversation: bytes  # every item up to its end, so that it needs no earlier entry
    item_ids: list[str]

    @property
    def size(self) -> int:
        return (
            len(self.response) + len(self.conversation) + _BYTES_AN_ENTRY + _BYTES_AN_ID * len(self.item_ids)
        )


class Responses:
    """Threads may share one."""

    def __init__(self, most_bytes: int, most_input: int) -> None:
        self._room, self._most, self._most_input = most_bytes, most_bytes, most_input
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._owners: dict[str, str] = {}  # by an item's id: its response's
        self._turn = threading.Lock()

    def completed(self, body: Any) -> tuple[Any, list[Any]]:
        """A request that is not yet checked, with the items that it refers to. Then all of its items."""
        if not isinstance(body, dict) or not isinstance(given := body.get("input"), str | list):
            return body, []
        items: list[Any] = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
        outputs: dict[str, dict[str, Json]] = {}
        length = 0
        for index, item in enumerate(items):
            if isinstance(item, dict) and (item.get("type") == "item_reference" or item.keys() == {"id"}):
                field, name = f"input[{index}].id", str(item.get("id"))
                if (owner := self._owners.get(name, name)) not in outputs:
                    output = json.loads(self._entry(owner, field).response)["output"]
                    outputs[owner] = {each["id"]: each for each in output}
                if name not in outputs[owner]:
                    raise _not_stored(name, field)
                items[index] = outputs[owner][name]
                if (length := length + len(json.dumps(items[index]))) > self._most_input:
                    raise ApiError(413, "input: With its stored items it is too large.", param="input")
        if isinstance(previous := body.get("previous_response_id"), str) and previous:
            items = json.loads(self._entry(previous, "previous_response_id").conversation) + items
        elif not outputs:
            return body, items
        return body | {"input": items}, items

    def keep(self, items: list[Any], response: Json) -> bool:
        output = response["output"]
        entry = _Entry(_written(response), _written([*items, *output]), [item["id"] for item in output])
        if entry.size > self._most:
            return False
        with self._turn:
            self._entries[response["id"]] = entry
            self._owners.update(dict.fromkeys(entry.item_ids, str(response["id"])))
            self._room -= entry.size
            while self._room < 0:
                self._drop(next(iter(self._entries)))
        return True

    def response(self, name: str) -> Any:
        return json.loads(self._entry(name, None).response)

    def delete(self, name: str) -> None:
        with self._turn:
            if name not in self._entries:
                raise _not_stored(name, None)
            self._drop(name)

    def _entry(self, name: str, field: str | None) -> _Entry:
        with self._turn:
            if name not in self._entries:
                raise _not_stored(name, field)
            self._entries.move_to_end(name)
            return self._entries[name]

    def _drop(self, name: str) -> None:
        entry = self._entries.pop(name)
        self._room += entry.size
        for item_id in entry.item_ids:
            del self._owners[item_id]


_by_service: weakref.WeakKeyDictionary[Service, Responses] = weakref.WeakKeyDictionary()


def of(service: Service) -> Responses:
    return _by_service.setdefault(service, Responses(service.limits.stored_bytes, service.limits.body_bytes))


def _written(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _not_stored(name: str, field: str | None) -> ApiError:
    if field is None:
        return ApiError(404, f"The response {name!r:.80} {_GONE}.", code="not_found")
    code = "previous_response_not_found" if field == "previous_response_id" else "not_found"
    message = f"{field}: {name!r:.80} {_GONE}. Send the whole conversation as input."
    return ApiError(400, message, param=field, code=code)
