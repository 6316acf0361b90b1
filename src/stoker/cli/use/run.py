"""`stoker run`: answer one prompt."""

import dataclasses
import json
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import stoker
from stoker.cli.flags import common
from stoker.cli.flags.constraints import FormFlags
from stoker.cli.flags.groups import (
    LoadingFlags,
    ReplyFlags,
)
from stoker.cli.flags.habits import IF_IT_IS_TEXT, begins_with_model
from stoker.cli.flags.reading import argument_text, read_text, stdin_has_input, stdin_is_piped, typed_text
from stoker.cli.output.display import note
from stoker.cli.output.streaming import rate, stream
from stoker.cli.use import chat
from stoker.errors import InputError

if TYPE_CHECKING:
    from stoker import Model, Reply

_LONG_PROMPT = 2000


def command(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL] [PROMPT]",
            autocompletion=common.model_names,
            help="A model, as for -m, and what to ask. Text piped in goes before that.",
        ),
    ] = None,
    model: common.ChatModelOption = None,
    prompt: common.PromptOption = None,
    file: common.FileOption = None,
    images: common.ImageOption = None,
    escape: common.EscapeOption = False,
    system: common.SystemOption = None,
    raw: Annotated[
        bool, Option("--raw", "-no-cnv", help="Continue the text, with no chat template.")
    ] = False,
    logprobs: Annotated[
        int | None, Option(help="With --json, give log-probabilities and this many alternatives.")
    ] = None,
    verbose_prompt: Annotated[bool, Option("--verbose-prompt", help="List the prompt's tokens.")] = False,
    as_json: common.JsonOption = False,
    *,
    form: FormFlags,
    settings: ReplyFlags,
    loading: LoadingFlags,
) -> None:
    """Stream a model's answer to a prompt. Sampling defaults are the model's, where it states them."""
    if raw and system is not None:
        raise InputError("--system needs the chat template, which --raw leaves out.")
    if raw and images:
        raise InputError("--image needs the chat template, which --raw leaves out.")
    if logprobs is not None and not as_json:
        raise InputError("--logprobs needs --json, which is where they are printed.")
    common.refuse_idle_draft(loading, settings)
    settings |= form | {"logprobs": logprobs}
    named_first = None
    if words and model is None and begins_with_model(words):
        named_first, model, words = words[0], words[0], words[1:]
    is_bare = named_first and not words and prompt is None and file is None and not (raw or as_json or images)
    if is_bare and sys.stdin is not None and not stdin_is_piped() and sys.stdout.isatty():  # as in Ollama
        del settings["logprobs"]
        chat.command(model, system=system, escape=escape, form=form, settings=settings, loading=loading)
        return
    if words == ["-"] and file is None:
        words, file = None, "-"
    text = _prompt_text(typed_text(words, prompt, "", escape=escape), file, raw, named_first)
    system = system and argument_text(system, escape=escape)
    from stoker.api.chat.turns import user_message

    asked = user_message(text, list(map(Path, images or [])))
    loaded = stoker.load(model, **loading)
    if not raw and system is None and not images and not loaded.has_chat_template:
        note(f"{loaded.internals.lack_of_template()}, so it continues the text, as with --raw.")
        raw = True
    messages = [{"role": "system", "content": system}] if system is not None else []
    messages.append(asked)
    if verbose_prompt:
        encode = partial(loaded.tokenizer.encode, add_special=True, parse_special=True)
        _list_tokens(loaded, encode(text) if raw else loaded.chat_prompt(messages))
    reply = loaded.generate(text, **settings) if raw else loaded.respond(messages, **settings)
    if len(text) > _LONG_PROMPT and sys.stderr.isatty():
        note(f"Reading the prompt's {len(text):,} characters.")
    if as_json:
        print(json.dumps(_as_json(reply, logprobs is not None), ensure_ascii=False))
    else:
        stream(reply)
    name = Path(model).name if model else loaded.metadata.text("general.name", loaded.path.name)
    note(f"{name} | {_summary(loaded, reply)}")


def _prompt_text(typed: str | None, file: str | None, raw: bool, named_first: str | None) -> str:
    piped = file is None and (stdin_is_piped() if typed is None else stdin_has_input())
    read = re.sub(r"\r\n?", "\n", read_text(file or "-")) if piped or file is not None else ""
    read = read.removesuffix("\n") if raw else read.rstrip()
    if file is not None and not read:
        raise InputError(f"{'Standard input' if file == '-' else file} is empty.")
    text = "\n\n".join(part for part in (read, typed) if part)
    if not text.strip() and not (raw and (text or typed is not None)):
        if named_first:
            raise InputError(
                f"There is no prompt for the model {named_first}. Put one after it, or talk with it: "
                f"stoker chat {named_first}\n{IF_IT_IS_TEXT}"
            )
        raise InputError('There is no prompt. Try: stoker run "Why is the sky blue?"')
    return text


def _list_tokens(model: "Model", tokens: list[int]) -> None:
    note(f"The prompt has {len(tokens)} tokens:")
    for token in tokens:
        note(f"{token:7} {model.tokenizer.piece(token).decode(errors='backslashreplace')!r}")


def _as_json(reply: "Reply", with_logprobs: bool) -> dict[str, Any]:
    return {
        "text": reply.text,
        "reasoning": reply.reasoning,
        "tokens": reply.tokens,
        "finish_reason": reply.finish_reason,
        "seed": reply.seed,
        "usage": dataclasses.asdict(reply.usage) | {"total_tokens": reply.usage.total_tokens},
        "timings": dataclasses.asdict(reply.timings),
        "logprobs": [dataclasses.asdict(choice) for choice in reply.logprobs] if with_logprobs else None,
    }


def _summary(model: "Model", reply: "Reply") -> str:
    usage, timings = reply.usage, reply.timings
    later_tokens = timings.generation_steps + timings.accepted_tokens
    return (
        f"prompt: {usage.prompt_tokens} tokens{rate(usage.prompt_tokens, timings.prompt_seconds)} | "
        f"reply: {usage.completion_tokens} tokens{rate(later_tokens, timings.generation_seconds)}"
        f"{', cut at the limit' if reply.finish_reason == 'length' else ''} | "
        f"seed {reply.seed} | {model.internals.hardware}"
    )
