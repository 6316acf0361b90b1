"""A conversation with any back end: its history, and what a reply adds to it."""

import copy
import dataclasses
import math
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from stoker.api.chat.prompts import Prompts
from stoker.api.chat.saved_file import Saved, read_conversation, write_conversation
from stoker.api.chat.saved_state import restore_state, state_to_save
from stoker.api.chat.turns import (
    ImageSource,
    Message,
    Turn,
    brought_back,
    removable,
    seen_messages,
    tool_messages,
    user_message,
    without_oldest,
)
from stoker.api.internals import Internals
from stoker.api.reply import Reply, read_so_far
from stoker.errors import ContextError, InputError, warn
from stoker.text.events import TextDelta
from stoker.text.tokenizers.tokenizer import check_text


class Backend(Protocol):
    def respond(self, messages: Sequence[Mapping[str, Any]], max_tokens: int | None = None) -> Reply:
        """Takes a chat's settings as keywords, and raises ContextError at once if the messages do not fit."""


class Chat:
    """Keeps a history, for one thread at a time. `settings` are the defaults of every `send`."""

    def __init__(self, backend: Backend, system: str | None = None, **settings: Any) -> None:
        if not callable(getattr(backend, "respond", None)):
            raise InputError(
                f"A chat needs a loaded model or another back end, not a {type(backend).__name__}."
            )
        self.backend = backend
        self.system = system
        self.settings = settings
        self._turns: list[Turn] = []
        self._pending: _Pending | None = None

    @property
    def system(self) -> str | None:
        return self._system

    @system.setter
    def system(self, text: str | None) -> None:
        if text is not None:
            check_text(text, "The system prompt")
        self._system = text

    @property
    def messages(self) -> list[Message]:
        """A copy of what the model sees, in OpenAI's shape."""
        return copy.deepcopy(seen_messages(self.system, self._so_far()))

    @property
    def turns(self) -> list[Turn]:
        """A copy of every turn, those that left the context too."""
        return copy.deepcopy(self._so_far())

    def send(
        self,
        text: str,
        max_tokens: int | None = None,
        *,
        images: Sequence[ImageSource] = (),
        pin: bool = False,
        **settings: Any,
    ) -> Reply:
        """The last reply is first computed if none of it was read, and otherwise ends where reading did.

        `images` are files, or their bytes. The conversation keeps a copy of each.
        """
        check_text(text, "A message")
        turns = self._settled()
        if turns and turns[-1].open_calls:
            raise InputError("The last reply called tools. Send their results first, or undo that turn.")
        return self._ask([*turns, Turn((user_message(text, images),), bool(pin))], max_tokens, settings)

    def send_tool_results(
        self, results: Mapping[str, object] | Sequence[object], max_tokens: int | None = None, **settings: Any
    ) -> Reply:
        """One for each call of the last reply: by its id, or in order. What is not text goes as JSON."""
        turns = self._settled()
        if not turns or not turns[-1].open_calls:
            raise InputError("No tool call waits for a result.")
        answered = turns[-1].extended(*tool_messages(turns[-1].open_calls, results))
        return self._ask([*turns[:-1], answered], max_tokens, settings)

    def retry(self, max_tokens: int | None = None, **settings: Any) -> Reply:
        """Another reply to the last message. If it fails, or is cut before any text, the old one stays."""
        if not (turns := self._settled()):
            raise InputError("There is no message to answer again.")
        asked = dataclasses.replace(turns[-1], messages=turns[-1].messages[:1])
        return self._ask([*turns[:-1], asked], max_tokens, settings)

    def undo(self) -> Turn:
        """Takes the last turn back. Those that left the context for it return."""
        if self._pending and not self._pending.ended.is_set():
            self._pending.reply.close()
            self._turns, self._pending = self._pending.asked, None
        turns = self._settled()
        if not turns:
            raise InputError("There is no turn to undo.")
        self._turns = brought_back(turns[:-1], since=len(turns) - 1)
        return turns[-1]

    def reset(self) -> None:
        """Forgets every turn, pinned ones too. The system prompt and the settings stay."""
        if self._pending:
            self._pending.reply.close()
        self._turns, self._pending = [], None

    def pin(self, turn: int = -1, pinned: bool = True) -> None:
        """Keeps one of `turns` in the context, and brings it back if it has left."""
        turns = self._settled()
        if type(turn) is not int or not -len(turns) <= turn < len(turns):
            raise InputError(f"There is no turn {turn!r} among the {len(turns)} of this conversation.")
        displaced_by = None if pinned else turns[turn].displaced_by
        turns[turn] = dataclasses.replace(turns[turn], pinned=bool(pinned), displaced_by=displaced_by)

    def save(self, path: str | os.PathLike[str], *, state: bool = True) -> None:
        """The system prompt and every turn. With the model's `state`, a follow-up after `load` is quick."""
        turns, prompts = self._so_far(), self._prompts(self.settings)
        saved = Saved(self.system, turns, prompts.context if prompts else None)
        write_conversation(path, saved, lambda: state_to_save(prompts, turns) if prompts and state else None)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replaces the system prompt and the turns with a file's. If it raises, they stay as they were."""
        with read_conversation(path) as (saved, state):
            prompts, turns = self._prompts(self.settings, saved), saved.turns
            if (prompts.context if prompts else math.inf) > (saved.context or 0):  # there may be room now
                turns = brought_back(turns)
            if state and prompts and (obstacle := restore_state(prompts, turns, state)):
                message = f"{obstacle}, so it is rebuilt from the messages with the next reply."
                warn(message)
        self.reset()
        self.system, self._turns = saved.system, turns

    def _prompts(self, settings: Mapping[str, Any], saved: Saved | None = None) -> Prompts | None:
        """Only a model in this process can count tokens. Any other back end says when it is full."""
        system = saved.system if saved else self.system
        model = getattr(self.backend, "internals", None)
        return Prompts(model, system, settings) if isinstance(model, Internals) else None

    def _ask(self, turns: list[Turn], max_tokens: int | None, own: dict[str, Any]) -> Reply:
        settings = self.settings | own | ({} if max_tokens is None else {"max_tokens": max_tokens})
        settings = {name: value for name, value in settings.items() if value is not None}
        prompts = self._prompts(settings)
        asked = prompts.fit(turns) if prompts else turns
        while True:
            try:
                reply = self.backend.respond(copy.deepcopy(seen_messages(self.system, asked)), **settings)
                break
            except ContextError:
                if not (most := len(removable(asked))):
                    raise
                asked = without_oldest(asked, (most + 1) // 2)
        if count := len(removable(turns)) - len(removable(asked)):
            which = "turn has" if count == 1 else f"{count} turns have"
            message = f"The context is full, so the oldest {which} left it."
            warn(f"{message} The system prompt and pinned turns stay.")
        self._pending = _Pending(reply, self._turns, asked)
        return reply

    def _so_far(self) -> list[Turn]:
        """It leaves a reply that is being read undisturbed."""
        return self._pending.so_far() if self._pending and self._pending.being_read else self._settled()

    def _settled(self) -> list[Turn]:
        if self._pending:
            self._turns, self._pending = self._pending.finish(), None
        return self._turns


class _Pending:
    """A reply that the history has yet to take in."""

    def __init__(self, reply: Reply, before: list[Turn], asked: list[Turn]) -> None:
        self.reply, self.asked, self._before = reply, asked, before
        self.ended = ended = threading.Event()
        reply.on_end(lambda _: ended.set())  # with no cycle, an abandoned chat frees its reply at once

    @property
    def being_read(self) -> bool:
        return not self.ended.is_set() and bool(read_so_far(self.reply))

    def so_far(self) -> list[Turn]:
        """A reply cut short leaves its text, and never a tool call. With no text it leaves no turn."""
        text = "".join(event.text for event in read_so_far(self.reply) if isinstance(event, TextDelta))
        return self._with({"role": "assistant", "content": text}) if text.strip() else self._before

    def finish(self) -> list[Turn]:
        if self.being_read:
            self.reply.close()
        reader_knows = self.ended.is_set()
        try:
            cut = self.reply.finish_reason == "cancelled"
        except Exception:
            if reader_knows:
                return self._before
            raise
        return self.so_far() if cut else self._with(self.reply.message)

    def _with(self, message: Message) -> list[Turn]:
        return [*self.asked[:-1], self.asked[-1].extended(message)]
