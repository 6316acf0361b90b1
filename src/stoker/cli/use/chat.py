"""`stoker chat`: talk with a model, or with a server."""

import os
from typing import Annotated

from typer import Argument, Context, Exit, Option

from stoker.cli.flags import common, constraints, sampling
from stoker.cli.flags.reading import argument_text, stdin_is_piped
from stoker.cli.output.display import note
from stoker.errors import InputError, TemplateError
from stoker.sources.defaults import DEFAULT_MODEL


def command(
    invocation: Context,
    name: common.ModelArgument = None,
    message: Annotated[str | None, Argument(metavar="[MESSAGE]", help="Another way to give -p.")] = None,
    model: common.ModelOption = DEFAULT_MODEL,
    system: sampling.SystemOption = None,
    prompt: Annotated[str | None, Option("-p", "--prompt", help="The first message.")] = None,
    load: Annotated[str | None, Option(metavar="FILE", help="Go on with a saved conversation.")] = None,
    plain: Annotated[
        bool, Option("--plain", help="Show replies as they are written, not as Markdown.")
    ] = False,
    url: Annotated[
        str | None,
        Option(
            "--url",
            metavar="URL",
            help="Talk to this OpenAI-compatible server; -m is then one of its models.",
        ),
    ] = None,
    api_key: Annotated[str | None, Option(help="The server's key; by default, STOKER_API_KEY.")] = None,
    escape: common.EscapeOption = False,
    max_tokens: sampling.MaxTokensOption = -1,
    min_tokens: sampling.MinTokensOption = 0,
    stop: sampling.StopOption = None,
    json_schema: constraints.SchemaOption = None,
    json_schema_file: constraints.SchemaFileOption = None,
    grammar: constraints.GrammarOption = None,
    grammar_file: constraints.GrammarFileOption = None,
    regex: constraints.RegexOption = None,
    choices: constraints.ChoiceOption = None,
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
    threads: common.ThreadsOption = None,
    context: common.ContextOption = 0,
    batch: common.BatchOption = None,
    kv_type: common.KvTypeOption = "F16",
    mlock: common.MlockOption = False,
    no_mmap: common.NoMmapOption = False,
    weight_cache: common.WeightCacheOption = False,
    provider: common.ProviderOption = None,
    optimization: common.OptimizationOption = None,
) -> None:
    """Talk with a model. /help lists the commands; each line that is piped in is a message."""
    from stoker.api.chat.chat import Backend, Chat
    from stoker.api.chat.saved_file import read_conversation
    from stoker.cli.chat.session import Session
    from stoker.cli.chat.settings import checked

    model = common.one_model(name, model)
    if message is not None and prompt is not None:
        raise InputError(f"There are two first messages: one after -p, and {message[:40]!r}. Give one.")
    prompt = prompt if message is None else message
    system, prompt = (text and argument_text(text, escape=escape) for text in (system, prompt))
    form = constraints.setting(json_schema, json_schema_file, grammar, grammar_file, regex, choices)
    settings = sampling.settings(invocation.params) | form
    if load is not None:
        with read_conversation(load):  # a mistake in its name must not wait for the model
            pass
    backend: Backend
    if url is None:
        if api_key is not None:
            raise InputError("--api-key is for a server, which --url names.")
        known, settings = None, checked(settings, None)
        backend = common.load_model(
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
        if not backend.has_chat_template:
            raise TemplateError(f"{backend.path.name} has no chat template. Try: stoker run --raw")
        if form:  # one that cannot be used would fail every message
            backend.generate([0], 0, stop=settings.get("stop"), **form).close()
        title = backend.path.name
    else:
        from stoker.api.chat.remote import FIELDS, Server

        local = {
            "--threads": threads is not None,
            "--ctx-size": context,
            "--batch-size": batch is not None,
            "--kv-type": kv_type != "F16",
            "--mlock": mlock,
            "--no-mmap": no_mmap,
            "--weight-cache": weight_cache,
            "--provider": provider,
            "--optimization": optimization,
            "--draft": draft,
            "--no-speculate": no_speculate,
            "--min-tokens": min_tokens,
            "--repeat-last-n": repeat_last_n is not None,
            "A schema, a grammar, a regex or a choice": form,
        }
        if given := [flag for flag, value in local.items() if value]:
            raise InputError(f"{', '.join(given)} cannot be passed on to the server that --url names.")
        known, settings = FIELDS, checked(settings, FIELDS)
        key = api_key or os.environ.get("STOKER_API_KEY")
        backend = Server(url, None if model == DEFAULT_MODEL else model, key)
        title = f"{backend.model} at {backend.url}"
    chat = Chat(backend, system, **settings)
    session = Session(chat, known, markdown=not plain)
    if not stdin_is_piped():
        note(f"{title}\n/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.")
    if load is not None:
        session.load(load)
        chat.system = chat.system if system is None else system
    session.run(prompt)
    if session.failed and stdin_is_piped():
        raise Exit(1)
