"""`stoker tokenize`: show the tokens of a text."""

import json
from typing import Annotated

from typer import Argument, Option

from stoker.cli.options import FileOption, JsonOption, ModelOption
from stoker.cli.reading import read_text, stdin_is_piped
from stoker.convert.source import DEFAULT_MODEL
from stoker.errors import InputError


def command(
    text: Annotated[str | None, Argument(help="Without it, standard input is read.")] = None,
    model: ModelOption = DEFAULT_MODEL,
    file: FileOption = None,
    add_special: Annotated[bool, Option("--add-special", help="Add the model's start token.")] = False,
    parse_special: Annotated[bool, Option("--parse-special", help="Read control tokens as such.")] = False,
    ids: Annotated[bool, Option("--ids", help="Print the ids alone, on one line.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print the tokens of a text, exactly as it is given."""
    from stoker.api.tokenizer import Tokenizer

    if text is not None and file is not None:
        raise InputError("Give a text or --file, not both.")
    if text is None:
        if file is None and not stdin_is_piped():
            raise InputError('There is no text. Try: stoker tokenize "Hello, world"')
        text = read_text(file or "-")
    tokenizer = Tokenizer.load(model)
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
