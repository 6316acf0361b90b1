"""An Outlook file ([MS-OXMSG]) as an ordinary message. Each property is a stream, named by its number."""

import datetime
import struct
from email.message import Message
from pathlib import Path

import olefile

from stoker.library.readers.source import damaged, decoded_loosely

_HEADERS = {"Subject": ("0037",), "From": ("0C1A", "5D01"), "To": ("0E04",), "Cc": ("0E03",)}
_PLAIN, _HTML, _FILE, _LONG_NAME, _NAME, _CONTENT_ID = "1000", "1013", "3701", "3707", "3704", "3712"
_SENT, _CODE_PAGE, _HTML_CODE_PAGE = 0x00390040, 0x3FFD0003, 0x3FDE0003  # with their types


def message_of(path: Path) -> Message:
    try:
        with olefile.OleFileIO(str(path)) as container:
            return _Item(container, "").message()
    except Exception as error:  # the library has no class for its faults
        raise damaged(path, error) from None


class _Item:
    """A message, or an attachment."""

    def __init__(self, container: olefile.OleFileIO, folder: str) -> None:
        self._container, self._folder = container, folder
        fixed = self._stream("__properties_version1.0")
        entries = fixed[len(fixed) % 16 + (0 if folder else 32) :]
        self._numbers = {tag: value for tag, _, value in struct.iter_unpack("<IIQ", entries)}

    def message(self) -> Message:
        message = Message()
        for name, numbers in _HEADERS.items():
            message[name] = " ".join(dict.fromkeys(map(self._text, numbers)))
        if ticks := self._numbers.get(_SENT):
            sent = datetime.datetime(1601, 1, 1) + datetime.timedelta(microseconds=ticks // 10)
            message["Date"] = f"{sent:%Y-%m-%d %H:%M} +0000"
        message["Content-Type"] = "multipart/mixed"
        page = self._text(_HTML) or self._decoded(self._stream(f"__substg1.0_{_HTML}0102"), _HTML_CODE_PAGE)
        message.attach(_part("text/html" if page else "text/plain", (page or self._text(_PLAIN)).encode()))
        while self._container.exists(
            folder := f"{self._folder}__attach_version1.0_#{len(message.get_payload()) - 1:08X}"
        ):
            message.attach(_Item(self._container, f"{folder}/").attachment(page))
        return message

    def attachment(self, page: str) -> Message:
        if self._container.exists(
            f"{(inner := f'{self._folder}__substg1.0_{_FILE}000D/')}__properties_version1.0"
        ):
            part = Message()
            part["Content-Type"] = "message/rfc822"
            part.attach(_Item(self._container, inner).message())
            return part
        part = _part("application/octet-stream", self._stream(f"__substg1.0_{_FILE}0102"))
        if (
            not (content_id := self._text(_CONTENT_ID)) or f"cid:{content_id}" not in page
        ):  # else it is in the body
            name = self._text(_LONG_NAME) or self._text(_NAME) or "without a name"
            part.add_header("Content-Disposition", "attachment", filename=name)
        return part

    def _stream(self, name: str) -> bytes:
        path = self._folder + name
        return bytes(self._container.openstream(path).read()) if self._container.exists(path) else b""

    def _text(self, number: str) -> str:
        wide = self._stream(f"__substg1.0_{number}001F").decode("utf-16-le", "replace")
        return (wide or self._decoded(self._stream(f"__substg1.0_{number}001E"), _CODE_PAGE)).replace(
            "\0", ""
        )

    def _decoded(self, content: bytes, code_page: int) -> str:
        return decoded_loosely(content.rstrip(b"\0"), f"cp{self._numbers.get(code_page, 0) & 0xFFFF}")


def _part(kind: str, content: bytes) -> Message:
    part = Message()
    part["Content-Type"] = f"{kind}; charset=utf-8"
    part.set_payload(content.decode("ascii", "surrogateescape"))
    return part
