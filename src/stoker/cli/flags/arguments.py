"""What every command does with its arguments: no repeated flag is dropped, and wildcards work on Windows."""

import glob
import os
import stat
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from stoker.errors import InputError
from stoker.system.storage import expanded

# Only these are expanded, for in a prompt * and ? are text.
SEVERAL_PATHS = {
    "run": ["images"],
    "index": ["paths"],
    "search": ["docs"],
    "ask": ["docs"],
    "eval": ["names", "models", "choices"],
    "serve": ["model", "embedder", "reranker", "scorer"],
    "batch": ["model", "embedder", "reranker"],
}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._refuse_conflicts(ctx, args)
        rest = super().parse_args(ctx, args)
        if sys.platform == "win32":  # elsewhere the shell has done it
            for name in SEVERAL_PATHS.get(self.name or "", ()):
                if ctx.params[name]:
                    ctx.params[name] = [path for pattern in ctx.params[name] for path in _matches(pattern)]
        return rest

    def _refuse_conflicts(self, ctx: Any, args: list[str]) -> None:
        """The parser keeps only a flag's last value, so this one is told to collect them all."""
        parser = self.make_parser(ctx)
        singles = [
            option
            for option in self.params
            if isinstance(option, TyperOption) and not (option.is_flag or option.multiple)
        ]
        for option in singles:
            parser.add_option(option, option.opts, option.name, action="append")
        given = parser.parse_args(list(args))[0]
        for option in singles:
            values = set(given.get(option.name or "", ()))
            if len(values) > 1 and len({option.type.convert(value, option, ctx) for value in values}) > 1:
                # The values are not shown, for they may be keys.
                raise typer.TyperException(
                    f"{' / '.join(option.opts)} takes one value, and was given {len(values)} different ones."
                )


def _matches(pattern: str) -> list[str]:
    """As in Windows' own commands, brackets are part of a name and hidden files are passed over."""
    if not {"*", "?"} & set(os.path.splitdrive(pattern)[1]):  # a drive may be \\?\C:
        return [pattern]
    found = glob.glob(str(expanded(pattern)).replace("[", "[[]"), recursive=True)  # noqa: PTH207
    if paths := sorted(path for path in found if not _is_hidden(path)):
        return paths
    raise InputError(f"Nothing matches {pattern}.")


def _is_hidden(path: str) -> bool:
    return bool(getattr(os.lstat(path), "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN)
