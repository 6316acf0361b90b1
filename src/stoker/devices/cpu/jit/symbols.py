"""The symbols that an object file needs from outside. A missing one would link and then crash."""

import struct
from collections.abc import Iterator


def undefined_symbols(code: bytes) -> set[str]:
    """For 64-bit little-endian ELF, which llvmlite also uses on Windows, and for Mach-O."""
    if code.startswith(b"\x7fELF\x02\x01"):
        return set(_elf(code)) - {"", "_GLOBAL_OFFSET_TABLE_"}
    if code.startswith(b"\xcf\xfa\xed\xfe"):
        return {name.removeprefix("_") for name in _mach_o(code)}
    raise RuntimeError(f"LLVM made an object file of an unknown kind: {code[:8]!r}")


def _elf(code: bytes) -> Iterator[str]:
    table, entry_size, count = struct.unpack_from("<Q10xHH", code, 40)
    # A section: type, offset, size, and the section that holds its names.
    sections = [struct.unpack_from("<4xI16xQQI", code, table + i * entry_size) for i in range(count)]
    for kind, offset, size, names in sections:
        if kind == 2:  # SHT_SYMTAB
            for name, section in struct.iter_unpack("<I2xH16x", code[offset : offset + size]):
                if section == 0:
                    yield _string(code, sections[names][1] + name)


def _mach_o(code: bytes) -> Iterator[str]:
    position = 32
    for _ in range(struct.unpack_from("<I", code, 16)[0]):
        command, size = struct.unpack_from("<II", code, position)
        if command == 2:  # LC_SYMTAB
            offset, count, names = struct.unpack_from("<III", code, position + 8)
            for name, kind in struct.iter_unpack("<IB11x", code[offset : offset + 16 * count]):
                if kind == 1:  # N_EXT, in no section
                    yield _string(code, names + name)
        position += size


def _string(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()
