"""PowerPoint presentations: each slide's title, its shapes from the top down, and the speaker's notes."""

import re
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.archive import Archive, Element, local_name, opened
from stoker.library.readers.office import drawings
from stoker.library.readers.office.docx_styles import whole_number
from stoker.library.readers.source import numbered
from stoker.library.readers.structure import tables
from stoker.library.readers.structure.numbering import format_like, spelled_number
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.structure.slides import slide_drafts

_TITLES, _MARGINAL = ("title", "ctrTitle"), ("sldNum", "dt", "ftr", "hdr", "sldImg")
_FIRST_NUMBERS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_TRUE = ("1", "true")

Box = tuple[int, int, int, int]  # left, top, right, bottom


def read(path: Path) -> Document:
    drafts: list[Draft] = []
    missing = []
    with opened(path) as archive:
        main = drawings.related(archive, "").get("officeDocument", "ppt/presentation.xml")
        if main not in archive:
            raise InputError(f"{path} is a zip archive, but no presentation. Give it its true suffix.")
        links = drawings.links_of(archive, main)
        for number, entry in enumerate(archive.xml(main).iterfind("{*}sldIdLst/{*}sldId"), 1):
            if (link := links.get(drawings.link_id(entry))) and link.member in archive:
                drafts += _slide(archive, link.member, number)
            else:
                missing.append(number)
    return outlined(drafts, [f"{path} lacks its {numbered('slide', missing)}."] if missing else [])


def _slide(archive: Archive, name: str, number: int) -> Iterator[Draft]:
    links = drawings.links_of(archive, name)
    shapes = list(_shapes(archive.xml(name).find("{*}cSld/{*}spTree")))
    title = " ".join(drawings.flat_text(shape) for shape in shapes if _role(shape) in _TITLES)
    body: list[Draft] = []
    for shape in shapes:
        if (table := shape.find(".//{*}tbl")) is not None:
            body += _table(table)
        elif _role(shape) not in _TITLES:
            body += (*map(Draft, _paragraphs(shape)), *drawings.graphic_drafts(archive, links, shape))
    pages = (link.member for link in links.values() if link.kind == "notesSlide" and link.member in archive)
    notes = (shape for page in pages for shape in _shapes(archive.xml(page).find("{*}cSld/{*}spTree")))
    return slide_drafts(
        number, title, body, "\n".join(text for shape in notes for text in _paragraphs(shape))
    )


def _role(shape: Element) -> str:
    placeholder = shape.find("*/{*}nvPr/{*}ph")
    return "" if placeholder is None else str(placeholder.get("type", ""))


def _shapes(group: Element) -> Iterator[Element]:
    shown = []
    for child in () if group is None else group:
        shape = child.find("{*}Choice/*") if local_name(child) == "AlternateContent" else child
        names = None if shape is None else shape.find("*/{*}cNvPr")
        if names is not None and names.get("hidden") not in _TRUE and _role(shape) not in _MARGINAL:
            shown += [shape] * (local_name(shape) == "graphicFrame" or shape.find(".//{*}t") is not None)
    for shape in _in_reading_order([(_box(shape), shape) for shape in shown]):
        yield from _shapes(shape) if local_name(shape) == "grpSp" else [shape]


def _box(shape: Element) -> Box:
    """A placeholder that takes its place from the layout comes first."""
    frame = shape.find(".//{*}xfrm")
    sizes = {} if frame is None else {key: value for part in frame[:2] for key, value in part.attrib.items()}
    x, y, width, height = (whole_number(sizes.get(key, "")[:-3], 0) for key in ("x", "y", "cx", "cy"))
    return x, y, x + width, y + height


def _in_reading_order(shapes: list[tuple[Box, Element]], depth: int = 0) -> list[Element]:
    """Cut at the widest gap, across or down, so that a label stays with what stands nearest to it."""
    best, halves = 0, None
    for axis in (1, 0) if depth < 50 else ():
        ordered = sorted(shapes, key=lambda shape: shape[0][axis])
        reach = ordered[0][0][axis + 2] if ordered else 0
        for place, (box, _) in enumerate(ordered[1:], 1):
            if box[axis] - reach >= best + bool(halves):
                best, halves = box[axis] - reach, (ordered[:place], ordered[place:])
            reach = max(reach, box[axis + 2])
    if halves:
        return [shape for half in halves for shape in _in_reading_order(half, depth + 1)]
    return [shape for _, shape in sorted(shapes, key=lambda shape: (shape[0][1], shape[0][0]))]


def _paragraphs(shape: Element) -> Iterator[str]:
    counts: dict[int, int] = {}  # by depth
    for paragraph in shape.iterfind("{*}txBody/{*}p"):
        if not (text := drawings.paragraph_text(paragraph)):
            continue
        settings, rule = paragraph.find("{*}pPr"), paragraph.find("{*}pPr/{*}buAutoNum")
        depth = 0 if settings is None else whole_number(settings.get("lvl", ""), 0)
        counts = {level: count for level, count in counts.items() if level < depth + (rule is not None)}
        if rule is not None:
            counts[depth] = counts.get(depth, whole_number(rule.get("startAt", ""), 1) - 1) + 1
            first = _FIRST_NUMBERS.get(rule.get("type", "")[:7], "1")
            text = f"{spelled_number(counts[depth], format_like(first))}. {text}"
        yield re.sub(" +", " ", text)


def _table(table: Element) -> list[Draft]:
    def slot(cell: Element) -> str:
        if cell.get("hMerge") in _TRUE:
            return tables.LEFT
        return tables.ABOVE if cell.get("vMerge") in _TRUE else drawings.flat_text(cell)

    rows = [[slot(cell) for cell in row.iterfind("{*}tc")] for row in table.iterfind("{*}tr")]
    settings = table.find("{*}tblPr")
    # Every new table has this setting, whatever its first row then holds.
    is_marked = rows and settings is not None and settings.get("firstRow") in _TRUE
    return tables.table_drafts(rows, int(bool(is_marked) and tables.is_header(rows[0], rows[1:])))
