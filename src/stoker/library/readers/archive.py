"""The zip archives of XML that office files and EPUB books are, read within limits."""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from lxml import etree

from stoker.errors import InputError
from stoker.library.readers.source import MAX_TAGS, damaged, encrypted, too_large

Element: TypeAlias = Any  # lxml has no type annotations
_MAX_UNPACKED = 128 << 20  # of all that is read; pictures never are
_STREAMED = 4  # times as much may be read if it is not kept
_PARSING = {"resolve_entities": False, "no_network": True, "remove_comments": True, "remove_pis": True}
_MAX_LISTING = 16 << 20
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


class Archive:
    def __init__(self, path: Path, members: zipfile.ZipFile) -> None:
        self.path = path
        self._members = members
        self._entries = {entry.filename.lower(): entry for entry in members.infolist()}
        self._bytes = self._tags = 0

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._entries

    def has_folder(self, name: str) -> bool:
        return any(entry.startswith(f"{name}/") for entry in self._entries)

    def read(self, name: str) -> bytes:
        content = b"".join(self._chunks(name, 1))
        self._tags += content.count(b"<") + content.count(b"=") // 2  # attributes take memory too
        if self._tags > MAX_TAGS:
            raise too_large(self.path, f"{MAX_TAGS:,} tags")
        return content

    def xml(self, name: str) -> Element:
        with self._explaining(name):
            return self._checked(etree.fromstring(self.read(name), etree.XMLParser(**_PARSING)))

    def each(self, name: str | None, *tags: str) -> Iterator[Element]:
        """The elements of a long member, one at a time. None is kept, so it may be several times as large."""
        if name is None:
            return
        parser = etree.XMLPullParser(tag=["{*}" + tag for tag in tags], **_PARSING)
        held = 0
        with self._explaining(name):
            for chunk in self._chunks(name, _STREAMED):
                parser.feed(chunk)
                if (held := held + chunk.count(b"<") + chunk.count(b"=") // 2) > MAX_TAGS:
                    raise too_large(self.path, f"{MAX_TAGS:,} tags")
                for _, element in parser.read_events():
                    yield element
                    held = 0
                    element.clear()
                    while element.getprevious() is not None:
                        del element.getparent()[0]
            self._checked(parser.close())

    def _chunks(self, name: str, discount: int) -> Iterator[bytes]:
        if (entry := self._entries.get(name.lower())) is None:
            raise damaged(self.path, f"it lacks {name}")
        if entry.flag_bits & 1:
            raise encrypted(self.path)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others have no bound
            raise damaged(self.path, f"{name} is compressed in a way that the format forbids")
        self._bytes += entry.file_size // discount
        if self._bytes > _MAX_UNPACKED:
            raise too_large(self.path, f"{discount * _MAX_UNPACKED >> 20} MiB of unpacked text")
        try:
            with self._members.open(entry) as member:
                yield from iter(lambda: member.read(1 << 18), b"")
        except _ZIP_FAULTS as error:
            raise damaged(self.path, error or "it is cut short") from None

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        try:
            yield
        except etree.XMLSyntaxError as error:
            if "depth" in error.msg:
                raise InputError(f"{self.path} is nested too deeply: the limit is 256 levels.") from None
            raise damaged(self.path, f"{name}: {error.msg}") from None

    def _checked(self, root: Element) -> Element:
        declarations = root.getroottree().docinfo.internalDTD
        if declarations is not None and declarations.entities():
            raise InputError(f"{self.path} declares XML entities, which are not expanded. Save it anew.")
        return root


class _Listing(io.FileIO):
    """zipfile reads the list of members at once, and then takes ten times its size in memory."""

    is_read = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.is_read and size and size > _MAX_LISTING:
            raise too_large(str(self.name), f"{_MAX_LISTING >> 20} MiB for the names of its parts")
        return super().read(size)


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    with _Listing(path) as listing:
        try:
            members = zipfile.ZipFile(listing)
        except InputError:
            raise
        except _ZIP_FAULTS:
            raise damaged(path, "its zip archive is cut short or broken") from None
        listing.is_read = True
        yield Archive(path, members)


def linked(origin: str, link: str) -> str:
    """The member that a link in the member `origin` leads to."""
    target = unquote(link.partition("#")[0])
    return (
        posixpath.normpath(posixpath.join(posixpath.dirname(origin), target)).lstrip("/")
        if target
        else origin
    )


def local_name(element: Element) -> str:
    """Without its namespace, or the prefix that stands for one in HTML."""
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]
