"""EPUB 2 and 3: the chapters in the order of the spine, under the titles of the table of contents."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from stoker.errors import InputError
from stoker.library.document import Document
from stoker.library.readers.archive import Archive, Element, linked, opened
from stoker.library.readers.source import damaged
from stoker.library.readers.structure.outline import Draft, outlined
from stoker.library.readers.web import html

_CONTAINER, _ENCRYPTION = "META-INF/container.xml", "META-INF/encryption.xml"
_CONTENTS_LEVELS = 20  # a chapter's own headings nest below these


def read(path: Path) -> Document:
    with opened(path) as archive:
        if _CONTAINER not in archive:
            raise InputError(f"{path} is a zip archive, but no EPUB book: it lacks {_CONTAINER}.")
        rootfile = archive.xml(_CONTAINER).find(".//{*}rootfile")
        if rootfile is None:
            raise damaged(path, "it names no package")
        origin = rootfile.get("full-path", "")
        package = archive.xml(origin)
        items = {item.get("id"): item for item in package.iterfind("{*}manifest/{*}item")}
        spine: list[Element] = [
            items.get(entry.get("idref")) for entry in package.iterfind("{*}spine/{*}itemref")
        ]
        chapters = dict.fromkeys(linked(origin, item.get("href", "")) for item in spine if _is_chapter(item))
        _refuse_drm(archive, set(chapters))
        drafts: list[Draft] = []
        warnings: list[str] = []
        contents: dict[str, dict[str, Draft]] = defaultdict(dict)
        try:
            for base, link, title, level in _contents(archive, origin, list(items.values())):
                entry = Draft("", level=min(level, _CONTENTS_LEVELS), title=title)
                contents[linked(base, link)].setdefault(unquote(link.partition("#")[2]), entry)
        except InputError as error:
            warnings.append(f"{error} Its table of contents is left out.")
        walk = html.Walk()
        for name in chapters:
            if name not in archive:
                warnings.append(f"{path} lacks its chapter {name!r}.")
                continue
            root, notes = html.parsed(archive.read(name), f"{path} ({name})")
            entries = contents.get(name, {})
            drafts += [entries.pop("")] if "" in entries else []
            drafts += walk.drafts_of(root, entries)
            warnings += notes
    _nest_headings(drafts)
    return outlined(drafts, warnings)


def _is_chapter(item: Element) -> bool:
    return item is not None and not item.get("media-type", "").startswith("image/")


def _refuse_drm(archive: Archive, chapters: set[str]) -> None:
    """Many free books encrypt their fonts alone."""
    locked = archive.xml(_ENCRYPTION).iterfind(".//{*}CipherReference") if _ENCRYPTION in archive else ()
    if any(linked("", reference.get("URI", "")) in chapters for reference in locked):
        raise InputError(f"{archive.path} is encrypted (DRM). Get a copy without it.")


def _contents(archive: Archive, origin: str, items: list[Element]) -> Iterator[tuple[str, str, str, int]]:
    """For each entry: the member that holds it, its link, its title and its level."""
    for item in items:
        if "nav" in item.get("properties", "").split():
            name = linked(origin, item.get("href", ""))
            root, _ = html.parsed(archive.read(name), str(archive.path))
            for nav in root.iter("nav"):
                for link in nav.iter("a") if "toc" in nav.get("epub:type", "").split() else ():
                    level = sum(1 for _ in link.iterancestors("li"))
                    yield name, link.get("href", ""), "".join(link.itertext()), max(level, 1)
            return
    for item in items:
        if item.get("media-type") == "application/x-dtbncx+xml":
            name = linked(origin, item.get("href", ""))
            for point in archive.xml(name).iterfind(".//{*}navPoint[{*}content]"):
                level = 1 + sum(1 for _ in point.iterancestors("{*}navPoint"))
                title = point.findtext("{*}navLabel/{*}text") or ""
                yield name, point.find("{*}content").get("src", ""), title, level


def _nest_headings(drafts: list[Draft]) -> None:
    for before, draft in itertools.pairwise([Draft(""), *drafts]):
        if (
            draft.text
            and before.level
            and not before.text
            and draft.text.split() == (before.title or "").split()
        ):
            draft.kind, draft.level = "title", before.level
        elif draft.kind == "title" and draft.level:
            if before.level and not before.text:  # the entry names this very heading
                draft.level, draft.title = before.level, before.title
            else:
                draft.level += _CONTENTS_LEVELS
