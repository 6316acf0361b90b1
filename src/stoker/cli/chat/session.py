"""The loop of `stoker chat`, and its slash commands."""

import difflib
import itertools
import os
import re
import sys
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from stoker.api.chat.chat import Backend, Chat
from stoker.api.chat.turns import Turn
from stoker.api.model import Model
from stoker.api.reply import Reply
from stoker.cli.chat import settings as chat_settings
from stoker.cli.chat.input import Entry, entries, keys_held_back, unquoted
from stoker.cli.chat.output import show
from stoker.cli.flags.reading import stdin_is_piped
from stoker.cli.output.display import note
from stoker.cli.output.streaming import rate, warnings_after
from stoker.errors import InputError, StokerError, StokerWarning
from stoker.files.images import decoded, image_bytes
from stoker.system.storage import expanded
from stoker.text.templates.pictures import words_of

_HELP = r"""/system [TEXT]     Show or change the system prompt; "" removes it
/set [NAME VALUE]  List the settings, or change one; "default" resets it
/show              Show the model, the system prompt and what is set
/model NAME        Go on with another model
/image [FILE]      Send an image with the next message; alone, drop those
/retry             Answer the last message again
/undo              Take back the last turn
/reset             Forget every turn
/pin [N]           Keep the last turn, or turn N, when the context fills
/unpin [N]         Let it go again
/stats             Show the turns, and the last reply's tokens and speed
/save [FILE]       Save the conversation; --no-state keeps it small
/load FILE         Go on with a saved one
/exit              Leave, as Ctrl-D does

Ctrl-C stops a reply. To send a word with a slash before it, type two.
For more lines: paste them, press Alt-Enter, end a line with \, or put
them between two sets of three double quotes."""
_SYNONYMS = {"?": "help", "quit": "exit", "bye": "exit", "clear": "reset", "regen": "retry"}
_MOST_LISTED = 20


class Session:
    def __init__(
        self, chat: Chat, known: Collection[str] | None, opening: Callable[[str], Backend], *, markdown: bool
    ) -> None:
        """`known` are the settings that the back end takes, if it is a server. `opening` gives another."""
        self._opening = opening
        self._chat, self._known, self._markdown = chat, known, markdown
        self._last: Reply | None = None
        self._file = ""
        self._images: list[bytes] = []  # for the next message
        self._leaving = self.failed = False
        self._plain: dict[str, Callable[[], None]] = {
            "undo": self._undo,
            "retry": self._retry,
            "reset": self._reset,
            "stats": self._stats,
            "help": lambda: note(_HELP),
            "exit": self._exit,
        }
        self._with_text: dict[str, Callable[[str], None]] = {
            "system": self._system,
            "set": self._set,
            "pin": lambda text: self._pin(text, True),
            "unpin": lambda text: self._pin(text, False),
            "save": self._save,
            "load": self._load,
            "show": self._show,
            "image": self._attach,
            "model": self._change_model,
        }

    @property
    def _model(self) -> Model | None:
        return self._chat.backend if isinstance(self._chat.backend, Model) else None

    def run(self, first: str | None) -> None:
        waiting = iter([Entry(None, first)] if first else [])
        while True:
            try:
                for entry in itertools.chain(waiting, entries([*self._with_text, *self._plain])):
                    self._take(entry)
                    if self._leaving:
                        break
                return
            except KeyboardInterrupt:  # one more, that came while the last was being dealt with
                if stdin_is_piped():
                    raise

    def load(self, file: str) -> None:
        if not (file := chat_settings.without_quotes(file)):
            raise InputError("/load needs the name of a file.")
        self._chat.load(file)
        self._file, self._last, turns = file, None, self._chat.turns
        note(f"Loaded {_counted(turns)} from {file}.{f' The last: {_start(turns[-1])}' if turns else ''}")

    def _take(self, entry: Entry) -> None:
        try:
            with keys_held_back(), warnings.catch_warnings():
                warnings.simplefilter("always", StokerWarning)  # by default, a repeated one is not shown
                if entry.command is None:
                    self._send(entry.text)
                else:
                    self._command(_SYNONYMS.get(entry.command, entry.command), entry.text)
        except StokerError as error:
            self.failed = True
            note(f"Error: {error}")
        except KeyboardInterrupt:
            if stdin_is_piped():  # the rest of a script would go on from half a reply
                raise
            note("Stopped.")
        if sys.stdout.isatty() and not self._leaving:
            print(flush=True)

    def _send(self, text: str) -> None:
        self._last = None
        reply = self._chat.send(text, images=self._images)
        self._images = []
        self._read(reply)

    def _attach(self, file: str) -> None:
        if not (file := chat_settings.without_quotes(file)):
            self._images = []
            note("The next message has no images.")
            return
        # A terminal puts a backslash before each space of a file that is dropped on it.
        data = image_bytes(Path(file if os.path.lexists(expanded(file)) else file.replace("\\ ", " ")))
        self._model.internals.eyes.lay(data) if self._model else decoded(data)
        self._images.append(data)
        note(f"The next message has {len(self._images)} image{'s' * (len(self._images) > 1)}.")

    def _retry(self) -> None:
        self._last = None
        if "seed" in self._chat.settings or self._chat.settings.get("temperature") == 0:
            note("With a seed or at temperature 0, the same model gives the same reply. /set changes those.")
        self._read(self._chat.retry())

    def _read(self, reply: Reply) -> None:
        with reply, warnings_after():
            try:
                show(reply, markdown=self._markdown)
            except KeyboardInterrupt:
                self._last = reply
                raise
        self._last = reply
        most = self._chat.settings.get("max_tokens")
        if (
            reply.finish_reason == "length"
            and most is not None
            and reply.usage.completion_tokens in (0, most)
        ):
            note(f"The reply was cut at max_tokens, {most}.")  # any other cut has its own warning
        elif not reply.text.strip() and not reply.tool_calls:
            note("The reply is empty.")
        if reply.tool_calls:
            self._chat.undo()
            calls = ", ".join(f"{call.name}({call.arguments})" for call in reply.tool_calls)
            note(f"The model called {calls}. There are no tools here, so that turn is taken back.")

    def _command(self, name: str, text: str) -> None:
        if name in self._with_text:
            self._with_text[name](text)
        elif name not in self._plain:
            near = difflib.get_close_matches(name, [*self._with_text, *self._plain], 1)
            hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
            raise InputError(f"There is no command /{name}. {hint} To send it as text, start with //.")
        elif text:
            raise InputError(f"/{name} takes nothing after it.")
        else:
            self._plain[name]()

    def _system(self, text: str) -> None:
        if text:
            self._chat.system = chat_settings.without_quotes(text) or None
        note("There is no system prompt." if self._chat.system is None else f"System: {self._chat.system}")

    def _load(self, text: str) -> None:
        """Ollama's /load takes a model."""
        name = chat_settings.without_quotes(text)
        if name and self._model and not os.path.lexists(expanded(name)) and _is_listed(name):
            self._change_model(name)
        else:
            self.load(text)

    def _change_model(self, text: str) -> None:
        """If the other cannot be opened, this one stays."""
        if name := chat_settings.without_quotes(text):
            before, self._chat.backend, self._last = self._model, self._opening(name), None
            if before:
                before.close()
        note(f"Model: {title_of(self._chat.backend)}")

    def _show(self, text: str) -> None:
        model, system = self._model, self._chat.system
        system = model.internals.preset.system if system is None and model else system
        template = model.internals.template if model else None
        context = f", with a context of {model.context}" if model else ""
        parts = {
            "info": f"Model: {title_of(self._chat.backend)}{context}",
            "system": f"System: {system}" if system else "There is no system prompt.",
            "parameters": chat_settings.listing(
                self._chat.settings, model.defaults if model else None, self._known
            ),
            "template": template.source if template else "The server keeps its template.",
        }
        if text and text.lower() not in parts:
            raise InputError(f"/show takes nothing, or one of: {', '.join(parts)}.")
        note(parts[text.lower()] if text else "\n".join(list(parts.values())[:3]))

    def _set(self, text: str) -> None:
        if found := re.fullmatch(r"system(?:\s+(.*))?", text, re.IGNORECASE | re.DOTALL):
            self._system(unquoted(found[1] or ""))
        elif text:
            text = {"think": "think on", "nothink": "think off"}.get(text.lower(), text)  # as Ollama has them
            changed = self._chat.settings | chat_settings.assignment(text)
            self._chat.settings = chat_settings.checked(changed, self._known)
            note(f"Set {text}.")
        else:
            defaults = self._model.defaults if self._model else None
            note(chat_settings.listing(self._chat.settings, defaults, self._known))

    def _undo(self) -> None:
        note(f"Took back: {_start(self._chat.undo())}")

    def _reset(self) -> None:
        self._chat.reset()
        self._file, self._last = "", None  # a bare /save must not replace the old conversation
        note(f"Forgot every turn.{'' if self._chat.system is None else ' The system prompt stays.'}")

    def _exit(self) -> None:
        self._leaving = True

    def _pin(self, text: str, pinned: bool) -> None:
        turns = self._chat.turns
        number = int(text) if text.isdecimal() and len(text) < 10 else 0 if text else len(turns)
        if not 1 <= number <= len(turns):
            raise InputError(f"Name a turn from 1 to {len(turns)}." if turns else "There is no turn yet.")
        self._chat.pin(number - 1, pinned)
        note(f"{'Pinned' if pinned else 'Unpinned'} turn {number}: {_start(turns[number - 1])}")

    def _save(self, text: str) -> None:
        file, stateless = re.subn(r"(^|\s)--no-state(\s|$)", "", text)
        if not (file := chat_settings.without_quotes(file.strip()) or self._file):
            raise InputError("/save needs the name of a file.")
        self._chat.save(file, state=not stateless)
        self._file = file
        note(f"Saved {_counted(self._chat.turns)} in {file}.")

    def _stats(self) -> None:
        turns = self._chat.turns
        for number, turn in enumerate(turns, 1):
            if turn.pinned or number > len(turns) - _MOST_LISTED:
                state = "pinned" if turn.pinned else "" if turn.in_context else "left"
                note(f"{number:4} {state:7}{_start(turn)}")
        note(f"Conversation: {_counted(turns)}{f'; context of {self._model.context}' if self._model else ''}")
        if self._last and not self._last.usage.total_tokens:
            note("The server gave no counts of tokens.")
        elif self._last:
            note(_figures(self._last))


def title_of(backend: Any) -> str:
    return backend.internals.name if isinstance(backend, Model) else f"{backend.model} at {backend.url}"


def _is_listed(name: str) -> bool:
    from stoker.sources.store import catalog

    return any(each.answers_to(name) for each in catalog.listed())


def _figures(reply: Reply) -> str:
    usage, timings = reply.usage, reply.timings
    reading = rate(usage.prompt_tokens - usage.cached_tokens, timings.prompt_seconds)
    writing = rate(timings.generation_steps + timings.accepted_tokens, timings.generation_seconds)
    seed = "" if reply.seed is None else f", seed {reply.seed}"
    return (
        f"Last prompt: {usage.prompt_tokens} tokens, {usage.cached_tokens} cached{reading}\n"
        f"Last reply: {usage.completion_tokens} tokens{writing}{seed}"
    )


def _counted(turns: list[Turn]) -> str:
    left = sum(not turn.in_context for turn in turns)
    return f"{len(turns)} turn{'s' * (len(turns) != 1)}{f' ({left} out of the context)' if left else ''}"


def _start(turn: Turn) -> str:
    text = " ".join(words_of(turn.messages[0]).split())
    return text if len(text) <= 50 else f"{text[:47]}..."
