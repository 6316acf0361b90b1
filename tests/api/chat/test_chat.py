import itertools
import re
import warnings
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.chat_cases import LETTERS, Scripted, with_template

import stoker
from stoker.api.chat.chat import Chat
from stoker.text.events import ReasoningDelta, ToolCallDelta

CALLS = [ToolCallDelta(0, "a", "time", "{}"), ToolCallDelta(1, "b", "stock", '{"item": 1}')]


@pytest.fixture(scope="module")
def model(generated, tmp_path_factory):
    return stoker.load(with_template(generated, tmp_path_factory.mktemp("chat") / "chat.gguf"), threads=1)


def contents(chat):
    return [message["content"] for message in chat.messages]


def test_a_follow_up_is_the_whole_history_asked_afresh_but_computes_only_its_end(model):
    chat = model.chat(system="Be brief.", max_tokens=8, seed=3, logit_bias=LETTERS)
    first = chat.send("Why is the sky blue?")
    second = chat.send("And at night?", 5)
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Why is the sky blue?"},
        {"role": "assistant", "content": first.text},
        {"role": "user", "content": "And at night?"},
    ]
    alone = model.generate(model.chat_prompt(history), 5, seed=3, logit_bias=LETTERS, cache=False)
    assert (len(first.tokens), second.tokens) == (8, alone.tokens)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens - len(" (go)")
    assert chat.messages == [*history, {"role": "assistant", "content": second.text}]


def test_tools_that_are_not_shown_take_no_room(model):
    tools = [{"type": "function", "function": {"name": "f", "description": "x" * model.context}}]
    chat = model.chat(tools=tools, max_tokens=1, seed=1)
    assert chat.send("Hi", tool_choice="none").usage == model.chat().send("Hi", 1, seed=1).usage
    with pytest.raises(stoker.ContextError):
        chat.send("Hi")


def test_a_variable_that_is_an_argument_is_refused_as_respond_refuses_it(model):
    with pytest.raises(stoker.InputError, match="messages as an argument"):
        model.chat(variables={"messages": []}).send("Hi")


def test_settings_of_one_send_go_over_the_chats():
    backend = Scripted()
    chat = Chat(backend, temperature=0.5, top_k=3, max_tokens=9)
    chat.send("a", 2, top_k=None, seed=1)
    chat.system = "Later."
    chat.send("b")
    assert [request[1:] for request in backend.requests] == [
        (2, {"temperature": 0.5, "seed": 1}),
        (9, {"temperature": 0.5, "top_k": 3}),
    ]
    chat.messages[1]["content"] = "changed outside"
    assert contents(chat) == ["Later.", "a", "reply 1", "b", "reply 2"]
    chat.reset()
    assert contents(chat) == ["Later."]


def test_the_oldest_turns_leave_in_bites_and_pinned_ones_stay(model):
    chat = model.chat(system="Rules.", max_tokens=10, min_tokens=10, logit_bias=LETTERS)
    chat.send("Remember me.", pin=True)
    with pytest.warns(stoker.StokerWarning, match=r"oldest \d+ turns have left") as told:
        replies = [chat.send(f"Question {number:02}?") for number in range(24)]
    assert all(len(reply.tokens) == 10 for reply in replies)
    assert 2 <= len(told) <= 4
    assert sum(reply.usage.cached_tokens < reply.usage.prompt_tokens - 60 for reply in replies) == len(told)
    left = sum(int(re.search(r"\d+", str(warning.message))[0]) for warning in told)
    assert contents(chat)[:2] == ["Rules.", "Remember me."]
    assert contents(chat)[3::2] == [f"Question {number:02}?" for number in range(left, 24)]
    assert len(chat.turns) == 25
    chat.pin(1)
    assert contents(chat)[3] == "Question 00?"


def test_a_message_that_cannot_fit_changes_nothing_and_undo_brings_turns_back(model):
    chat = model.chat(max_tokens=4, logit_bias=LETTERS)
    chat.send("one")
    chat.send("two")
    before = chat.turns
    needed = len(model.chat_prompt([{"role": "user", "content": "x" * 600}]))
    with pytest.raises(stoker.ContextError, match=rf"{needed} tokens.*context of 512"):
        chat.send("x" * 600)
    assert chat.turns == before
    with pytest.warns(stoker.StokerWarning, match="oldest 2 turns"):
        chat.send("x" * 470)
    assert len(chat.messages) == 2
    assert chat.undo().messages[0]["content"] == "x" * 470
    assert chat.turns == before


def test_tool_results_answer_each_call_and_leave_with_their_turn():
    chat = Chat(Scripted(CALLS, ["Noon."], most_messages=6))
    assert [call.name for call in chat.send("When?").tool_calls] == ["time", "stock"]
    with pytest.raises(stoker.InputError, match="Send their results"):
        chat.send("Well?")
    for wrong in (["one"], {"a": "x", "c": "y"}, "xy", [object(), 1]):
        with pytest.raises(stoker.InputError, match="tool result"):
            chat.send_tool_results(wrong)
    chat.send_tool_results({"b": {"在售": 3}, "a": "12:00"})
    assert contents(chat) == ["When?", None, "12:00", '{"在售": 3}', "Noon."]
    assert [message.get("tool_call_id") for message in chat.messages[2:4]] == ["a", "b"]
    chat.send("Thanks.")
    with pytest.warns(stoker.StokerWarning, match="oldest turn has"):
        chat.send("Bye.")
    assert contents(chat) == ["Thanks.", "reply 3", "Bye.", "reply 4"]


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        (["Half", KeyboardInterrupt()], ["Hi", "Half"]),
        (["Half", CALLS[0], ToolCallDelta(1, "b", "stock", '{"it'), KeyboardInterrupt()], ["Hi", "Half"]),
        ([ReasoningDelta("Hm"), KeyboardInterrupt()], []),
        (["Half", stoker.StokerError("lost")], []),
    ],
)
def test_an_interrupted_turn_keeps_its_text_and_a_failed_one_nothing(script, kept):
    chat = Chat(Scripted(script))
    with pytest.raises(type(script[-1])):
        list(chat.send("Hi"))
    assert chat.messages == [
        {"role": r, "content": c} for r, c in zip(("user", "assistant"), kept, strict=False)
    ]


def test_looking_leaves_a_reply_running_and_sending_ends_it():
    chat = Chat(Scripted(["a", "b", "c"]))
    reply = chat.send("Hi")
    pieces = iter(reply)
    assert (next(pieces), contents(chat), next(pieces)) == ("a", ["Hi", "a"], "b")
    chat.send("Next")
    assert (reply.text, reply.finish_reason) == ("ab", "cancelled")
    assert contents(chat) == ["Hi", "ab", "Next", "reply 2"]


def test_the_failure_of_a_reply_that_nobody_read_is_raised_once():
    chat = Chat(Scripted([stoker.StokerError("lost")]))
    chat.send("Hi")
    with pytest.raises(stoker.StokerError, match="lost"):
        chat.send("Next")
    chat.send("Next")
    assert contents(chat) == ["Next", "reply 2"]


def test_undo_of_an_unread_turn_takes_back_that_turn_alone():
    chat = Chat(Scripted())
    chat.send("one")
    reply = chat.send("two")
    chat.undo()
    assert (contents(chat), reply.finish_reason) == (["one", "reply 1"], "cancelled")


SCRIPTS = [["a", "b"], [], CALLS, ["a", *CALLS], ["a", stoker.StokerError()], [CALLS[0], KeyboardInterrupt()]]
ACTIONS = ["send", "send", "pinned", "results", "undo", "pin", "reload"]


@given(
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from(SCRIPTS), st.integers(0, 4)), max_size=14)
)
def test_any_use_leaves_a_valid_history_that_can_be_saved(tmp_path_factory, steps):
    backend, path = Scripted(most_messages=7), tmp_path_factory.getbasetemp() / "any.chat"
    chat = Chat(backend)
    for action, script, read in steps:
        backend.replies = [script]
        with suppress(stoker.StokerError, KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
            if action in ("undo", "pin"):
                getattr(chat, action)()
            elif action == "reload":
                chat.save(path)
            else:
                reply = (
                    chat.send_tool_results([1, 2])
                    if action == "results"
                    else chat.send("q", pin=action == "pinned")
                )
                list(itertools.islice(reply.events(), read))
        if action == "reload" and path.exists():
            Chat(backend).load(path)
    with suppress(stoker.StokerError, KeyboardInterrupt):
        chat.pin()

    def roles(messages):
        return "".join("c" if message.get("tool_calls") else message["role"][0] for message in messages)

    assert re.fullmatch("(u(ctt)*a)*(u(ctt)*c)?", roles(chat.messages))
    assert all(re.fullmatch("(u(ctt)*a)*u(ctt)*", roles(request[0])) for request in backend.requests)
    assert all(turn.in_context for turn in chat.turns if turn.pinned)


def test_a_models_name_is_no_back_end():
    with pytest.raises(stoker.InputError, match=r"loaded model.*str"):
        stoker.Chat("model.gguf")
