"""A prompt for messages and tools in OpenAI's shape, in which the template drops none of them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from stoker.errors import InputError, TemplateError
from stoker.text.blame import blaming
from stoker.text.reasoning import MARKERS, WRAPPED, Markers, Thinking
from stoker.text.templates import calling_turns, harmony_turns, shaping, stand_ins
from stoker.text.templates.continuation import continued
from stoker.text.templates.conversation import Conversation, Message
from stoker.text.templates.jinja import authorship
from stoker.text.templates.pictures import Pictures, Reader
from stoker.text.templates.template import ChatTemplate
from stoker.text.templates.tool_schemas import shown_whole
from stoker.text.templates.trials import Trials
from stoker.text.templates.veils import Veils
from stoker.text.tools.dialects import DIALECTS, HERMES
from stoker.text.tools.dialects.base import Dialect
from stoker.text.tools.dialects.gemma import Gemma
from stoker.text.tools.dialects.harmony import Harmony
from stoker.text.tools.toolset import check_tools, choose_tools
from stoker.text.turn import Layout

_ROLES = ("system", "user", "assistant", "tool")


class Prompter:
    """What a template has a place for is found by trying it. Threads may share one."""

    def __init__(
        self,
        template: ChatTemplate,
        completed: Callable[[object], object] = lambda m: m,
        images: Reader | None = None,
    ) -> None:
        """`completed` gives a request's messages with any that the model always has before them."""
        self._template, self._completed, self._images = template, completed, images
        self.tokens = template.marker_tokens
        self._trials = {tools: Trials(template, with_tools=tools) for tools in (False, True)}

    @cached_property
    def own_dialect(self) -> Dialect | None:
        dialect = next((each for each in DIALECTS if each.suits(self._template.tool_source)), None)
        before = self._trials[True].before("UCT", 1)
        if dialect and before is not None and not dialect.bare and dialect.opener not in before:
            return None  # it names the marker, but writes its own calls in another way
        return dialect

    @property
    def dialect(self) -> Dialect:
        return self.own_dialect or HERMES

    def encode(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: object,
        variables: Mapping[str, Any],
        *,
        opens: bool = True,
    ) -> tuple[list[int], Thinking | None]:
        """The prompt's tokens, and how it leaves the reasoning.

        `opens` begins the assistant's turn, or goes on with it if the last message is the assistant's text.
        """
        return self._encode(messages, tools, variables, opens)[:2]

    def turn(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: object,
        choice: object,
        parallel: bool,
        variables: Mapping[str, Any],
    ) -> tuple[list[int], Layout]:
        """The prompt's tokens, and how to read what follows them."""
        opening_token = self.tokens.get(self.dialect.opener)
        chosen = choose_tools(tools, choice, parallel, self.dialect, opening_token)
        prompt, thinking, begun = self._encode(messages, tools if chosen else None, variables, True)
        if isinstance(self.dialect, Harmony):
            channels = harmony_turns.channels(
                self.tokens, variables, begun, bans_calls=bool(tools) and not chosen
            )
            return prompt, Layout(tools=chosen, begun=begun or "", channels=channels)
        shown = [self.tokens[marker] for marker in self.dialect.markers if chosen and marker in self.tokens]
        banned = [opening_token] if tools and not chosen and opening_token is not None else []
        shown += thinking.tokens if thinking else ()
        return prompt, Layout(begun is None, set(shown), banned, thinking, chosen, begun=begun or "")

    def _encode(
        self, messages: object, tools: object, variables: Mapping[str, Any], opens: bool
    ) -> tuple[list[int], Thinking | None, str | None]:
        """The last value is the answer so far, if the prompt ends within a reply."""
        _check_variables(variables)
        names = [function["name"] for function in check_tools([] if tools is None else tools)]
        if isinstance(self.dialect, Harmony):
            variables = harmony_turns.with_effort(variables)
        pictures = Pictures(self._images)
        conversation = self._template.read(
            pictures.marked(self._completed(messages)), tools or None, variables
        )
        history = [self.dialect.fitted(self._plain(message)) for message in conversation.messages]
        begun = history.pop() if opens and shaping.letter(history[-1]) == "A" else {}
        conversation.messages = history or [shaping.blank("user")]
        text = self._write(conversation, opens)
        if missing := [name for name in names if name not in text]:
            raise TemplateError(f"With these messages, the chat template leaves out the tool {missing[0]}.")
        if opens and (lead := self.dialect.lead(text, answers=bool(begun or not names))):
            text = authorship.join([text, authorship.written(lead)])
        thinking, answer = self._thinking(text), None
        if begun.get("content") or begun.get("reasoning_content"):
            if isinstance(self.dialect, Harmony):
                text, answer = harmony_turns.continued(text, begun)
            else:
                text, thinking, answer = continued(text, thinking, begun)
        return pictures.tokens(text, self._template.tokens_of), thinking, answer

    def _write(self, conversation: Conversation, opens: bool) -> str:
        if conversation.tools and self.own_dialect and self._trials[True].shows_tools:
            try:
                return self._fitted_and_written(copy.copy(conversation), opens)
            except TemplateError:  # Hermes' own fail on a tool with no description, or a list of types
                if self.dialect is not HERMES:
                    raise
        if conversation.tools:
            conversation.messages = stand_ins.with_instructions(conversation.messages, conversation.tools)
            conversation.tools = None
        return self._fitted_and_written(conversation, opens)

    def _fitted_and_written(self, conversation: Conversation, opens: bool) -> str:
        trials, veils = self._trials[bool(conversation.tools)], Veils()
        messages = shaping.shaped(self._with_stand_ins(conversation.messages, trials), trials, opens=opens)
        if markers := self._markers:
            messages = [veils.over_quotations(message, markers) for message in messages]
        if conversation.tools:
            conversation.tools = [shown_whole(tool, trials, veils) for tool in conversation.tools]
        preambles = calling_turns.Preambles()
        if isinstance(self.dialect, Harmony):
            messages = [preambles.take(harmony_turns.with_commentary(message)) for message in messages]
            conversation.tools = conversation.tools and list(map(harmony_turns.described, conversation.tools))
        elif any(map(calling_turns.has_text_and_calls, messages)) and not trials.takes("UMT"):
            apart = self.dialect.bare
            messages = list(
                calling_turns.with_text_apart(messages) if apart else map(preambles.take, messages)
            )
        if isinstance(self.dialect, Gemma):
            messages = list(calling_turns.with_matching_ids(messages))
            if "<|turn>tool" in trials.prompt("UCT"):
                messages = calling_turns.with_results_in_turn(messages, conversation)
        conversation.messages = messages
        return veils.lifted(
            preambles.put_back(self._template.write(conversation, opens), self.dialect.opener)
        )

    def _with_stand_ins(self, messages: list[Message], trials: Trials) -> list[Message]:
        def shown(index: int) -> bool:
            return self.own_dialect is not None and trials.shows("UCT", index)

        if any("tool_calls" in message for message in messages) and not shown(1):
            messages = list(map(stand_ins.with_calls_as_text, messages))
        if any(message["role"] == "tool" for message in messages) and not shown(2):
            messages = stand_ins.with_results_from_user(messages)
        return messages

    def _plain(self, message: Message) -> Message:
        """Some templates pass over content that is a list of parts, and over roles that they do not know."""
        role, content = message["role"], message.get("content", "")
        if role not in _ROLES and not any(f"{q}{role}{q}" in self._template.tool_source for q in "'\""):
            if role != "developer":
                raise InputError(f"The role {role!r:.30} is none of {', '.join(_ROLES)}.")
            message = message | {"role": authorship.written("system")}
        if isinstance(content, list | tuple):
            texts = [part.get("text") if isinstance(part, dict) else None for part in content]
            if not all(isinstance(text, str) for text in texts):
                raise InputError("A message has a part that is neither text nor an image.")
            message = message | {"content": "\n".join(map(str, texts))}
        elif not isinstance(content, str):
            raise InputError(f"A message's content should be a string, not {type(content).__name__}.")
        return {key: value for key, value in message.items() if key != "tool_calls" or value}

    def _thinking(self, text: str) -> Thinking | None:
        if (markers := self._markers) is None:
            return None
        end = authorship.shadow(text).rstrip()
        state: Literal["open", "closed", "free"] = "closed" if end.endswith(markers.closer) else "free"
        if end.endswith((markers.opener, markers.opener + markers.label.rstrip())):
            state = "open"
        tokens = tuple(
            self.tokens[marker] for marker in (markers.opener, markers.closer) if marker in self.tokens
        )
        return Thinking(markers, state, self.tokens.get(markers.opener), tokens)

    @cached_property
    def _markers(self) -> Markers | None:
        if all(mark in self._template.source for mark in (WRAPPED.opener, WRAPPED.wrapper[0])):
            return WRAPPED
        named = [m for m in MARKERS if m.opener in self._template.source or m.closer in self._template.source]
        return next(iter(named + [m for m in MARKERS if m.closer in self.tokens]), None)


@blaming("variables")
def _check_variables(variables: object) -> None:
    if not isinstance(variables, Mapping):
        raise InputError(f"variables should be a dict, not {type(variables).__name__}.")
    for name in ("system", "add_generation_prompt", "messages", "tools"):
        if name in variables:
            way = "as a first message with the role 'system'" if name == "system" else "as an argument"
            raise InputError(f"Give {name} {way}, not as a template variable.")
