"""`stoker chat`: talk with a model, or with a server."""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Exit, Option

import stoker
from stoker.cli.flags import common
from stoker.cli.flags.constraints import FormFlags
from stoker.cli.flags.groups import (
    LoadingFlags,
    ReplyFlags,
    long_flag,
)
from stoker.cli.flags.reading import argument_text, stdin_is_piped
from stoker.cli.output.display import note
from stoker.errors import InputError, TemplateError
from stoker.options import (
    Loading,
    Replying,
    Sampling,
    options_of,
)


def command(
    name: common.ModelArgument = None,
    message: Annotated[str | None, Argument(metavar="[MESSAGE]", help="Another way to give -p.")] = None,
    model: common.ChatModelOption = None,
    system: common.SystemOption = None,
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
    *,
    form: FormFlags,
    settings: ReplyFlags,
    loading: LoadingFlags,
) -> None:
    """Talk with a model. /help lists the commands; each line that is piped in is a message."""
    from stoker.api.chat.chat import Backend, Chat
    from stoker.api.chat.saved_file import read_conversation
    from stoker.cli.chat.session import Session, title_of
    from stoker.cli.chat.settings import checked

    model = common.one_model(name, model)
    if message is not None and prompt is not None:
        raise InputError(f"There are two first messages: one after -p, and {message[:40]!r}. Give one.")
    prompt = prompt if message is None else message
    system, prompt = (text and argument_text(text, escape=escape) for text in (system, prompt))
    common.refuse_idle_draft(loading, settings)
    settings |= form
    if load is not None:
        with read_conversation(load):  # a mistake in its name must not wait for the model
            pass
    opening: Callable[[str | None], Backend]
    if url is None:
        if api_key is not None:
            raise InputError("--api-key is for a server, which --url names.")
        known, settings = None, checked(settings, None)
        opening = partial(_loaded, loading, form, settings.get("stop"))
    else:
        from stoker.api.chat.remote import FIELDS, Server

        local = Loading().changed(**loading).where() | {n: v for n, v in settings.items() if n not in FIELDS}
        given = [
            long_flag(each) for name, each in options_of(Loading, Replying, Sampling).items() if name in local
        ]
        if given := given + ["A schema, a grammar, a regex or a choice"] * bool(form):
            raise InputError(f"{', '.join(given)} cannot be passed on to the server that --url names.")
        known, settings = FIELDS, checked(settings, FIELDS)
        key = api_key or os.environ.get("STOKER_API_KEY")
        opening = partial(Server, url, api_key=key)
    chat = Chat(opening(model), system, **settings)
    session = Session(chat, known, opening, markdown=not plain)
    if not stdin_is_piped():
        note(f"{title_of(chat.backend)}\n/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.")
    if load is not None:
        session.load(load)
        chat.system = chat.system if system is None else system
    session.run(prompt)
    if session.failed and stdin_is_piped():
        raise Exit(1)


def _loaded(loading: dict[str, Any], form: dict[str, Any], stop: Any, source: str | None) -> "stoker.Model":
    model = stoker.load(source, **loading)
    if not model.has_chat_template:
        raise TemplateError(f"{model.internals.lack_of_template()}. Try: stoker run --raw")
    if form:  # one that cannot be used would fail every message
        model.generate([0], 0, stop=stop, **form).close()
    return model
