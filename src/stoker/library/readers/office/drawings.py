"""What Word, PowerPoint and Excel files share: links between parts, text in shapes, charts and SmartArt."""

from collections.abc import Iterator
from typing import NamedTuple

from stoker.library.readers.archive import Archive, Element, linked, local_name
from stoker.library.readers.office.docx_styles import whole_number
from stoker.library.readers.office.numbers import displayed
from stoker.library.readers.structure import formulas, inline, tables
from stoker.library.readers.structure.outline import Draft


class Link(NamedTuple):
    kind: str
    member: str


def links_of(archive: Archive, name: str) -> dict[str, Link]:
    """The members that one refers to, by the id of the reference."""
    folder, slash, base = name.rpartition("/")
    listing = f"{folder}{slash}_rels/{base}.rels"
    return {
        link.get("Id", str(place)): Link(
            link.get("Type", "").rpartition("/")[2], linked(name, link.get("Target", ""))
        )
        for place, link in enumerate(archive.xml(listing) if listing in archive else ())
    }


def related(archive: Archive, name: str) -> dict[str, str]:
    """The same by their kind, if they are there."""
    return {link.kind: link.member for link in links_of(archive, name).values() if link.member in archive}


def link_id(element: Element, name: str = "id") -> str:
    return next((value for key, value in element.attrib.items() if key.endswith("}" + name)), "")


def paragraph_text(paragraph: Element) -> str:
    words = []
    for child in paragraph:
        name, look = local_name(child), child.find("{*}rPr")
        settings = {} if look is None else look.attrib
        if name == "br":
            words.append("\n")
        elif name in ("m", "AlternateContent"):
            words += map(formulas.linear, child.iter("{*}oMath"))
        elif name in ("r", "fld") and settings.get("strike", "noStrike") == "noStrike":
            text = child.findtext("{*}t") or ""
            # The symbol font draws only private characters.
            font = child.find("{*}rPr/{*}sym" if "\uf020" <= text[:1] <= "\uf0ff" else "{*}rPr/{*}latin")
            text = inline.in_font(text, "" if font is None else font.get("typeface", ""))
            is_raised = settings.get("baseline", "0")[:1] not in "-0"
            words.append(inline.raised(text) if is_raised else text)
    return inline.settled("".join(words)).strip()


def flat_text(parent: Element) -> str:
    return "" if parent is None else " ".join(" ".join(map(paragraph_text, parent.iter("{*}p"))).split())


def graphic_drafts(archive: Archive, links: dict[str, Link], graphic: Element) -> Iterator[Draft]:
    """Of a chart or of SmartArt, each of which is a member of its own."""
    for element in graphic.iter("{*}chart", "{*}relIds"):
        link = links.pop(link_id(element) or link_id(element, "dm"), None)
        if link and link.member in archive:
            root = archive.xml(link.member)
            texts = (
                _chart_rows(root) if local_name(element) == "chart" else map(flat_text, root.iter("{*}pt"))
            )
            yield from (Draft(text, "item", gap="\n") for text in texts if text)


def _chart_rows(chart: Element) -> Iterator[str]:
    """Its titles, and then a row for each category."""
    yield from (flat_text(title) or title.findtext(".//{*}v") or "" for title in chart.iter("{*}title"))
    rows: dict[tuple[int, str], tables.Fields] = {}
    for series in chart.iter("{*}ser"):
        name = series.findtext("{*}tx//{*}v") or ""
        categories = _points(series, "cat") or _points(series, "xVal")
        for place, value in (_points(series, "val") or _points(series, "yVal")).items():
            category = categories.get(place, "")
            rows.setdefault((place, category), [("", category)]).append((name, value))
    yield from map(tables.row_text, rows.values())


def _points(series: Element, name: str) -> dict[int, str]:
    code = series.findtext(f"{{*}}{name}//{{*}}formatCode")
    points: dict[int, str] = {}
    for point in series.iterfind(f"{{*}}{name}//{{*}}pt"):
        text = point.findtext("{*}v") or ""
        points.setdefault(
            whole_number(point.get("idx", ""), 0), text if code is None else displayed(text, code)
        )
    return points
