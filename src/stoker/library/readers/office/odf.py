"""OpenDocument texts, spreadsheets and presentations, as LibreOffice saves them."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.archive import Archive, Element, linked, local_name, opened
from stoker.library.readers.office.odf_styles import Styles, count_of, value_of
from stoker.library.readers.source import MAX_CELLS, TooManyCells, encrypted
from stoker.library.readers.structure import formulas, inline, tables
from stoker.library.readers.structure.outline import Draft, as_item, outlined
from stoker.library.readers.structure.sheets import Row, sheet_drafts
from stoker.library.readers.structure.slides import slide_drafts

_MANIFEST = "META-INF/manifest.xml"
_UNSEEN = {
    *("tracked-changes", "annotation", "forms", "notes", "note-citation", "ruby-text", "title", "desc"),
    *("table-of-content", "binary-data", "number", "hidden-text"),
}
_CHARACTERS = {"s": " ", "tab": "\t", "line-break": "\n"}
_MARGINAL = ("page-number", "date-time", "footer", "header")


def read(path: Path) -> Document:
    with opened(path) as archive:
        if _MANIFEST in archive and archive.xml(_MANIFEST).find(".//{*}encryption-data") is not None:
            raise encrypted(path)
        content = archive.xml("content.xml")
        body = content.find("{*}body/*")
        if body is None:
            raise InputError(f"{path} is a zip archive, but no OpenDocument file. Give it its true suffix.")
        styles = Styles(*([archive.xml("styles.xml")] if "styles.xml" in archive else []), content)
        walk = _Walk(archive, styles, body)
        drafts: list[Draft] = []
        warnings = []
        if local_name(body) == "spreadsheet":
            for sheet in body.iterfind("{*}table"):
                name = value_of(sheet, "name")
                if styles.setting(sheet, "display") == "false":
                    warnings.append(f"{path} hides its sheet {name!r}, which is left out.")
                else:
                    drafts += sheet_drafts(path, list(walk.rows(sheet)), name)
        elif local_name(body) == "text":
            drafts += walk.blocks(body)
        else:
            for number, page in enumerate(body.iterfind("{*}page"), 1):
                drafts += walk.slide(number, page)
    return outlined(drafts, warnings)


class _Walk:
    def __init__(self, archive: Archive, styles: Styles, body: Element) -> None:
        self._archive, self._styles = archive, styles
        self._controls = {value_of(each, "id"): each for each in body.iterfind(".//{*}forms//*")}
        self._slots = 0

    def slide(self, number: int, page: Element) -> Iterator[Draft]:
        shapes = [shape for shape in page if value_of(shape, "class") not in _MARGINAL]
        title = " ".join(self._flat(shape) for shape in shapes if value_of(shape, "class") == "title")
        body = self.blocks([shape for shape in shapes if value_of(shape, "class") != "title"])
        notes = (each for each in page.iterfind("{*}notes/*") if value_of(each, "class") not in _MARGINAL)
        return slide_drafts(number, title, body, " ".join(map(self._flat, notes)))

    def blocks(self, parent: Element, listing: str = "", depth: int = 0) -> Iterator[Draft]:
        """`listing` is the style of the list around them."""
        for child in parent:
            name = local_name(child)
            if name in ("p", "h"):
                yield from self._paragraph(child, is_listed=depth > 0)
            elif name == "list":
                yield from self._list(child, value_of(child, "style-name") or listing, depth + 1)
            elif name == "table":
                yield from self._table(child)
            elif name not in _UNSEEN and value_of(child, "display") != "none":
                yield from self.blocks(child, listing, depth)

    def _list(self, element: Element, style: str, depth: int) -> Iterator[Draft]:
        if depth == 1 and not (
            value_of(element, "continue-list") or value_of(element, "continue-numbering") == "true"
        ):
            self._styles.restart(style)
        for item in element:
            is_numbered = local_name(item) == "list-item" and len(item) and local_name(item[0]) != "list"
            label = (
                self._styles.next_number(style, depth, count_of(item, "start-value", 0))
                if is_numbered
                else ""
            )
            for draft in self.blocks(item, style, depth):
                if label and draft.text:
                    draft.text, label = f"{label} {draft.text}", ""
                    as_item(draft)
                yield draft

    def _paragraph(self, paragraph: Element, *, is_listed: bool) -> Iterator[Draft]:
        asides: list[Element] = []
        text = re.sub(" +", " ", inline.settled(self._words(paragraph, asides, {}))).strip()
        if text and local_name(paragraph) == "h" and len(text) < 500:
            level = count_of(paragraph, "outline-level")
            label = (
                ""
                if is_listed or value_of(paragraph, "is-list-header") == "true"
                else self._styles.next_number("Outline", level)
            )
            yield Draft(f"{label} {text}".strip(), "title", level)
        elif text:
            yield Draft(text)
        yield from self.blocks(asides)

    def _words(self, element: Element, asides: list[Element], outer: dict[str, str]) -> str:
        """Notes and text boxes go to `asides`, to follow their paragraph."""
        look = outer | self._styles.look(element)

        def shown(text: str | None) -> str:
            if (
                not text
                or look.get("text-line-through-style", "none") != "none"
                or look.get("display") == "none"
            ):
                return ""
            text = inline.in_font(
                re.sub("[ \t\r\n]+", " ", text), look.get("font-name", "").rstrip("13456789")
            )
            return inline.raised(text) if re.match("super|[1-9]", look.get("text-position", "")) else text

        words = [shown(element.text)]
        for child in element:
            name = local_name(child)
            if name in _CHARACTERS:
                words.append(_CHARACTERS[name])
            elif name == "frame" and (formula := self._formula(child)):
                words.append(formula)
            elif name in ("note", "frame", "custom-shape", "g"):
                asides.append(child)
            elif (
                name == "control" and (control := self._controls.get(value_of(child, "control"))) is not None
            ):
                words.append(_control_value(control))
            elif name.startswith("fieldmark") and len(child):
                words.append(_field_value(child))
            elif name not in _UNSEEN:
                words.append(self._words(child, asides, look))
            words.append(shown(child.tail))
        return "".join(words)

    def _formula(self, frame: Element) -> str:
        if (embedded := frame.find("{*}object")) is None:
            return ""
        member = linked("", value_of(embedded, "href")).rstrip("/") + "/content.xml"
        root = self._archive.xml(member) if member in self._archive else embedded
        return "".join(map(formulas.linear, root.iter("{*}math")))

    def _flat(self, parent: Element) -> str:
        return " ".join(" ".join(draft.text for draft in self.blocks(parent)).split())

    def _table(self, table: Element) -> Iterator[Draft]:
        rows = [row.cells for row in self.rows(table)]
        if all(len(row) < 2 for row in rows):
            return (Draft(cell) for row in rows for cell in row if tables.is_filled(cell))
        return iter(tables.table_drafts(rows, len(table.findall("{*}table-header-rows/{*}table-row"))))

    def rows(self, table: Element) -> Iterator[Row]:
        """Those that hold anything. Empty rows and cells are repeated up to the sheet's edge."""
        number = 1
        for row in _rows_in(table):
            times, cells = count_of(row, "number-rows-repeated"), self._cells(row)
            if any(map(tables.is_filled, cells)):
                self._count(times * len(cells))
                yield from (Row(each, each, cells) for each in range(number, number + times))
            number += times

    def _cells(self, row: Element) -> list[str]:
        cells: list[str] = []
        column = spanned = 0
        for cell in row:
            times = count_of(cell, "number-columns-repeated")
            if local_name(cell) == "covered-table-cell":
                text = tables.LEFT if column < spanned else tables.ABOVE
            else:
                text, spanned = self._cell_text(cell), column + count_of(cell, "number-columns-spanned")
            if text:
                self._count(column + times - len(cells))
                cells += itertools.chain([""] * (column - len(cells)), [text] * times)
            column += times
        return cells

    def _cell_text(self, cell: Element) -> str:
        if not len(cell):  # programs other than LibreOffice may leave out what it shows
            return next((value for key, value in cell.items() if re.search(r"[-}]value$", key)), "")
        if self._styles.look(cell).get("text-line-through-style", "none") != "none":
            return ""
        text = self._flat(cell)
        if (date := value_of(cell, "date-value")) and len(
            re.findall(r"\d+", text)
        ) > 2:  # 1/2/24 is ambiguous
            return date.replace("T", " ")[:16] if ":" in text else date[:10]
        return text

    def _count(self, slots: int) -> None:
        self._slots += slots
        if self._slots > 2 * MAX_CELLS:  # each is counted as a cell and in its row
            raise TooManyCells


def _rows_in(parent: Element) -> Iterator[Element]:
    for child in parent:
        if local_name(child) == "table-row":
            yield child
        elif "row" in local_name(child):
            yield from _rows_in(child)


def _control_value(control: Element) -> str:
    if local_name(control) in ("checkbox", "radio"):
        is_ticked = (
            value_of(control, "current-state") == "checked" or value_of(control, "current-selected") == "true"
        )
        return inline.box(is_ticked) + value_of(control, "label")
    chosen = [value_of(each, "label") for each in control if value_of(each, "current-selected") == "true"]
    return ", ".join(chosen) or value_of(control, "current-value") * (local_name(control) != "password")


def _field_value(field: Element) -> str:
    """Of a form's field that came from Word."""
    settings = [(value_of(each, "name"), value_of(each, "value")) for each in field]
    if "CHECKBOX" in value_of(field, "type"):
        return inline.box(("Checkbox_Checked", "true") in settings)
    entries = (value for name, value in settings if name == "Dropdown_ListEntry")
    return {str(place): entry for place, entry in enumerate(entries)}.get(
        dict(settings).get("Dropdown_Selected", "0"), ""
    )
