"""A model's name in the prompt's place, as Ollama has it."""

import json
import shlex
import shutil

import pytest
from support.chat_cases import with_template
from support.processes import stoker

from stoker import InputError
from stoker.cli.flags.habits import begins_with_model, with_expanded_documents


@pytest.mark.parametrize(
    "typed",
    [
        *("llama3.2 Hi", "llama3.2", "qwen3:4b Hi", "qwen3:4b", "mistral Hi", "gemma3 why is the sky blue"),
        *(
            "deepseek-r1 你好",
            "gpt-oss:20b Hi",
            "mine:latest",
            "Llama3.2 Hi",
            "lfm2 'Why is that?'",
            "phi4-mini",
        ),
        *(
            "lfm2.5",
            "lfm2.5-thinking why is it",
            "embeddinggemma",
            "snowflake-arctic-embed",
            "stablelm2",
        ),
    ],
)
def test_a_name_of_ollamas_is_unknown(typed):
    with pytest.raises(InputError, match=r"is unknown.*\.gguf file, a folder, or a hub name"):
        begins_with_model(shlex.split(typed))


@pytest.mark.parametrize(
    "typed",
    [
        "org/name",
        "org/name Hi",
        "org/name-4b why is it",
        "hf.co/org/name:Q8_0 a b",
        "model.gguf",
        "a/b.onnx Hi",
    ],
)
def test_a_path_or_a_hub_name_is_the_model(typed):
    assert begins_with_model(shlex.split(typed))


@pytest.mark.parametrize(
    "typed",
    [
        *("'Why is the sky blue?'", "Why is the sky blue?", "Hello", "hi", "你好", "'llama3.2 or qwen3:4b?'"),
        *("1/2", "3/4-1/8", "10:30", "TCP/IP is what", "llama wool is warm", "mp3 players", "Q:why", "''"),
        *("'What is model.gguf'", "https://example.com/a-b", "Translate 'Bonjour le monde'", "x" * 5000),
    ],
    ids=lambda typed: typed[:20],
)
def test_a_prompt_stays_one(typed, capsys):
    assert not begins_with_model(shlex.split(typed))
    assert not capsys.readouterr().err


def test_a_word_that_might_be_a_model_is_said_to_be_text(capsys):
    assert not begins_with_model(["summarize", "A long text."])
    assert "summarize names no model" in capsys.readouterr().err


def test_folders_and_files_are_told_by_what_they_hold(generated, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "todo").write_text("Buy coal.")
    shutil.copy(generated, tmp_path / "sha256-0")
    assert [begins_with_model([str(tmp_path / name)]) for name in ("notes", "notes/todo")] == [False, False]
    shutil.copy(generated, tmp_path / "notes" / "a.gguf")
    assert all(begins_with_model([str(tmp_path / name)]) for name in ("notes", "notes:Q8_0", "sha256-0"))


def test_the_named_model_answers_what_follows(generated, tmp_path):
    model = with_template(generated, tmp_path / "my model.gguf")
    flags = ["-n", 3, "--temp", 0, "-l", "100+100"]
    first, flagged = (stoker("run", *way, model, "Hi", *flags, "--json") for way in ([], ["-m"]))
    assert json.loads(first.stdout)["usage"] == json.loads(flagged.stdout)["usage"]
    assert "my model.gguf |" in first.stderr
    assert stoker("chat", model, "Hi", *flags).stdout.strip() == json.loads(first.stdout)["text"] == "aaa"
    assert f"stoker chat {model}" in stoker("run", model).stderr


@pytest.mark.parametrize("command", ["run", "chat"])
def test_the_default_model_is_not_asked_about_a_name(command):
    result = stoker(command, "llama3.2", "Hi")
    assert (result.returncode, result.stdout) == (1, "")
    assert "Ollama has no models in" in result.stderr


def test_names_that_a_shell_expanded_are_documents_and_not_the_question(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").mkdir()
    names = ["a.md", "b.md", "c.md"]
    for name in names:
        (tmp_path / name).touch()
    for question in (["When is it due?"], ["房租何时到期"], []):
        assert with_expanded_documents(names[:1], [*names[1:], *question]) == (names, question)
        assert with_expanded_documents(names[:1], [*question, *names[1:]]) == (names, question)
    for words in (["what", "does", "b.md", "say"], ["tests", "fail"], ["Is b.md new?"]):
        assert with_expanded_documents(["a.md"], words) == (["a.md"], words)
    with pytest.raises(InputError, match=r"b\.md may be a document"):
        with_expanded_documents(["a.md"], ["b.md", "when", "is", "it", "due"])
