"""`stoker run`: answer one prompt."""

import dataclasses
import json
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stoker.cli import constraints, options, sampling
from stoker.cli.display import inert, note
from stoker.cli.reading import argument_text, read_text, stdin_has_input, stdin_is_piped, typed_text
from stoker.convert.source import DEFAULT_MODEL
from stoker.errors import InputError
from stoker.text.events import TextDelta, ToolCallDelta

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
    system: sampling.SystemOption = None,
    raw: Annotated[
        bool, Option("--raw", "-no-cnv", help="Continue the text, with no chat template.")
    ] = False,
    max_tokens: sampling.MaxTokensOption = -1,
    min_tokens: sampling.MinTokensOption = 0,
    stop: sampling.StopOption = None,
    json_schema: constraints.SchemaOption = None,
    json_schema_file: constraints.SchemaFileOption = None,
    grammar: constraints.GrammarOption = None,
    grammar_file: constraints.GrammarFileOption = None,
    regex: constraints.RegexOption = None,
    choices: constraints.ChoiceOption = None,
    logprobs: Annotated[
        int | None, Option(help="With --json, give log-probabilities and this many alternatives.")
    ] = None,
    verbose_prompt: Annotated[bool, Option("--verbose-prompt", help="List the prompt's tokens.")] = False,
    as_json: options.JsonOption = False,
    temperature: sampling.TemperatureOption = None,
    top_k: sampling.TopKOption = None,
    top_p: sampling.TopPOption = None,
    min_p: sampling.MinPOption = None,
    repeat_penalty: sampling.RepeatPenaltyOption = None,
    repeat_last_n: sampling.RepeatLastNOption = None,
    presence_penalty: sampling.PresencePenaltyOption = None,
    frequency_penalty: sampling.FrequencyPenaltyOption = None,
    logit_bias: sampling.LogitBiasOption = None,
    seed: sampling.SeedOption = -1,
    draft: sampling.DraftOption = None,
    no_speculate: sampling.NoSpeculateOption = False,
    threads: options.ThreadsOption = None,
    context: options.ContextOption = 0,
    batch: options.BatchOption = None,
    kv_type: options.KvTypeOption = "F16",
    mlock: options.MlockOption = False,
    no_mmap: options.NoMmapOption = False,
    weight_cache: options.WeightCacheOption = False,
    provider: options.ProviderOption = None,
    optimization: options.OptimizationOption = None,
) -> None:
    """Stream a model's answer to a prompt. Sampling defaults are the model's, where it states them."""
    if raw and system is not None:
        raise InputError("--system needs the chat template, which --raw leaves out.")
    if logprobs is not None and not as_json:
        raise InputError("--logprobs needs --json, which is where they are printed.")
    if draft is not None and no_speculate:
        raise InputError("--draft is for speculation, which --no-speculate turns off.")
    settings: dict[str, Any] = {
        "min_tokens": min_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repetition_penalty": repeat_penalty,
        "repetition_window": repeat_last_n,
        "presence_penalty": presence_penalty,
        "frequency_penalty": frequency_penalty,
        "logit_bias": sampling.parse_biases(logit_bias),
        "seed": None if seed == -1 else seed,
        "stop": [argument_text(text, escape=True) for text in stop or ()],
        "logprobs": logprobs,
        "speculate": not no_speculate,
        **constraints.setting(json_schema, json_schema_file, grammar, grammar_file, regex, choices),
    }
    if words == ["-"] and file is None:
        words, file = None, "-"
    text = _prompt_text(typed_text(words, prompt, model, escape=escape), file, raw)
    system = system and argument_text(system, escape=escape)
    loaded = options.load_model(
        model,
        threads,
        context,
        batch,
        mlock,
        no_mmap,
        weight_cache,
        kv_type=kv_type,
        draft=draft,
        provider=provider,
        optimization=optimization,
    )
    if not raw and system is None and not loaded.has_chat_template:
        note(f"{loaded.path.name} has no chat template, so it continues the text, as with --raw.")
        raw = True
    messages = [{"role": "system", "content": system}] if system is not None else []
    messages.append({"role": "user", "content": text})
    if raw:
        tokens = loaded.tokenizer.encode(text, add_special=True, parse_special=True)
    else:
        tokens = loaded.chat_prompt(messages)
    if verbose_prompt:
        note(f"The prompt has {len(tokens)} tokens:")
        for token in tokens:
            note(f"{token:7} {loaded.tokenizer.piece(token).decode(errors='backslashreplace')!r}")
    most = None if max_tokens == -1 else max_tokens
    reply = loaded.generate(tokens, most, **settings) if raw else loaded.respond(messages, most, **settings)
    if len(tokens) > _LONG_PROMPT and sys.stderr.isatty():
        note(f"Reading the prompt's {len(tokens):,} tokens.")
    if as_json:
        print(json.dumps(_as_json(reply, logprobs is not None), ensure_ascii=False))
    else:
        _stream(reply)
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


def _stream(reply: "Reply") -> None:
    """The answer goes to stdout, and the reasoning to stderr."""
    unended = None  # the stream whose line is open
    with warnings.catch_warnings(record=True) as held:  # until the answer's line has ended
        try:
            for event in reply.events():
                if isinstance(event, ToolCallDelta):
                    continue
                stream = sys.stdout if isinstance(event, TextDelta) else sys.stderr
                if unended not in (None, stream):
                    print(file=unended, flush=True)
                shown = inert(event.text.replace("\r", "")) if stream.isatty() else event.text
                print(shown, end="", file=stream, flush=True)
                unended = None if event.text.endswith("\n") else stream
        finally:
            if unended:
                print(file=unended, flush=True)
    for warning in held:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)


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
