"""`stoker run`: answer one prompt."""

import dataclasses
import json
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stoker.cli import options
from stoker.cli.display import inert, note
from stoker.cli.reading import argument_text, read_text, stdin_has_input, stdin_is_piped, typed_text
from stoker.convert.source import DEFAULT_MODEL
from stoker.errors import InputError

if TYPE_CHECKING:
    from stoker import Model, Reply

_LONG_PROMPT = 500


def command(
    words: Annotated[
        list[str] | None, Argument(metavar="[PROMPT]", help="Text piped in goes before it.")
    ] = None,
    model: options.ModelOption = DEFAULT_MODEL,
    prompt: options.PromptOption = None,
    file: options.FileOption = None,
    escape: options.EscapeOption = False,
    system: Annotated[
        str | None, Option("-sys", "--system", "--system-prompt", help="The system message.")
    ] = None,
    raw: Annotated[
        bool, Option("--raw", "-no-cnv", help="Continue the text, with no chat template.")
    ] = False,
    max_tokens: Annotated[
        int,
        Option("-n", "--predict", "--n-predict", "--max-tokens", help="The most tokens; -1 for no limit."),
    ] = -1,
    min_tokens: Annotated[int, Option(help="The fewest tokens to generate.")] = 0,
    stop: Annotated[
        list[str] | None,
        Option("-r", "--stop", "--reverse-prompt", help=r"End before this text; \n is a line end."),
    ] = None,
    logprobs: Annotated[
        int | None, Option(help="With --json, give log-probabilities and this many alternatives.")
    ] = None,
    verbose_prompt: Annotated[bool, Option("--verbose-prompt", help="List the prompt's tokens.")] = False,
    as_json: options.JsonOption = False,
    temperature: Annotated[float | None, Option("--temp", "--temperature", help="0 is greedy.")] = None,
    top_k: Annotated[int | None, Option(help="Keep this many tokens; 0 keeps all.")] = None,
    top_p: Annotated[float | None, Option(help="Keep the likeliest up to this probability.")] = None,
    min_p: Annotated[float | None, Option(help="Keep those this likely, relative to the best.")] = None,
    repeat_penalty: Annotated[float | None, Option(help="On recent tokens; 1 is none.")] = None,
    repeat_last_n: Annotated[int | None, Option(help="How many tokens are recent; -1 is all.")] = None,
    presence_penalty: Annotated[float | None, Option(help="Once for a token in the reply.")] = None,
    frequency_penalty: Annotated[float | None, Option(help="For each time it is in the reply.")] = None,
    logit_bias: Annotated[
        list[str] | None,
        Option("-l", "--logit-bias", help="ID+BIAS or ID-BIAS, as in 42-inf. Repeatable."),
    ] = None,
    seed: Annotated[int, Option("-s", "--seed", help="-1 draws one.")] = -1,
    threads: options.ThreadsOption = None,
    context: options.ContextOption = 0,
    batch: options.BatchOption = None,
    kv_type: options.KvTypeOption = "F16",
    mlock: options.MlockOption = False,
    no_mmap: options.NoMmapOption = False,
    weight_cache: options.WeightCacheOption = False,
) -> None:
    """Stream a model's answer to a prompt. Sampling defaults are the model's, where it states them."""
    if raw and system is not None:
        raise InputError("--system needs the chat template, which --raw leaves out.")
    if logprobs is not None and not as_json:
        raise InputError("--logprobs needs --json, which is where they are printed.")
    biases = dict(map(_parse_bias, logit_bias or ()))
    if words == ["-"] and file is None:
        words, file = None, "-"
    text = _prompt_text(typed_text(words, prompt, model, escape=escape), file, raw)
    system = system and argument_text(system, escape=escape)
    loaded = options.load_model(model, threads, context, batch, mlock, no_mmap, weight_cache, kv_type=kv_type)
    if not raw and system is None and not loaded.has_chat_template:
        note(f"{loaded.path.name} has no chat template, so it continues the text, as with --raw.")
        raw = True
    if raw:
        tokens = loaded.tokenizer.encode(text, add_special=True, parse_special=True)
    else:
        messages = [{"role": "system", "content": system}] if system is not None else []
        tokens = loaded.chat_prompt([*messages, {"role": "user", "content": text}])
    if verbose_prompt:
        note(f"The prompt has {len(tokens)} tokens:")
        for token in tokens:
            note(f"{token:7} {loaded.tokenizer.piece(token).decode(errors='backslashreplace')!r}")
    reply = loaded.generate(
        tokens,
        None if max_tokens == -1 else max_tokens,
        min_tokens=min_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repeat_penalty,
        repetition_window=repeat_last_n,
        presence_penalty=presence_penalty,
        frequency_penalty=frequency_penalty,
        logit_bias=biases,
        seed=None if seed == -1 else seed,
        stop=[argument_text(text, escape=True) for text in stop or ()],
        logprobs=logprobs,
    )
    if len(tokens) > _LONG_PROMPT and sys.stderr.isatty():
        note(f"Reading the prompt's {len(tokens):,} tokens.")
    # SentencePiece puts a space before a turn's first word.
    lead = " " if loaded.tokenizer.adds_space and not raw else ""
    if as_json:
        print(json.dumps(_as_json(reply, lead, logprobs is not None), ensure_ascii=False))
    else:
        _stream(reply, lead)
    note(f"{Path(model).name} | {_summary(loaded, reply)}")


def _prompt_text(typed: str | None, file: str | None, raw: bool) -> str:
    piped = file is None and (stdin_is_piped() if typed is None else stdin_has_input())
    read = re.sub(r"\r\n?", "\n", read_text(file or "-")) if piped or file is not None else ""
    read = read.removesuffix("\n") if raw else read.rstrip()
    if file is not None and not read:
        raise InputError(f"{'Standard input' if file == '-' else file} is empty.")
    text = "\n\n".join(part for part in (read, typed) if part)
    if not text.strip() and not (raw and (text or typed is not None)):
        raise InputError('There is no prompt. Try: stoker run "Why is the sky blue?"')
    return text


def _parse_bias(text: str) -> tuple[int, float]:
    match = re.fullmatch(r"\s*(\d{1,10})\s*([+-](?:inf|\d+\.?\d*|\.\d+))\s*", text, re.IGNORECASE)
    if not match:
        raise InputError(f"--logit-bias takes a token id and a signed number, as in 42+1.5, not {text!r}.")
    return int(match[1]), float(match[2])


def _stream(reply: "Reply", lead: str) -> None:
    on_terminal, last = sys.stdout.isatty(), ""
    with warnings.catch_warnings(record=True) as held:  # until the answer's line has ended
        try:
            for piece in reply:
                shown = piece if last else piece.removeprefix(lead)
                print(inert(shown.replace("\r", "")) if on_terminal else shown, end="", flush=True)
                last = piece
        finally:
            if last and not last.endswith("\n"):
                print(flush=True)
    for warning in held:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)


def _as_json(reply: "Reply", lead: str, with_logprobs: bool) -> dict[str, Any]:
    return {
        "text": reply.text.removeprefix(lead),
        "tokens": reply.tokens,
        "finish_reason": reply.finish_reason,
        "seed": reply.seed,
        "usage": dataclasses.asdict(reply.usage) | {"total_tokens": reply.usage.total_tokens},
        "timings": dataclasses.asdict(reply.timings),
        "logprobs": [dataclasses.asdict(choice) for choice in reply.logprobs] if with_logprobs else None,
    }


def _summary(model: "Model", reply: "Reply") -> str:
    def rate(tokens: int, seconds: float) -> str:
        return f", {tokens / seconds:.1f} tokens/s" if seconds else ""

    usage, timings = reply.usage, reply.timings
    later_tokens = timings.generation_steps + timings.accepted_tokens
    return (
        f"prompt: {usage.prompt_tokens} tokens{rate(usage.prompt_tokens, timings.prompt_seconds)} | "
        f"reply: {usage.completion_tokens} tokens{rate(later_tokens, timings.generation_seconds)}"
        f"{', cut at the limit' if reply.finish_reason == 'length' else ''} | "
        f"seed {reply.seed} | {model.target}, {model.threads} thread{'s' * (model.threads > 1)}"
    )
