"""Mail: one message (.eml, or Outlook's .msg) or a box of them (.mbox), with their attachments."""

import email
import email.policy
import itertools
import re
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from email.message import Message
from email.utils import parsedate_to_datetime
from pathlib import Path, PureWindowsPath

from stoker.errors import InputError
from stoker.library import readers
from stoker.library.document import HEADING_SEPARATOR, Block, Document
from stoker.library.readers.mail import outlook
from stoker.library.readers.source import OLE, decoded_loosely, too_large
from stoker.library.readers.structure.outline import outlined
from stoker.library.readers.text import plain
from stoker.library.readers.web import html
from stoker.system.text import MAX_BYTES, decoded_by_guess, with_plain_line_ends

_DEEPEST = 8  # mail within mail
_LARGEST_MESSAGE = 128 << 20
_LONGEST_HEADER = 20_000
_SHOWN = ("Subject", "From", "To", "Cc", "Date")
_SEPARATOR = re.compile(rb"From \S+ +\w{3} \w{3} [ \d]?\d \d\d:\d\d")
_depth = ContextVar("depth", default=0)


def read(path: Path) -> Document:
    found = _Mail(path)
    for message in _messages(path):
        try:
            found.add(message)
        except RecursionError:
            raise InputError(f"{path} is nested too deeply.") from None
    if found.warnings and not found.blocks:
        raise InputError(found.warnings[0])
    return Document(found.blocks, tuple(dict.fromkeys(found.warnings)))


def _messages(path: Path) -> Iterator[Message]:
    """A box is read a message at a time."""
    with path.open("rb") as file:
        if file.peek().startswith(OLE):
            yield outlook.message_of(path)
            return
        is_box = file.peek().startswith(b"From ")
        content = bytearray()
        for line in itertools.chain(iter(lambda: file.readline(1 << 20), b""), [b""]):
            if content and (not line or (is_box and _SEPARATOR.match(line))):
                yield _parsed(bytes(content), path)
                content.clear()
            content += re.sub(rb"^>(>*From )", rb"\1", line) if is_box and line[:1] == b">" else line
            if len(content) > _LARGEST_MESSAGE:
                raise too_large(path, f"{_LARGEST_MESSAGE >> 20} MiB a message")


def _parsed(content: bytes, path: Path) -> Message:
    if b"\0" in content[:4]:  # saved again as UTF-16
        content = decoded_by_guess(content, str(path))[0].encode()
    try:
        return email.message_from_bytes(content.removeprefix(b"\xef\xbb\xbf").lstrip())
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None


def _words(value: str, label: str | None = None) -> str:
    """A header's text. Old programs write raw bytes into one, and call GBK "gb2312"."""
    value = value[:_LONGEST_HEADER]
    if re.search("[\udc80-\udcff]", value):
        value = decoded_loosely(value.encode(errors="surrogateescape"), label)
    value = re.sub(r"(?i)=\?(?:gb2312|gbk)\?", "=?gb18030?", " ".join(value.split()))
    return " ".join(str(email.policy.default.header_factory("Subject", value)).split())


def _date(value: str) -> str:
    try:
        return parsedate_to_datetime(value).strftime("%Y-%m-%d %H:%M %z").strip()
    except (ValueError, OverflowError):
        return value


class _Mail:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        self.blocks: list[Block] = []
        self.warnings: list[str] = []

    def add(self, message: Message) -> None:
        label = next(filter(None, message.get_charsets()), None)
        raw = {name.title(): str(value) for name, value in message.raw_items()}
        headers = {name: _words(raw.get(name, ""), label) for name in _SHOWN}
        headers["Date"] = _date(headers["Date"])
        # Replies share a subject, so the day tells the messages of a box apart.
        heading = f"{headers['Subject'][:150]} ({headers['Date'][:10]})".removesuffix("()").strip()
        if lines := [f"{name}: {value}" for name, value in headers.items() if value]:
            self._keep(Document([Block("\n".join(lines), kind="item")]), heading)
        self._add_part(message, heading)

    def _add_part(self, part: Message, heading: str) -> None:
        kind, name = part.get_content_type(), _words(part.get_filename() or "")
        children = (
            [child for child in part.get_payload() if isinstance(child, Message)]
            if part.is_multipart()
            else []
        )
        if kind == "multipart/encrypted" or kind.endswith("pkcs7-mime"):
            self.warnings.append(f"{self._path} has an encrypted message, whose text is left out.")
        elif kind.startswith("message/"):
            for child in children:
                self.add(child)
        elif part.is_multipart():
            # The last alternative is the richest.
            shown = [
                each
                for each in children
                if each.get_content_type() in ("text/plain", "text/html") or each.is_multipart()
            ]
            for child in (shown[-1:] or children) if kind == "multipart/alternative" else children:
                self._add_part(child, heading)
        elif isinstance(content := part.get_payload(decode=True), bytes):
            is_decoration = (
                kind.startswith("image/")
                and part.get_content_disposition() != "attachment"
                and "Content-ID" in part
            )
            if not name and kind in ("text/plain", "text/html"):
                self._keep(self._body(decoded_loosely(content, part.get_content_charset()), kind), heading)
            elif name and not is_decoration and not kind.endswith("-signature"):
                self._attach(name, content, heading)

    def _body(self, text: str, kind: str) -> Document:
        if kind == "text/plain":
            return plain.parsed(with_plain_line_ends(text), [])
        return outlined(html.Walk().drafts_of(html.parsed(text.encode(), str(self._path))[0]))

    def _attach(self, name: str, content: bytes, heading: str) -> None:
        known_as, suffix = f"{self._path} (attachment {name})", PureWindowsPath(name).suffix
        if not re.fullmatch(r"\.\w+", suffix) or not readers.is_supported(Path(f"a{suffix}")):
            self.warnings.append(f"{known_as} is of no type that a library reads, and is left out.")
            return
        if _depth.get() >= _DEEPEST:
            raise InputError(f"{self._path} is nested too deeply: the limit is {_DEEPEST} attachments.")
        token = _depth.set(_depth.get() + 1)
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, f"a{suffix}")).write_bytes(content)
            try:
                document = readers.read_document(copy)
            except InputError as error:
                document = Document([], (str(error),))
            finally:
                _depth.reset(token)
        if document.blocks or not document.warnings[0].endswith("without text."):  # a photograph is no loss
            self.warnings += (warning.replace(str(copy), known_as) for warning in document.warnings)
        self._keep(document, heading, name)

    def _keep(self, document: Document, heading: str, attachment: str | None = None) -> None:
        self._size += sum(len(block.text) for block in document.blocks)
        if self._size > 4 * MAX_BYTES:
            raise too_large(self._path, f"{4 * MAX_BYTES >> 20} MiB of text")
        for place, block in enumerate(document.blocks):
            inner = HEADING_SEPARATOR.join(filter(None, (attachment, block.part.attachment))) or None
            self.blocks.append(
                replace(
                    block,
                    lines=block.lines if attachment else None,
                    heading=HEADING_SEPARATOR.join(filter(None, (heading, attachment and block.heading)))
                    or None,
                    kind="paragraph" if block.kind == "title" and not attachment else block.kind,
                    gap=block.gap if place else "\n\n",
                    part=block.part._replace(attachment=inner),
                )
            )
