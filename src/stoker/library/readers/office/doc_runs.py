"""What anydoc does not see in a DOC file ([MS-DOC]): raised and hidden text, symbols and ticks."""

import bisect
import itertools
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import olefile

from stoker.library.readers.structure import inline

# Properties of characters, by their codes.
_RAISED, _FONT, _SYMBOL, _DATA = 0x2A48, 0x4A4F, 0x6A09, 0x6A03
_STRUCK, _DELETED, _HIDDEN = (0x0837, 0x2A53), 0x0800, 0x083C
_OPERAND_BYTES = (1, 1, 2, 4, 2, 2, None, 3)  # by a code's top three bits. None: a length comes first
# Where the file's header has the place and the length of each list.
_RUNS, _FONTS, _PIECES = 0xFA, 0x112, 0x1A2
_PAGE = 512
_CONTROLS = re.compile("[\0-\x08\x0e-\x1f]")

Properties = dict[int, bytes]


def bare(text: str) -> str:
    return re.sub(r"[\s\0-\x1f\xad‑-]", "", text)


def paragraphs_as_shown(path: Path) -> dict[str, list[str]]:
    """In order, by their `bare` text. Only those of which one shows otherwise than it is spelled."""
    found: dict[str, list[str]] = {}
    spelled: list[str] = []
    shown: list[str] = []
    for letters, look in _File(path).runs():
        if letters in ("\r", "\a", "\f"):
            text = inline.settled(_CONTROLS.sub("", "".join(shown).replace("\v", "\n").replace("\x1e", "-")))
            found.setdefault(bare("".join(spelled)), []).append(text)
            spelled, shown = [], []
        else:
            spelled.append(letters)
            shown.append(look)
    return {key: texts for key, texts in found.items() if key and any(bare(text) != key for text in texts)}


class _File:
    def __init__(self, path: Path) -> None:
        with olefile.OleFileIO(str(path)) as container:
            self._main = container.openstream("WordDocument").read()
            self._table = container.openstream("1Table" if self._main[11] & 2 else "0Table").read()
            self._data = container.openstream("Data").read() if container.exists("Data") else b""
        self._fonts = list(self._font_names())

    def runs(self) -> Iterator[tuple[str, str]]:
        """Each as it is spelled and as it is shown. The end of a paragraph is a run of its own."""
        fields: list[bool] = []  # for each open field, whether its code is still going on
        for text, properties in self._formatted():
            for part in filter(None, re.split("([\r\a\f\x13-\x15])", text)):
                if part in "\x13\x14\x15":
                    fields = (
                        [*fields[-50:], True] if part == "\x13" else fields[:-1] + [False] * (part == "\x14")
                    )
                elif any(fields):
                    yield "", self._form_value(properties) if "\1" in part else ""
                elif not _is_on(properties, _DELETED):
                    yield part, self._shown(part, properties)

    def _shown(self, text: str, properties: Properties) -> str:
        if any(_is_on(properties, code) for code in (*_STRUCK, _HIDDEN)):
            return ""
        font = int.from_bytes(properties.get(_FONT, b"\xff\xff"), "little")
        if _SYMBOL in properties:
            font, code = struct.unpack("<HH", properties[_SYMBOL])
            text = chr(code if code < 0xD800 or code > 0xDFFF else 0xFFFD) * len(text)
        text = inline.in_font(text, "".join(self._fonts[font : font + 1]))
        return inline.raised(text) if properties.get(_RAISED) == b"\1" else text

    def _form_value(self, properties: Properties) -> str:
        """A tick box's or a list's state is an FFData, which follows 68 bytes that say nothing."""
        start = int.from_bytes(properties.get(_DATA, b"\xff" * 4), "little") + 68
        if self._data[start : start + 4] != b"\xff" * 4:
            return ""
        bits, _, _, name_length = struct.unpack_from("<4H", self._data, start + 4)
        kind, choice, place = bits & 3, bits >> 2 & 31, start + 14 + 2 * name_length
        choice = self._data[place] if choice == 25 else choice  # the default
        if kind != 2:
            return inline.box(bool(choice)) if kind == 1 else ""
        place += 2
        for _ in range(5):  # its format, help texts and macros
            place += 4 + 2 * struct.unpack_from("<H", self._data, place)[0]
        place += 6
        for _ in range(choice):
            place += 2 + 2 * struct.unpack_from("<H", self._data, place)[0]
        return str(self._data[place + 2 : place + 2 + 2 * self._data[place]].decode("utf-16-le", "replace"))

    def _list(self, entry: int) -> bytes:
        start, length = struct.unpack_from("<II", self._main, entry)
        return bytes(self._table[start : start + length])

    def _font_names(self) -> Iterator[str]:
        fonts, place = self._list(_FONTS), 4
        while place < len(fonts):
            end = place + 1 + fonts[place]
            yield fonts[place + 40 : end].decode("utf-16-le", "replace").partition("\0")[0]
            place = end

    def _formatted(self) -> Iterator[tuple[str, Properties]]:
        """The text lies in pieces anywhere in the file, and properties go by places in the file."""
        runs = sorted(self._property_runs(), key=lambda run: run[0])
        starts = [start for start, _ in runs]
        pieces = self._list(_PIECES)
        while pieces[0] == 1:
            pieces = pieces[3 + int.from_bytes(pieces[1:3], "little") :]
        count = (len(pieces) - 9) // 12
        for index, (first, stop) in enumerate(
            itertools.pairwise(struct.unpack_from(f"<{count + 1}I", pieces, 5))
        ):
            (place,) = struct.unpack_from("<I", pieces, 11 + 4 * count + 8 * index)
            is_narrow = place & 1 << 30
            start = (place ^ is_narrow) // 2 if is_narrow else place
            end = start + (stop - first) * (1 if is_narrow else 2)
            low, high = bisect.bisect(starts, start), bisect.bisect_left(starts, end)
            for run, (a, b) in enumerate(itertools.pairwise([start, *starts[low:high], end]), low - 1):
                yield self._main[a:b].decode("cp1252" if is_narrow else "utf-16-le", "replace"), runs[run][1]

    def _property_runs(self) -> Iterator[tuple[int, Properties]]:
        pages = self._list(_RUNS)
        count = (len(pages) - 4) // 8
        for number in struct.unpack_from(f"<{count}I", pages, 4 * count + 4):
            page = self._main[number * _PAGE : (number + 1) * _PAGE]
            for index, start in enumerate(struct.unpack_from(f"<{page[-1]}I", page)):
                at = 2 * page[4 * page[-1] + 4 + index]
                yield start, _properties(page[at + 1 : at + 1 + page[at]]) if at else {}


def _properties(content: bytes) -> Properties:
    properties, place = {}, 0
    while place + 2 < len(content):
        code = int.from_bytes(content[place : place + 2], "little")
        length = _OPERAND_BYTES[code >> 13] or content[place + 2] + 1
        properties[code] = content[place + 2 : place + 2 + length]
        place += 2 + length
    return properties


def _is_on(properties: Properties, code: int) -> bool:
    return properties.get(code) in (b"\1", b"\x81")  # on, or the opposite of its style's
