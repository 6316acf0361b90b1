"""Writes the start of a reply into the model's open turn, so that the model goes on with it."""

import dataclasses

from stoker.text.reasoning import Thinking
from stoker.text.templates.conversation import Message
from stoker.text.templates.jinja import authorship


def continued(prompt: str, thinking: Thinking | None, begun: Message) -> tuple[str, Thinking | None, str]:
    """The longer prompt, how it leaves the reasoning, and the answer so far, kept to the last space."""
    answer, reasoning = begun.get("content", ""), begun.get("reasoning_content")
    if thinking is None:
        return authorship.join([prompt, answer]), None, authorship.plain(answer)
    markers, is_open, parts = thinking.markers, thinking.state == "open", [prompt]
    # As those models write it. GLM-4.7 opens its reasoning with no line end, and closes it so.
    gap = "\n" if markers.opener == "<think>" and not prompt.endswith(markers.opener) else ""
    label = markers.label.rstrip() + "\n" if markers.label else gap
    if answer.lstrip().startswith(markers.opener):  # some clients keep the reasoning in the text
        if is_open:
            rest = answer.lstrip().removeprefix(markers.opener).removeprefix(label)
            answer = authorship.between(answer, len(answer) - len(rest), len(answer))
        is_open = markers.closer not in answer
    else:
        if reasoning and isinstance(reasoning, str) and thinking.state != "closed":
            parts += [reasoning] if is_open else [authorship.written(markers.opener + label), reasoning]
            is_open = True
        if answer and is_open:
            if not markers.end_of_reasoning(answer):
                parts.append(authorship.written(gap + markers.closer + 2 * gap))
            is_open = False
    state = dataclasses.replace(thinking, state="open" if is_open else "closed")
    _, closer, rest = (said := authorship.plain(answer)).partition(markers.closer)
    return authorship.join([*parts, answer]), state, "" if is_open else rest.lstrip("\n") if closer else said
