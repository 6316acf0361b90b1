"""Puts messages in an order of roles that a template takes, and loses none of their text.

Each change depends only on a message's neighbours, so a prompt stays the start of the next one.
The letters are those of `trials`.
"""

import itertools
from collections.abc import Iterator

from stoker.text.templates import stand_ins
from stoker.text.templates.conversation import REASONING_KEYS, Message
from stoker.text.templates.jinja.authorship import join, written
from stoker.text.templates.trials import Trials

_LETTERS = {"system": "S", "developer": "D", "user": "U"}
_LEADS = {"": "", "U": "U", "A": "UA", "C": "UC", "T": "UCT"}  # the shortest usual shape that ends so
_LONGEST_RUN = 4  # of instructions in a trial, which bounds how many trials there are
# For two neighbours, the shape that tells whether a template takes them.
_JOINED = {"UU": "UUAU", "AA": "UAAU", "AC": "UACTAU"}
_PARTED = {"TU": "UCTU", "CU": "UCU"}
# For a first message that is not the user's: with a later one that is, and with none.
_OPENINGS = {"A": ("AU", "A"), "C": ("CTAU", "CT"), "T": ("TAU", "T")}


def letter(message: Message) -> str:
    """A template's own ways of giving results, such as the role ipython, count as T."""
    if message["role"] == "assistant" and "tool_responses" not in message:
        return "C" if "tool_calls" in message else "A"
    return _LETTERS.get(message["role"], "T")


def blank(role: str) -> Message:
    return {"role": written(role), "content": ""}


def shaped(messages: list[Message], trials: Trials, *, opens: bool) -> list[Message]:
    """`opens` says that the model's turn comes next."""
    messages = list(_without_stray_results(messages, trials))
    messages = _with_later_instructions(messages, trials)
    if opens and (last := letter(messages[-1])) in "AC" and not trials.takes(_LEADS[last]):
        messages = [*messages, blank("user")]
    messages = _with_start(messages, trials)
    messages = list(_alternating(messages, trials))
    if any(len(each.get("tool_calls", ())) > 1 for each in messages) and not trials.takes("UPTT"):
        messages = list(_with_single_calls(messages))
    if any(map(_is_empty_answer, messages)) and not trials.prompt("UEU"):
        messages = [each | {"content": " "} if _is_empty_answer(each) else each for each in messages]
    return messages


def _without_stray_results(messages: list[Message], trials: Trials) -> Iterator[Message]:
    """A result that does not follow its call, as in a history that was cut, may become the user's."""
    lead, follows_call = "", False
    for message in messages:
        if message["role"] == "tool" and not follows_call and not trials.takes(lead + "TAU"):
            message = stand_ins.result_from_user(message)
        kind = letter(message)
        lead = lead[:1] if kind in "SD" else _LEADS[kind]
        follows_call = kind in "CT"
        yield message


def _with_later_instructions(messages: list[Message], trials: Trials) -> list[Message]:
    """Where they cannot stay as they are, they become the user's words at the same place."""
    runs = [list(run) for _, run in itertools.groupby(messages, _is_instruction)]
    turns: list[list[Message]] = []
    joins = False
    for index, run in enumerate(runs):
        if index and _is_instruction(run[0]):
            shape = _LEADS[letter(runs[index - 1][-1])] + _shape(run)
            asked = index + 1 < len(runs) and letter(runs[index + 1][0]) == "U"
            if not all(trials.takes(shape + end) for end in (["U"] if asked else ["", "AU"])):
                if letter(turns[-1][-1]) != "U":
                    turns.append([])
                turns[-1] += [each | {"role": written("user")} for each in run]
                joins = asked
                continue
        for message in run:
            if not joins:
                turns.append([])
            turns[-1].append(message)
            joins = False
    return list(map(_joined, turns))


def _with_start(messages: list[Message], trials: Trials) -> list[Message]:
    """One system message if more are not taken, in the user's turn if none is; and the user speaks first."""
    start = list(itertools.takewhile(_is_instruction, messages))
    rest = messages[len(start) :]
    # Mistral's older templates write it into the last message, and only if that is the user's.
    after = _LEADS.get(letter(rest[-1]), "U") if rest else ""

    def arrive() -> bool:
        shape = _shape(start)
        return all(trials.shows(shape + after, index) for index in range(len(shape)))

    if start and not arrive():
        start = [_joined(start) | {"role": written("system")}]
        if not arrive():
            return stand_ins.with_system_from_user([*start, *rest])
    if not rest:
        return start if trials.takes(_shape(start)) else [_joined(start) | {"role": written("user")}]
    if shapes := _OPENINGS.get(letter(rest[0])):
        asks = any(letter(each) == "U" for each in rest)
        if not all(trials.takes(_shape(start[:1]) + shape) for shape in (shapes[:1] if asks else shapes)):
            rest = [blank("user"), *rest]
    return [*start, *rest]


def _alternating(messages: list[Message], trials: Trials) -> Iterator[Message]:
    turn = messages[:1]
    for previous, message in itertools.pairwise(messages):
        pair = letter(previous) + letter(message)
        if pair not in _JOINED or trials.takes(_JOINED[pair]):
            yield _joined(turn)
            turn = []
            if pair in _PARTED and not trials.takes(_PARTED[pair]):
                yield blank("assistant")
        turn.append(message)
    yield _joined(turn)


def _with_single_calls(messages: list[Message]) -> Iterator[Message]:
    """Each call gets a message of its own, and its result comes straight after it."""
    for message, results in with_results(messages):
        if len(calls := message.get("tool_calls", ())) < 2:
            yield from (message, *results)
            continue
        answers: list[list[Message]] = [[] for _ in calls]
        for result, place in zip(results, places_of_calls(calls, results), strict=True):
            answers[place].append(result)
        for call, own in zip(calls, answers, strict=True):
            yield from (message | {"tool_calls": [call]}, *own)
            message = {"role": message["role"]}


def with_results(messages: list[Message]) -> list[tuple[Message, list[Message]]]:
    """Each message, with the results that follow it if it has calls."""
    groups: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if message["role"] == "tool" and groups and "tool_calls" in groups[-1][0]:
            groups[-1][1].append(message)
        else:
            groups.append((message, []))
    return groups


def places_of_calls(calls: list[Message], results: list[Message]) -> list[int]:
    """Which call each result answers: by id where the calls' ids differ, or else in order."""
    places = {str(call.get("id")): place for place, call in enumerate(calls)}
    places = places if len(places) == len(calls) else {}
    last = len(calls) - 1
    return [places.get(str(each.get("tool_call_id")), min(n, last)) for n, each in enumerate(results)]


def _joined(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    joined = {key: value for message in messages for key, value in message.items()}
    for key in ("content", *REASONING_KEYS):
        if texts := [each[key] for each in messages if each.get(key) and isinstance(each[key], str)]:
            joined[key] = join(texts, "\n\n")
    return joined


def _shape(instructions: list[Message]) -> str:
    return "".join(map(letter, instructions[:_LONGEST_RUN]))


def _is_instruction(message: Message) -> bool:
    return letter(message) in "SD"


def _is_empty_answer(message: Message) -> bool:
    return letter(message) == "A" and not message.get("content")
