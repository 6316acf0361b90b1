import pytest
import typer
from support.processes import stoker
from typer.core import TyperArgument, TyperOption

from stoker.cli.flags.arguments import SEVERAL_PATHS
from stoker.cli.main import make_app

COMMANDS = typer.main.get_command(make_app()).commands


def parsed(command, *arguments):
    required = ["x" for each in command.params if isinstance(each, TyperArgument) and each.required]
    return command.make_context(command.name, [*required, *arguments]).params


def options_with_values(command):
    for option in command.params:
        if isinstance(option, TyperOption) and not option.is_flag:
            yield option, *getattr(option.type, "choices", ["1", "2"])[:2]


@pytest.mark.parametrize("name", COMMANDS)
def test_no_repeated_flag_is_dropped(name):
    command = COMMANDS[name]
    for option, one, other in options_with_values(command):
        for flag in option.opts:
            twice = (option.opts[0], one, flag, other)
            if option.multiple:
                assert list(map(str, parsed(command, *twice)[option.name])) == [one, other]
            else:
                with pytest.raises(typer.TyperException, match=f"{flag}.* takes one value"):
                    parsed(command, *twice)
                assert parsed(command, option.opts[0], one, flag, one) == parsed(command, flag, one)


@pytest.mark.parametrize("arguments", [["--threads=1", "-t2"], ["-ctk", "Q8_0", "-ctv", "F16"]])
def test_a_flag_is_known_in_each_spelling(arguments):
    with pytest.raises(typer.TyperException, match="takes one value"):
        parsed(COMMANDS["run"], *arguments)


def test_what_only_looks_repeated_is_taken():
    arguments = ["--temp", "0", "--temp", "0.0", "-n", "3", "-sys", "-n", "--", "-n", "4"]
    params = parsed(COMMANDS["run"], *arguments)
    assert (params["temperature"], params["max_tokens"], list(params["words"])) == (0, 3, ["-n", "4"])


def test_two_models_to_bench_are_refused_before_either_is_opened():
    done = stoker("bench", "-m", "a.gguf", "-m", "b.gguf")
    assert done.returncode == 2
    assert "-m / --model / -hf takes one value, and was given 2 different ones." in done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_wildcards_are_for_every_list_of_paths_and_no_text(name):
    of_paths = {
        each.name
        for each in COMMANDS[name].params
        if (each.multiple or each.nargs == -1)
        and ((each.metavar or "").rstrip(".") in ("MODEL", "FILE", "PATH") or "--docs" in each.opts)
    }
    assert set(SEVERAL_PATHS.get(name, ())) == of_paths
