"""From a prompt and settings to a request for the engine, and the reader of its reply."""

import copy
import dataclasses
import functools
import math
import re
import secrets
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from stoker.api.eyes import Eyes
from stoker.api.reply import FinishReason, Outcome, Reply, Usage
from stoker.engine.prompt import Prompt, Tokens
from stoker.engine.requests.generation import Constraint, Generation, Request
from stoker.engine.requests.runner import Runner
from stoker.engine.sampler import TokenLogprob
from stoker.errors import InputError, warn
from stoker.models.lora import Adapter
from stoker.options import SETTINGS, Form, Replying, Sampling, options_of, refuse_unknown
from stoker.text.blame import blaming
from stoker.text.events import Event, call_ids
from stoker.text.harmony.reader import HarmonyReader
from stoker.text.stream import Stops
from stoker.text.templates.pictures import Illustrated
from stoker.text.tokenizers.tokenizer import Tokenizer
from stoker.text.turn import Layout, TurnReader

if TYPE_CHECKING:
    from stoker.text.grammar.matcher import Matcher, Pieces

_NAMES = {"schema": "The schema", "regex": "The regex", "choices": "The choices", "grammar": "The grammar"}
# A JSON string, or white space that parts no two words or numbers.
_JSON_LAYOUT = re.compile(r'("(?:\\.|[^"\\])*+"?)|(?<![\w.+-])[ \t\r\n]+|[ \t\r\n]++(?=[,\]}])')


class Asker:
    """Threads may share one."""

    def __init__(self, tokenizer: Tokenizer, runner: Runner, defaults: Replying, eyes: Eyes) -> None:
        self._eyes = eyes
        self._tokenizer, self._runner, self._defaults = tokenizer, runner, defaults
        # A reply's text never shows a control token, so a stop string that spells one ends it as a token.
        spelt = {stop: tokenizer.encode(stop, parse_special=True) for stop in defaults.stop or ()}
        controls = {
            stop: ids[0] for stop, ids in spelt.items() if len(ids) == 1 and tokenizer.is_control(ids[0])
        }
        self._stop_tokens = frozenset(controls.values())
        self._stop_texts = [stop for stop in spelt if stop not in controls]
        self._read_pieces = functools.cache(functools.partial(_pieces, tokenizer))
        self.adapter: Adapter | None = None

    def with_defaults(self, defaults: Replying) -> "Asker":
        twin = Asker(self._tokenizer, self._runner, defaults, self._eyes)
        twin.adapter, twin._read_pieces = self.adapter, self._read_pieces
        return twin

    def adapted(self, adapter: Adapter | None) -> "Asker":
        twin = copy.copy(self)
        twin.adapter = adapter
        return twin

    def prompt(self, tokens: Tokens) -> Prompt:
        """The key of the state that its requests have after these tokens."""
        spans = self._eyes.spans(tokens.runs) if isinstance(tokens, Illustrated) else ()
        return Prompt(tokens, spans, self.adapter.digest if self.adapter else None)

    def ask(
        self,
        prompt: list[int],
        max_tokens: int | None,
        defaults: Sampling,
        settings: Mapping[str, Any],
        layout: Layout,
        taken_ids: Collection[object] = (),
    ) -> Reply:
        refuse_unknown(settings, *SETTINGS)
        reply, sampling = self._defaults.changed(**settings), defaults.changed(**settings)
        seed = secrets.randbits(32) if reply.seed is None else reply.seed
        asked = {name: settings[name] for name in options_of(Form) if settings.get(name) is not None}
        min_tokens, choice = reply.min_tokens, reply.choice_index
        stops, end_tokens = self._ends(settings.get("stop"), layout, is_held=bool(asked))
        if max_tokens is None and self._defaults.max_tokens:
            max_tokens = max(self._defaults.max_tokens, min_tokens)
        with blaming(next(iter(asked), "tools")):
            constraint, layout = self._constraint(asked, layout)
        with blaming("stop"):
            if asked.keys() & {"schema", "choices"}:  # these end by themselves, and a part of one is no use
                Stops(stops)
                stops = ()
            kind = HarmonyReader if layout.channels else TurnReader
            reader, watcher = (
                kind(self._tokenizer, layout, stops, min_tokens, call_ids(seed, prompt, taken_ids, choice))
                for _ in range(2)
            )
        request = Request(
            self.prompt(prompt),
            sampling.changed(logit_bias=dict.fromkeys(layout.banned, -math.inf)),
            seed=seed,
            end_tokens=end_tokens,
            max_tokens=max_tokens,
            min_tokens=min_tokens,
            logprobs=reply.logprobs,
            choice=choice,
            speculate=reply.speculate,
            cache=reply.cache,
            constraint=constraint,
            stops=_stopping(watcher) if stops or (layout.tools and layout.tools.single) else None,
            adapter=self.adapter,
            piece=self._tokenizer.piece,
        )
        if request.prompt.spans:
            self._runner.batcher.engine.check_fits(len(prompt), "The prompt")  # before the slow part
            self._eyes.open()
        return Reply(_LocalSource(self._runner.submit(request), reader), asked.get("schema"))

    def _ends(self, own: Any, layout: Layout, *, is_held: bool) -> tuple[Sequence[str], frozenset[int]]:
        """Stop strings and end tokens. The model's default stops never cut a form, a call or reasoning."""
        ends = self._tokenizer.end_tokens
        if own is not None:
            return list(own) if isinstance(own, Iterator) else own, ends
        markers = layout.channels.marks if layout.channels else layout.shown
        return () if is_held else self._stop_texts, ends | self._stop_tokens.difference(markers)

    def _constraint(self, asked: Mapping[str, Any], layout: Layout) -> tuple[Constraint | None, Layout]:
        if layout.channels:
            return self._in_channels(asked, layout), layout
        tools, thinking = layout.tools, layout.thinking
        if not asked and not tools:
            return None, layout
        if not asked and tools and not tools.forced:
            from stoker.text.grammar.lazy import LazyCalls

            tools.check_strict()
            return LazyCalls(self._tokenizer, layout, self._read_pieces), layout
        from stoker.text.grammar.matcher import Matcher
        from stoker.text.grammar.thinking import AfterThinking

        what, lark = _grammar(asked, layout)
        pieces = self._read_pieces()
        matcher = Matcher(pieces, lark, what, layout.shown)
        if asked and layout.begun:
            matcher = _after(matcher, layout.begun, next(iter(asked)))
        layout = dataclasses.replace(
            layout, constrained=True, calls_first=bool(asked), starts_text=layout.starts_text and not asked
        )
        if thinking and (
            thinking.state == "open" or (thinking.state == "free" and thinking.opening_token is not None)
        ):
            after = AfterThinking(matcher, pieces, thinking, tools.reasoning_ender if tools else None)
            return after, dataclasses.replace(layout, skips_gap=after.skips_gap)
        return matcher, dataclasses.replace(layout, thinking=None)

    def _in_channels(self, asked: Mapping[str, Any], layout: Layout) -> Constraint | None:
        tools, channels, answer = layout.tools, layout.channels, None
        assert channels
        if not asked and not tools and channels.reasons and not channels.bans_calls:
            return None
        from stoker.text.grammar.matcher import Matcher
        from stoker.text.harmony.constraint import HarmonyConstraint

        if tools:
            tools.check_strict()
            if tools.forced and channels.open == "answer":
                raise InputError(
                    "The assistant's last message is continued, so no call can be forced. Leave it out."
                )
        if asked:  # its channel tells an answer from a call, so only a forced one is in its way
            what, lark = _grammar(asked, layout if tools and tools.forced else Layout())
            answer = Matcher(self._read_pieces(), lark, what, ())
            answer = _after(answer, layout.begun, next(iter(asked))) if layout.begun else answer
        elif tools and tools.forced:
            tools.after_opener()  # refuses now what could not be enforced
        return HarmonyConstraint(self._read_pieces(), layout, answer)


def _pieces(tokenizer: Tokenizer) -> "Pieces":
    from stoker.text.grammar.matcher import Pieces

    return Pieces(tokenizer)


class _LocalSource:
    """From a generation's tokens to events."""

    def __init__(self, generation: Generation, reader: TurnReader) -> None:
        self.seed = generation.request.seed
        self.cancel = generation.cancel
        self._generation, self._reader = generation, reader
        self._tokens: list[int] = []
        self._logprobs: list[TokenLogprob] = []

    def events(self) -> Generator[Event, None, None]:
        generation, reader = self._generation, self._reader
        with closing(generation.steps()) as steps:
            for token, logprob in steps:
                self._tokens.append(token)
                if logprob is not None:
                    self._logprobs.append(logprob)
                yield from reader.push(token)
                if reader.stopped:
                    break
        if not reader.stopped and generation.finish_reason != "cancelled":
            yield from reader.finish(cut=generation.finish_reason == "length")
        if reader.faults:
            message = f"The model wrote a tool call that was kept as text: {reader.faults[0]}."
            warn(message)
        if reader.lapses and reader.whole_calls:
            warn(f"{reader.lapses[0]}, so check the calls' arguments, or give fewer or simpler tools.")

    def outcome(self) -> Outcome:
        generation = self._generation
        usage = Usage(len(generation.request.prompt), len(self._tokens), generation.cached_tokens)
        reason: FinishReason = "stop" if self._reader.stopped else generation.finish_reason or "cancelled"
        if reason == "stop" and self._reader.whole_calls:
            reason = "tool_calls"
        thought, ending = self._reader.reasoning_tokens, generation.ending
        written = self._tokens, self._logprobs
        return Outcome(reason, usage, generation.timings, *written, thought, ending, self._reader.stop_found)


def _grammar(asked: Mapping[str, Any], layout: Layout) -> tuple[str, str]:
    """What to call it in a message, and its Lark."""
    from stoker.text.grammar.lark import SOURCES

    if len(asked) > 1:
        raise InputError(f"Give one of schema, regex, choices and grammar, not {' and '.join(asked)}.")
    kind = next(iter(asked), "")
    if not (tools := layout.tools):
        return _NAMES[kind], SOURCES[kind](asked[kind])
    if asked and tools.forced:
        raise InputError(f"A forced tool call leaves no answer for the {kind}. Leave one of them out.")
    if asked and (kind != "schema" or tools.dialect.bare):
        raise InputError(
            f"An answer that suits the {kind} could be taken for a tool call. Add tool_choice='none'."
        )
    return "The schema" if asked else "The tools' schemas", tools.grammar(asked.get("schema"))


def _after(matcher: "Matcher", begun: str, kind: str) -> "Matcher":
    """A constraint holds for the whole answer. A schema's grammar has one line, but JSON may be indented."""
    text = _JSON_LAYOUT.sub(r"\1", begun) if kind == "schema" else begun
    if (moved := matcher.after(text.encode())) is None:
        raise InputError(
            f"The assistant's last message is continued, but no answer that suits the {kind} begins with "
            f"{begun!r:.60}. Change that message, or leave it out."
        )
    return moved


def _stopping(reader: TurnReader) -> Callable[[int], bool]:
    """Ends a reply at its stop string, or after its one call, even while nobody reads it."""

    def stops(token: int) -> bool:
        reader.push(token)
        return reader.stopped

    return stops
