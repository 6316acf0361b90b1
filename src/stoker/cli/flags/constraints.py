"""The flags that hold an answer to a form. Their names follow llama.cpp's, where it has them."""

from typing import Annotated, Any

from typer import Option

from stoker.cli.flags.groups import (
    Given,
    Group,
)
from stoker.cli.flags.reading import argument_text, read_text
from stoker.errors import InputError

SchemaOption = Annotated[
    str | None, Option("-j", "--json-schema", help="Answer in JSON that suits this schema; {} is any JSON.")
]
SchemaFileOption = Annotated[
    str | None, Option("-jf", "--json-schema-file", metavar="FILE", help="The same, from a file.")
]
GrammarOption = Annotated[str | None, Option("--grammar", help="Answer in this GBNF or Lark grammar.")]
GrammarFileOption = Annotated[
    str | None, Option("--grammar-file", metavar="FILE", help="The same, from a file.")
]
RegexOption = Annotated[str | None, Option("--regex", help="The whole answer matches this expression.")]
ChoiceOption = Annotated[list[str] | None, Option("--choice", help="One of the answers allowed. Repeatable.")]


def _setting(
    schema: SchemaOption = None,
    schema_file: SchemaFileOption = None,
    grammar: GrammarOption = None,
    grammar_file: GrammarFileOption = None,
    regex: RegexOption = None,
    choices: ChoiceOption = None,
) -> dict[str, Any]:
    """The one that was given, as a keyword argument of `respond`."""
    flags = {
        "--json-schema": schema,
        "--json-schema-file": schema_file,
        "--grammar": grammar,
        "--grammar-file": grammar_file,
        "--regex": regex,
        "--choice": choices or None,
    }
    given = {flag: value for flag, value in flags.items() if value is not None}
    if not given:
        return {}
    if len(given) > 1:
        raise InputError(f"An answer can have one form, but there are {' and '.join(given)}.")
    [(flag, value)] = given.items()
    if isinstance(value, list):
        return {"choices": [argument_text(choice, escape=False) for choice in value]}
    if flag in ("--json-schema", "--grammar") and value.lower().endswith((".json", ".gbnf", ".lark")):
        raise InputError(f"{flag} takes the text itself. To read {value[-60:]}, use {flag}-file.")
    text = read_text(value) if flag.endswith("-file") else argument_text(value, escape=False)
    return {flag.removesuffix("-file").rpartition("-")[2]: text}


FormFlags = Annotated[Given, Group.of(_setting)]
