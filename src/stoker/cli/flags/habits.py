"""Habits from llama.cpp and Ollama that would otherwise be misread without a word."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from stoker.cli.flags.tutorials import without_tutorial_flags
from stoker.cli.output.display import note
from stoker.errors import InputError, StokerError
from stoker.sources import recipes
from stoker.sources.defaults import DEFAULT_MODEL
from stoker.sources.location import Local, locate
from stoker.sources.ollama import store

IF_IT_IS_TEXT = "If it is part of the prompt, put the whole prompt in quotes after -p."
_LETTER_AND_NUMBER = re.compile(r"-[a-z]-?[\d.]+")
_ANY_HUB_NAME = re.compile(r"(?=[\w-]*[A-Za-z])[\w-]+/(?=[\d._-]*[A-Za-z])[\w.-]+(:[\w.-]+)?", re.ASCII)
_HUB_ADDRESS = re.compile(r"(https://)?(hf|huggingface)\.co/")
_FAMILY = (
    r"(code|tiny|open|med|embedding|function|translate|shield)?(llama|gemma|qwen|mistral|mixtral|phi|smollm|olmo|glm)|(mini|magi|dev|code|math)stral"
    r"|deepseek|gpt-oss|granite|(bak)?llava|vicuna|zephyr|orca|dolphin|falcon|hermes|openchat|starcoder|qwq"
    r"|nemotron|minicpm|moondream|internlm|command-[ar]|cogito|exaone|kimi|nomic|mxbai|all-minilm|bge"
    r"|lfm|stablelm|wizardlm|wizardcoder|codegeex|tulu|smallthinker|openthinker|deepcoder|sqlcoder"
    r"|snowflake-arctic|paraphrase-multilingual"
)
_TAG = r":(latest|[\w.-]*(\d[bm]|q\d|fp16)[\w.-]*)"
_NO_WORD = r"(code|tiny|med|embedding|function|translate|shield)(llama|gemma|qwen)|paraphrase-multilingual"
_SURE_OLLAMA_NAME = re.compile(
    rf"({_FAMILY})([\d:][\w.:-]*|-[\w.:-]+)|[a-z][\w.-]*{_TAG}|{_NO_WORD}", re.ASCII | re.IGNORECASE
)
_LOWER_CASE_NAME = re.compile(r"[a-z][a-z\d._:-]*")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def with_help_as_flag(arguments: list[str]) -> list[str]:
    """`stoker help run` is `stoker run --help`, and `stoker` alone asks for help too."""
    arguments = ["list", *arguments[1:]] if arguments[:1] == ["ls"] else arguments
    return [*arguments[1:2], "--help"] if arguments[:1] in ([], ["help"]) else arguments


def without_foreign_flags(commands: Any, arguments: list[str]) -> list[str]:
    """The parser would read llama.cpp's `-ngl` as `-n gl`, and its `-hf` as `-h`."""
    command = commands.commands.get(arguments[0])
    if command is None:
        if " " in arguments[0] or arguments[0] in ("-m", "--model", "-hf", "-p"):
            raise typer.TyperException(
                'A command comes first, as in: stoker run -m MODEL "Why is the sky blue?"'
            )
        return arguments
    takes_value = {"-h": False} | {
        flag: not getattr(option, "is_flag", False) for option in command.params for flag in option.opts
    }
    if arguments[0] in ("serve", "run", "chat"):
        arguments = [arguments[0], *without_tutorial_flags(arguments[1:], takes_value)]
    words = iter(arguments[1:])
    for word in words:
        if word == "--":
            break
        if takes_value.get(word):
            next(words, None)
        elif re.match("-[^-]", word) and word not in takes_value and not _LETTER_AND_NUMBER.fullmatch(word):
            raise typer.TyperException(f"There is no option {word[:40]!r}. If it is text, put -- before it.")
    return arguments


def refuse_model_as_text(word: str) -> None:
    """`ask MODEL QUESTION` would ask the default model about that name."""
    if _is_model(word) or _SURE_OLLAMA_NAME.fullmatch(word):
        raise InputError(f"{word} looks like a model: put -m before it. If it is the text, put -p before it.")


def with_expanded_documents(docs: list[str] | None, words: list[str] | None) -> tuple[list[str], list[str]]:
    """A shell expands `--docs notes/*.md` to one value for the flag, and further names among the words."""
    if not docs or not words:
        return docs or [], words or []
    paths = {word for word in words if os.path.lexists(word)}
    question = [word for word in words if word not in paths]
    if not question or (len(question) == 1 and not re.fullmatch("[A-Za-z]+", question[0])):
        return [*docs, *(word for word in words if word in paths)], question
    for end in map(Path, paths & {words[0], words[-1]}):
        if any(
            end.suffix == path.suffix != "" or end.parent == path.parent != Path() for path in map(Path, docs)
        ):
            raise InputError(f"{end} may be a document or a part of the question. Put the question after -p.")
    return docs, words


def begins_with_model(words: Sequence[str]) -> bool:
    """As in Ollama's `run MODEL [PROMPT]`. A name of Ollama's that it has not pulled is refused."""
    first, is_shaped_so = words[0], len(words) <= 2  # more are a sentence without quotes
    if _is_model(first) or (is_shaped_so and _ANY_HUB_NAME.fullmatch(first)):
        return True
    is_before_prompt = len(words) == 2 and _LOWER_CASE_NAME.fullmatch(first) and not _is_plain(words[1])
    if (
        _SURE_OLLAMA_NAME.fullmatch(first)
        or (is_shaped_so and re.fullmatch(_FAMILY, first))
        or (is_before_prompt and re.search(r"\d", first))
    ):
        raise InputError(
            f"The model {first} is unknown. {store.why_not_found(first)} Fetch it with stoker pull, or name "
            f"a .gguf file, a folder, or a hub name such as {DEFAULT_MODEL}.\n{IF_IT_IS_TEXT}"
        )
    if is_before_prompt:
        note(f"{first} names no model here, so it is the start of the prompt.")
    return False


def _is_plain(word: str) -> bool:
    """Like the second word of a sentence, and unlike a prompt of its own."""
    return word.isascii() and word.islower() and " " not in word


def _is_model(word: str) -> bool:
    if word.lower().endswith((".gguf", ".onnx")) and not re.search(r"\s", word):
        return True
    if store.find(word) or recipes.exists(word):  # even if it is damaged, which loading it then says
        return True
    with suppress(StokerError, OSError):
        location = locate(word)
        if not isinstance(location, Local):
            return bool("/" not in word or _HUB_ADDRESS.match(word) or _is_surely_hub_name(word))
        if location.path.is_dir():
            return any(any(location.path.glob(name)) for name in ("config.json", "*.gguf", "*.onnx"))
        if location.path.is_file():
            with location.path.open("rb") as file:  # Ollama's blobs have no suffix
                return file.read(4) == b"GGUF" or location.path.suffix.lower() == ".onnx"
    return _is_surely_hub_name(word)


def _is_surely_hub_name(word: str) -> bool:
    """Unlike "and/or"."""
    return bool(_ANY_HUB_NAME.fullmatch(word) and re.search(r"/.*[-\d:]", word))


def unescaped(text: str) -> str:
    r"""With \n, \r, \t and a doubled backslash read as in llama.cpp."""
    return re.sub(r"\\([nrt\\])", lambda match: _ESCAPES[match[1]], text)
