"""Habits from Ollama and llama-server, on the command line."""

import pytest
import typer
from support.processes import stoker

from stoker.cli.flags.tutorials import without_tutorial_flags
from stoker.sources.store import creating

OWN = {"-m": True, "-c": True, "-p": True, "--embedder": True, "--mlock": False}


@pytest.fixture
def presets(home, generated):
    for name in ("mario", "luigi"):
        definition = {
            "from": str(generated),
            "system": f"I am {name}.",
            "template": "{{ .System }}|{{ .Prompt }}>",
        }
        creating.create(name, definition | {"max_tokens": 4})


@pytest.mark.parametrize(
    ("given", "kept", "noted"),
    [
        ("-m a -fa on -c 0 -fa --jinja -np 4 -ngl 0 --mlock", "-m a -c 0 --mlock", ""),
        ("-fa question --flash-attn=on", "question", ""),
        ("-ngl 99 -m a", "-m a", "-ngl has no effect: this model goes to a GPU as far as it fits.\n"),
        ("-m a --embeddings", "--embedder a", ""),
        ("-p -ngl -- --jinja", "-p -ngl -- --jinja", ""),
    ],
)
def test_a_tutorials_flags_are_taken_out_with_their_values(capsys, given, kept, noted):
    assert without_tutorial_flags(given.split(), OWN) == kept.split()
    assert capsys.readouterr().err == noted


def test_a_flag_that_would_change_the_result_is_refused_with_the_way_out():
    with pytest.raises(typer.TyperException, match="write -hf org/repo:FILE"):
        without_tutorial_flags(["-hff", "a.gguf"], OWN)


def test_a_chat_shows_retries_and_changes_its_model(presets):
    script = [
        "/show system",
        "Hi",
        "/retry",
        "/model absent",
        "/load luigi",
        "/show",
        '/set system "Be brief."',
    ]
    script += ["/show system", "/stats"]
    done = stoker("chat", "mario", "-t", 1, stdin="\n".join(script).encode())
    notes = [
        line for line in done.stderr.splitlines() if line.startswith(("System", "Model", "Conv", "Error"))
    ]
    assert [note.split(". ")[0].partition(", with")[0] for note in notes] == [
        "System: I am mario.",
        "Error: absent does not exist",
        "Model: luigi",
        "Model: luigi",
        "System: I am luigi.",
        "System: Be brief.",
        "System: Be brief.",
        "Conversation: 1 turn; context of 512",
    ]


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("stoker ru", ["run"]),
        ("stoker rm ma", ["mario"]),
        ("stoker run --top-n", ["--top-n-sigma", "--top-nsigma"]),
    ],
)
def test_the_shell_completes_commands_flags_and_models(presets, words, offered):
    asking = {"_STOKER_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert stoker(**asking).stdout.split() == offered


@pytest.mark.parametrize(
    ("given", "kept"),
    [("-ngl all -cmoe", "-ngl 9999 -ncmoe 9999"), ("-ngl auto", "-ngl -1"), ("-ngl 7 all", "-ngl 7 all")],
)
def test_llama_cpps_words_for_layers_become_numbers(given, kept):
    assert without_tutorial_flags(given.split(), {"-ngl": True, "-ncmoe": True}) == kept.split()
