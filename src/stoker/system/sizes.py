"""Amounts of memory, as people write and read them."""

import re
import unicodedata
from decimal import Decimal

from stoker.errors import InputError

_LEAST_BARE_BYTES = 10**7  # a smaller number was meant in some unit
_MOST_BYTES = 1 << 60


def parse_size(text: str, what: str) -> int:
    """G and GiB are 2**30 bytes, and GB is 10**9. Likewise K, M and T."""
    plain = "".join(unicodedata.normalize("NFKC", text).split()).lower()
    match = re.fullmatch(r"([0-9.,_]{1,30})(?:([kmgt])(i?)(b?)|b|bytes)?", plain)
    number = match[1].replace("_", "") if match else ""
    if match and re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
        unit = plain[len(match[1]) :].upper().replace("I", "i")
        readings = [number.replace(",", mark) + unit for mark in ("", ".")]
        raise InputError(f"{what} {text!r} is ambiguous: write {' or '.join(readings)}.")
    if re.fullmatch(r"\d{1,3}(,\d{3}){2,}|\d{1,3}(\.\d{3}){2,}", number):
        number = re.sub(r"\D", "", number)
    number = number.replace(",", ".")
    if not match or not re.fullmatch(r"\d+\.?\d*|\.\d+", number):
        raise InputError(f"{what} must be an amount of memory, such as 8G or 512M, not {text[:40]!r}.")
    _, prefix, binary, byte = match.groups()
    if not prefix and Decimal(number) < _LEAST_BARE_BYTES:
        raise InputError(f"{what} {text!r} needs a unit: write {number}G or {number}M.")
    base = 1000 if byte and not binary else 1024
    size = int(Decimal(number) * base ** ("kmgt".index(prefix) + 1 if prefix else 0))
    if not 0 < size <= _MOST_BYTES:
        raise InputError(f"{what} must be above zero and at most {_MOST_BYTES >> 40:,}T, not {text!r}.")
    return size


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 10**7 else f"{size / 1e6:.1f} MB"
