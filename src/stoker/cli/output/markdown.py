"""Markdown on a terminal, as it streams."""

import threading
import time
from typing import ClassVar, Self

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.segment import Segment, SegmentLines
from rich.syntax import Syntax
from rich.table import Table

Lines = list[list[Segment]]
# Each of these rules hides text, as in `List<int>`, or could spell a control character.
_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable(["strikethrough", "table"])
_PARSER.disable(["entity", "image", "reference"])
_FRAME_SECONDS = 0.06
_REST = 12  # times as long as a drawing took: the cores are the model's


class _Code(markdown.CodeBlock):
    """With no margin, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(self.text.plain.rstrip("\n"), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # by default, a long word is cut short
            yield table


class _Blocks(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, tokens: list[Token]) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = tokens
        for child in (child for token in tokens for child in token.children or ()):
            if child.type == "softbreak":  # a poem keeps its lines
                child.type = "hardbreak"


class MarkdownStream:
    """A block is printed for good once the next has begun. Until then, what fits of its end is redrawn.

    A thread does the drawing, so that Ctrl-C cannot tear it and a pause in the reply holds nothing back.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._pieces: list[str] = []
        self._taken = 0  # of the pieces
        self._open = ""  # the text of what is not printed for good
        self._gap: Lines = []
        self._ended = threading.Event()
        self._painter = threading.Thread(target=self._paint, name="stoker-markdown", daemon=True)

    def __enter__(self) -> Self:
        self._painter.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._painter.join()

    def write(self, text: str) -> None:
        """`text` has no control characters but tabs and line feeds."""
        self._pieces.append(text)

    def _paint(self) -> None:
        live = Live(
            "",
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stderr=False,
            redirect_stdout=False,
        )
        with live:
            pause = _FRAME_SECONDS
            while not self._ended.wait(pause):
                started = time.thread_time()
                if self._take():
                    self._draw(live)
                pause = min(max(_FRAME_SECONDS, _REST * (time.thread_time() - started)), 1)
            live.update("")
        self._take()
        self._print(_PARSER.parse(self._open))

    def _take(self) -> bool:
        new = self._pieces[self._taken :]
        self._open, self._taken = self._open + "".join(new), self._taken + len(new)
        return bool(new)

    def _draw(self, live: Live) -> None:
        # A line that has only begun can pass for a new block, as "2" does before it becomes "2.".
        *lines, begun = self._open.split("\n")
        tokens = _PARSER.parse("\n".join([*lines, ""]))
        starts = [(place, t.map[0]) for place, t in enumerate(tokens) if t.level == 0 and t.map]
        place, line = starts[-1] if starts else (0, 0)
        self._open = "\n".join([*lines[line:], begun])
        rows, shown = max(self._console.height - 2, 1), _PARSER.parse(self._open)
        if shown and shown[0].type == "fence":  # colouring is slow, and the rest is off the screen
            shown[0].content = "\n".join(shown[0].content.split("\n")[-rows - 1 :])
        gap = [[]] if place else self._gap
        live.update(SegmentLines(_joined((gap + self._lines(shown))[-rows:])))
        self._print(tokens[:place])
        live.refresh()

    def _print(self, tokens: list[Token]) -> None:
        if lines := self._lines(tokens):
            self._console.print(SegmentLines(self._gap + lines, new_lines=True), end="")
            self._gap = [[]]

    def _lines(self, tokens: list[Token]) -> Lines:
        lines = [_trimmed(line) for line in self._console.render_lines(_Blocks(tokens), pad=False)]
        filled = [number for number, line in enumerate(lines) if line]
        return lines[filled[0] : filled[-1] + 1] if filled else []


def _trimmed(line: list[Segment]) -> list[Segment]:
    while line and not line[-1].text.strip(" "):
        line = line[:-1]
    return [*line[:-1], Segment(line[-1].text.rstrip(" "), line[-1].style)] if line else []


def _joined(lines: Lines) -> Lines:
    return [[*line, Segment.line()] for line in lines[:-1]] + lines[-1:]
