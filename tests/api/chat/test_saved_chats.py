import codecs
import json
import stat
import sys
import zlib

import gguf
import pytest
from support.chat_cases import LETTERS, Scripted, with_template
from support.paths import TESTS
from support.rewriting import rewrite

import stoker
from stoker.api.chat import saved_file
from stoker.api.chat.chat import Chat
from stoker.models import device

pytestmark = pytest.mark.filterwarnings("error:The saved state")
VERSION_1 = TESTS / "golden" / "chat" / "version-1.chat"
SETTINGS = {"max_tokens": 12, "min_tokens": 12, "seed": 1, "logit_bias": LETTERS, "logprobs": 0}


def new_chat(path, **options):
    return stoker.load(path, threads=1, **options).chat(**SETTINGS)


def talk(chat, path):
    chat.system = "Be brief, 熊猫."
    chat.send("A first question, which is long enough to fill a page of state and pass a window.", pin=True)
    chat.send("And a second?")
    chat.save(path)
    return chat


@pytest.fixture(scope="module")
def case(generated, tmp_path_factory):
    """A model, a file saved with it, that file's turns, and the log-probabilities of a follow-up."""
    folder = tmp_path_factory.mktemp("saved")
    model = with_template(generated, folder / "model.gguf")
    chat = talk(new_chat(model), folder / "talk.chat")
    return model, folder / "talk.chat", chat.turns, chat.send("Next").logprobs


def test_a_follow_up_after_loading_computes_only_the_new_message(generated_family, tmp_path):
    model = with_template(generated_family, tmp_path / "model.gguf")
    chat = talk(new_chat(model), tmp_path / "talk.chat")
    later = new_chat(model.rename(tmp_path / "moved.gguf"), batch=7, mmap=False, target="portable")
    later.load(tmp_path / "talk.chat")
    assert (later.system, later.turns) == (chat.system, chat.turns)
    reply, cold = later.send("Next"), chat.send("Next", cache=False)
    assert reply.logprobs == cold.logprobs
    assert reply.usage.prompt_tokens - reply.usage.cached_tokens == len(":Next") + 1 + len(" assistant: (go)")


def rebuilt(chat, path, why):
    with pytest.warns(stoker.StokerWarning, match=f"{why}.*rebuilt from the messages"):
        chat.load(path)
    reply = chat.send("Next")
    assert (len(reply.tokens), reply.usage.cached_tokens) == (12, 0)
    return reply.logprobs


def test_a_fine_tune_with_the_same_header_does_not_take_the_state(case, tmp_path):
    tensor = next(t for t in gguf.GGUFReader(case[0]).tensors if t.name == "token_embd.weight")
    data = tensor.data.copy()
    data[100] = data[101]
    tuned = rewrite(case[0], tmp_path / "model.gguf", tensors={tensor.name: (data, tensor.tensor_type)})
    assert tuned.stat().st_size == case[0].stat().st_size
    rebuilt(new_chat(tuned), case[1], "another model")


def test_other_arithmetic_or_another_prompt_does_not_take_the_state(case, tmp_path, monkeypatch):
    model, path, _, expected = case
    rebuilt(new_chat(model, kv_type="Q8_0"), path, "another KV type")
    other = rewrite(
        model, tmp_path / "other.gguf", metadata={"tokenizer.chat_template": "{{ messages[-1].content }}"}
    )
    rebuilt(new_chat(other), path, "another prompt")
    for owner, name in ((stoker, "__version__"), (device, "EXPECTED_DIGEST")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, "other")
            assert rebuilt(new_chat(model), path, "another release") == expected


def test_state_is_tied_to_the_choice_of_long_rope_factors(case, tmp_path):
    short = next(t for t in gguf.GGUFReader(case[0]).tensors if t.name == "rope_freqs.weight").data
    model = rewrite(
        case[0],
        tmp_path / "long.gguf",
        metadata={"llama.rope.scaling.original_context_length": 400},
        tensors={
            "rope_freqs.weight": None,
            "rope_factors_short.weight": short,
            "rope_factors_long.weight": short * 2,
        },
    )
    talk(new_chat(model, context=400), tmp_path / "talk.chat")
    new_chat(model, context=300).load(tmp_path / "talk.chat")
    rebuilt(new_chat(model, context=401), tmp_path / "talk.chat", "RoPE factors")


def flipped(content, place):
    changed = bytearray(content)
    changed[place] ^= 1
    return bytes(changed)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-1],
        lambda b: b + b"\0",
        lambda b: flipped(b, -1),
        lambda b: flipped(b, 3000),
        lambda b: b[: b.index(b"}\n") + 2],
    ],
)
def test_the_messages_outlive_damage_to_the_state(case, tmp_path, damage):
    (tmp_path / "bad.chat").write_bytes(damage(case[1].read_bytes()))
    chat = new_chat(case[0])
    assert rebuilt(chat, tmp_path / "bad.chat", "is damaged") == case[3]
    assert chat.turns[:-1] == case[2]


def with_checksum(content):
    text = json.dumps(content).encode()
    return b"Stoker conversation, version 1\n%08x\n%b\n" % (zlib.crc32(text), text)


LONE_REPLY = {"messages": [{"role": "assistant", "content": "a"}], "pinned": False, "displaced_by": None}


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda b: b"", "not a saved conversation"),
        (lambda b: b[:35], "cut short"),
        (lambda b: b[:200], "cut short"),
        (lambda b: flipped(b, 200), "do not match their checksum"),
        (lambda b: b.replace(b"version 1", b"version 3"), "version 3.*Upgrade"),
        (lambda b: with_checksum([]), "valid conversation"),
        (
            lambda b: with_checksum({"system": None, "turns": [LONE_REPLY], "context": 1, "state": None}),
            "valid",
        ),
    ],
)
def test_a_damaged_file_is_named_and_the_present_conversation_stays(tmp_path, damage, said):
    (tmp_path / "bad.chat").write_bytes(damage(VERSION_1.read_bytes()))
    chat = Chat(Scripted(), "Mine.")
    chat.send("Hi")
    with pytest.raises(stoker.InputError, match=f"bad.chat.*{said}"):
        chat.load(tmp_path / "bad.chat")
    assert [message["content"] for message in chat.messages] == ["Mine.", "Hi", "reply 1"]


@pytest.mark.filterwarnings("ignore:The chat template has no place")
@pytest.mark.parametrize("resaved", [bytes, lambda b: codecs.BOM_UTF8 + b.replace(b"\n", b"\r\n")])
def test_a_file_of_version_1_opens(case, tmp_path, resaved):
    (tmp_path / "old.chat").write_bytes(resaved(VERSION_1.read_bytes()))
    chat = new_chat(case[0], context=256)
    with pytest.warns(stoker.StokerWarning, match="rebuilt"):
        chat.load(tmp_path / "old.chat")
    assert [(turn.pinned, turn.in_context) for turn in chat.turns] == [
        (True, True),
        (False, False),
        (False, True),
    ]
    assert [m["content"] for m in chat.messages] == [
        "Be brief.",
        "I am 熊猫.",
        "Hello.",
        "When?",
        None,
        "12:00",
        "Noon.",
    ]
    roomy = Chat(Scripted())
    roomy.load(tmp_path / "old.chat")
    assert [m["content"] for m in roomy.messages[3:5]] == ["Two\nlines.", "Yes."]


def test_saving_replaces_only_a_conversation_and_only_whole(case, tmp_path, monkeypatch):
    chat, path = new_chat(case[0]), tmp_path / "talk.chat"
    talk(chat, path)
    assert sys.platform == "win32" or stat.S_IMODE(path.stat().st_mode) == 0o600
    (tmp_path / "notes.txt").write_text("My notes")
    (tmp_path / "new.chat").write_text("Stoker conversation, version 3\n")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name in ("notes.txt", "new.chat", ".", "missing/talk.chat"):
        with pytest.raises(stoker.InputError, match=r"another name|cannot be saved"):
            chat.save(tmp_path / name)

    def full_disk(file, pages):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(saved_file, "_write_pages", full_disk)
    with pytest.raises(stoker.InputError, match="No space left"):
        chat.save(path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    chat.save(path, state=False)
    assert json.loads(path.read_text("utf-8").split("\n")[2])["state"] is None
