"""`stoker tokenize`: show the tokens of a text."""

import json
from typing import Annotated

from typer import Argument, Option

from stoker.cli.flags.common import ChatModelOption, EscapeOption, FileOption, JsonOption, PromptOption
from stoker.cli.flags.reading import read_text, stdin_is_piped, typed_text
from stoker.errors import InputError


def command(
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]", help="By default, standard input.")] = None,
    model: ChatModelOption = None,
    prompt: PromptOption = None,
    file: FileOption = None,
    escape: EscapeOption = False,
    add_special: Annotated[bool, Option("--add-special", help="Add the model's start token.")] = False,
    parse_special: Annotated[bool, Option("--parse-special", help="Read control tokens as such.")] = False,
    ids: Annotated[bool, Option("--ids", help="Print the ids alone, on one line.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print the tokens of a text, exactly as it is given."""
    from stoker.api.tokenizer import Tokenizer
    from stoker.sources.default_model import default_model
    from stoker.sources.resolving import read_metadata

    text = typed_text(words, prompt, model, escape=escape)
    if text is not None and file is not None:
        raise InputError("Give a text or --file, not both.")
    if text is None:
        if file is None and not stdin_is_piped():
            raise InputError('There is no text. Try: stoker tokenize "Hello, world"')
        text = read_text(file or "-")
    tokenizer = Tokenizer.load(default_model(fetch=read_metadata) if model is None else model)
    tokens = tokenizer.encode(text, add_special=add_special, parse_special=parse_special)
    if ids:
        print(json.dumps(tokens))
        return
    pieces = [tokenizer.piece(token).decode(errors="backslashreplace") for token in tokens]
    if as_json:
        print(json.dumps({"tokens": tokens, "pieces": pieces}, ensure_ascii=False))
    else:
        for token, piece in zip(tokens, pieces, strict=True):
            print(f"{token:7} {piece!r}")
