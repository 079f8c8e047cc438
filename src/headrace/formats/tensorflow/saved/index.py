"""A checkpoint's index, which is a LevelDB table: blocks of sorted keys with their values."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping

import google_crc32c

from headrace.errors import FormatError

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_PLAIN, _SNAPPY = 0, 1
_MOST_EXPANSION = 32  # Snappy's longest copy gives 64 bytes for 3


class Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self._data):
            raise FormatError("an entry reaches beyond its end.")
        return self._data[start : self.position]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise FormatError("a number has no end.")


def checksum(pieces: Iterable[bytes]) -> int:
    """CRC-32C, masked as LevelDB does so that data may itself hold checksums."""
    crc = 0
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_index(data: bytes) -> dict[bytes, bytes]:
    if not data.endswith(_MAGIC):
        raise FormatError("it does not end as an index does.")
    footer = Cursor(data[-_FOOTER_BYTES:])
    _block(data, footer)  # the block of filters, which TensorFlow leaves empty
    places = [place for _, place in _entries(_block(data, footer))]
    return dict(entry for place in places for entry in _entries(_block(data, Cursor(place))))


def written_index(entries: Mapping[bytes, bytes]) -> bytes:
    """A table of one plain block of entries."""
    data = bytearray()

    def add_block(pairs: Iterable[tuple[bytes, bytes]]) -> bytes:
        start, starts = len(data), []
        for key, value in pairs:  # no key shares a part, so a search can start at each
            starts.append(len(data) - start)
            data.extend(_varints(0, len(key), len(value)) + key + value)
        starts = starts or [0]
        data.extend(struct.pack(f"<{len(starts) + 1}IB", *starts, len(starts), _PLAIN))
        place = _varints(start, len(data) - start - 1)
        data.extend(checksum([bytes(data[start:])]).to_bytes(4, "little"))
        return place

    content = add_block(sorted(entries.items()))
    footer = add_block([]) + add_block([(max(entries), content)])
    return bytes(data) + footer.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _varints(*numbers: int) -> bytes:
    data = bytearray()
    for number in numbers:
        while number >= 0x80:
            data.append(number & 0x7F | 0x80)
            number >>= 7
        data.append(number)
    return bytes(data)


def _block(data: bytes, place: Cursor) -> bytes:
    cursor = Cursor(data)
    cursor.position = place.varint()
    stored, kind = cursor.take(place.varint()), cursor.take(1)
    if checksum([stored, kind]) != int.from_bytes(cursor.take(4), "little"):
        raise FormatError("the checksum of a block is wrong.")
    if kind[0] not in (_PLAIN, _SNAPPY):
        raise FormatError(f"a block has the unknown compression {kind[0]}.")
    return stored if kind[0] == _PLAIN else _decompressed(stored)


def _decompressed(stored: bytes) -> bytes:
    import cramjam

    if Cursor(stored).varint() > _MOST_EXPANSION * len(stored):
        raise FormatError("a block declares more bytes than it can hold.")
    try:
        return bytes(cramjam.snappy.decompress_raw(stored))
    except cramjam.DecompressionError as error:
        raise FormatError(f"a block cannot be decompressed ({error}).") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A key starts with a part of the one before. After them come points for a binary search."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    cursor, key = Cursor(block), b""
    while cursor.position < end:
        shared, fresh, size = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(fresh)
        yield key, cursor.take(size)
