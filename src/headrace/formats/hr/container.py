"""The safetensors container, with checksums. It knows bytes and text, and nothing of graphs.

The safetensors library would copy each weight, and put the metadata in any order.
"""

from __future__ import annotations

import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from headrace.errors import FormatError
from headrace.formats.common.files import OpenFile
from headrace.formats.hr.records import counts, member, parsed

VERSION = 2

# Each dtype that the container has: its code there, and its size in bytes.
CODES = {
    "bool": ("BOOL", 1),
    "int8": ("I8", 1),
    "int16": ("I16", 2),
    "int32": ("I32", 4),
    "int64": ("I64", 8),
    "uint8": ("U8", 1),
    "uint16": ("U16", 2),
    "uint32": ("U32", 4),
    "uint64": ("U64", 8),
    "float16": ("F16", 2),
    "bfloat16": ("BF16", 2),
    "float32": ("F32", 4),
    "float64": ("F64", 8),
    "complex64": ("C64", 8),
}
METADATA = "__metadata__"

_ITEM_BYTES = dict(CODES.values())
_LENGTH = 8  # the bytes that give the header's length
_ALIGNMENT = 64
_MAX_HEADER = 100_000_000  # the container's own limit

# Every version starts so, and has the checksum of its header next.
_FORMAT = b'{"__metadata__":{"format":"headrace",'
_CHECKSUM = b'"header_crc32":"'
_DIGITS = slice(_LENGTH + len(_FORMAT + _CHECKSUM), _LENGTH + len(_FORMAT + _CHECKSUM) + 8)
START_BYTES = _DIGITS.start


Content: TypeAlias = memoryview | OpenFile


class Entry(NamedTuple):
    """A tensor as the container holds it."""

    code: str
    shape: tuple[int, ...]
    data: memoryview
    checksum: str


def checksum_of(data: bytes | memoryview) -> str:
    return f"{zlib.crc32(data):08x}"


def is_container(start: bytes) -> bool:
    """Whether a file that starts so is ours. One of two marks will do, as the other may be hit."""
    text = start[_LENGTH:START_BYTES]
    marked = bool(text) and _FORMAT.startswith(text[: len(_FORMAT)])
    return marked or text[len(_FORMAT) :] == _CHECKSUM


def packed(graph: str, entries: Mapping[str, Entry]) -> Iterator[bytes | memoryview]:
    """The pieces of a file, in order."""
    # The container allows no gaps, so tensors are aligned by putting the coarsest lengths first.
    order = sorted(entries, key=lambda name: -math.gcd(len(entries[name].data), _ALIGNMENT))
    tensors, end = {}, 0
    for name in order:
        entry = entries[name]
        start, end = end, end + len(entry.data)
        tensors[name] = {"dtype": entry.code, "shape": entry.shape, "data_offsets": [start, end]}
    metadata = {
        "format": "headrace",
        "header_crc32": "0" * 8,
        "version": str(VERSION),
        "graph_crc32": checksum_of(graph.encode()),
        "tensor_crc32": as_json({name: entries[name].checksum for name in order}),
        "graph": graph,
    }
    text = as_json({METADATA: metadata, **tensors}).encode()
    length = _aligned(_LENGTH + len(text)) - _LENGTH
    if length > _MAX_HEADER:
        raise FormatError(f"its nodes need more than the {_MAX_HEADER // 10**6} MB of a header.")
    header = bytearray(length.to_bytes(_LENGTH, "little") + text.ljust(length))
    header[_DIGITS] = _header_checksum(memoryview(header))
    yield bytes(header)
    yield from (entries[name].data for name in order)


def as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def unpacked(data: Content) -> tuple[str, dict[str, Entry], int]:
    """The graph's text, the tensors and the version. No tensor is checked yet."""
    end = _header_end(data)
    header = parsed(bytes(data[_LENGTH:end]), "its header")
    metadata = member(header, METADATA, dict)
    version = _known_version(member(metadata, "version", str))
    if _has_damaged_graph(metadata):
        raise _damaged("its graph")
    checksums = parsed(member(metadata, "tensor_crc32", str), "its list of checksums")
    spans = {name: _span(name, header[name]) for name in header if name != METADATA}
    size = end + max((stop for _, stop in spans.values()), default=0)
    if len(data) < size:
        raise FormatError(f"the file is cut off: it has {len(data):,} of {size:,} bytes.")
    if len(data) > size:
        raise FormatError(f"the file is too long: it has {len(data):,} bytes, not {size:,}.")
    if sum(stop - start for start, stop in spans.values()) > size - end:
        raise FormatError("some of its tensors share their bytes.")
    entries = {
        name: Entry(
            header[name]["dtype"],
            counts(header[name], "shape"),
            data[end + start : end + stop],
            member(checksums, name, str),
        )
        for name, (start, stop) in spans.items()
    }
    return member(metadata, "graph", str), entries, version


def plain_tensors(data: memoryview) -> dict[str, tuple[str, tuple[int, ...], memoryview]]:
    """The code, shape and bytes of each tensor in a safetensors file of any origin."""
    end = _LENGTH + int.from_bytes(data[:_LENGTH], "little")
    header = parsed(bytes(data[_LENGTH:end]), "its header")
    spans = {name: _span(name, header[name]) for name in header if name != METADATA}
    if len(data) < (size := end + max((stop for _, stop in spans.values()), default=0)):
        raise FormatError(f"the file is cut off: it has {len(data):,} of {size:,} bytes.")
    return {
        name: (header[name]["dtype"], counts(header[name], "shape"), data[end + start : end + stop])
        for name, (start, stop) in spans.items()
    }


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _header_checksum(header: memoryview) -> bytes:
    """Of all its bytes, the length included, but for the checksum's own digits."""
    return b"%08x" % zlib.crc32(header[_DIGITS.stop :], zlib.crc32(header[: _DIGITS.start]))


def _header_end(data: Content) -> int:
    """Where the tensors start, if the header is whole and as it was written."""
    end = _LENGTH + int.from_bytes(data[:_LENGTH], "little")
    if end <= len(data) and _header_checksum(data[:end]) == data[_DIGITS]:
        return end
    # The stated length may be what was hit, so the text is read to its own end.
    text = bytes(data[_LENGTH : _LENGTH + _MAX_HEADER]).decode("latin-1")
    try:
        header, length = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        header, length = None, len(data)
    if end > len(data) and _aligned(_LENGTH + length) > len(data):
        raise FormatError(f"the file is cut off: it ends in its header, at {len(data):,} bytes.")
    metadata = header.get(METADATA) if isinstance(header, dict) else None
    in_graph = isinstance(metadata, dict) and "graph" in metadata and _has_damaged_graph(metadata)
    raise _damaged("its graph" if in_graph else "its header")


def _has_damaged_graph(metadata: dict[str, Any]) -> bool:
    text = str(metadata.get("graph")).encode(errors="replace")
    return checksum_of(text) != metadata.get("graph_crc32")


def _damaged(part: str) -> FormatError:
    return FormatError(f"{part} is damaged: the checksum differs. Get a new copy of the file.")


def _known_version(version: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise FormatError(f"{version[:20]!r} is no version of the format.")
    if int(version) > VERSION:
        raise FormatError(
            f"it has version {version} of the format, and this release reads up to {VERSION}. "
            "Upgrade headrace."
        )
    return int(version)


def _span(name: str, record: object) -> tuple[int, int]:
    size = _ITEM_BYTES.get(member(record, "dtype", str))
    match counts(record, "data_offsets"):
        case (start, stop) if size and stop - start == size * math.prod(counts(record, "shape")):
            return start, stop
    raise FormatError(f"the bytes of the tensor '{name}' do not fit its dtype and shape.")
