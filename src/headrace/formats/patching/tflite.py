"""TFLite's FlatBuffers, in which each weight, scale and zero point keeps its bytes' place.

The converter stores equal weights once. One of those that has changed gets a buffer of its own.
"""

from __future__ import annotations

import struct
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from headrace.errors import FormatError
from headrace.formats.common.flatbuffer import Buffer, FlatTable
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Kept, Written, kept_as
from headrace.formats.tflite.container import read_model
from headrace.formats.tflite.tensors import TensorDef, sparse_places
from headrace.ir.dtypes import Array

_AS_ONNX = "Keep it frozen, or export the graph as ONNX."
_AFFINE = {"scale": (2, "float32"), "zero_point": (3, "int64")}  # each one's slot and dtype
_BUFFERS, _ROOT_SLOTS = 4, 10  # in the root, whose fields are all offsets, after its version
_ALIGNMENT = 64


def write_model(copy: Copy, changes: Changes) -> Written:
    source, written = copy.main.read_bytes(), {}
    tensors = {x.number: x for subgraph in read_model(source).subgraphs for x in subgraph.tensors}
    users = Counter(x.start for x in tensors.values() if x.data is not None)
    data, root = bytearray(source), Buffer(source, "TFLite").root()
    tables = [subgraph.tables(0) for subgraph in root.tables(2)]
    unshared: dict[FlatTable, bytes] = {}
    for key, value in changes.items():
        (subgraph, index), part = key
        tensor, table = tensors[subgraph, index], tables[subgraph][index]
        if part in _AFFINE and (parameters := table.table(4)):
            slot, dtype = _AFFINE[part]
            written[key], (start, count) = kept_as(value, np.dtype(dtype)), parameters.span(slot)
            stored = np.broadcast_to(written[key].value, count)
        else:
            (written[key], stored), start = _encoded(tensor, value), tensor.start
            if users[start] > 1:
                users[start] -= 1
                unshared[table] = stored.tobytes()
                continue
        data[start : start + stored.nbytes] = stored.tobytes()
    with copy.main.open("wb") as file:
        file.writelines([_with_buffers(data, root, unshared), data] if unshared else [data])
    if unshared and zipfile.is_zipfile(copy.main):
        with zipfile.ZipFile(copy.main, "a") as archive:
            archive.comment = archive.comment  # which has the files' new positions written
    return written


def _encoded(tensor: TensorDef, value: Array) -> tuple[Kept, Array]:
    """What a reader will find, and the elements that the file holds of it."""
    stored = kept = kept_as(value, tensor.dtype).value
    if tensor.sparsity and tensor.data is not None:
        places = sparse_places(tensor.sparsity, tensor.sizes, 8 * len(tensor.data))
        stored, kept = kept[places], np.zeros_like(kept)
        kept[places] = stored
        if np.count_nonzero(stored) != np.count_nonzero(value):
            raise FormatError(
                f"'{tensor.name}' is sparse in the source, which has no room for the weights that "
                f"were zero. {_AS_ONNX}"
            )
    if bits := tensor.bits:
        kept = kept << 8 - bits >> 8 - bits
        fields = np.pad(stored.view(np.uint8) & (1 << bits) - 1, (0, -len(stored) % (8 // bits)))
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        stored = np.bitwise_or.reduce(fields.reshape(-1, len(shifts)) << shifts, axis=1)
    return Kept(kept, tensor.type), stored


def _with_buffers(data: bytearray, root: FlatTable, added: Mapping[FlatTable, bytes]) -> bytearray:
    """What to put before the file, which it adjusts, to give each tensor a new buffer.

    Offsets only lead forwards, so a longer list of buffers needs a new root, ahead of the old one.
    """
    if root.slots > _ROOT_SLOTS:
        raise FormatError(
            f"a weight shares its bytes, and the source is too new to grow. {_AS_ONNX}"
        )
    old = root.items(_BUFFERS)
    layout = [4 + 4 * slot if root.has(slot) else 0 for slot in range(_ROOT_SLOTS)]
    head = bytearray(struct.pack("<I4s4H", 0, b"TFL3", 6, 8, 4, 0))  # and the layout of a buffer
    head += struct.pack(f"<{_ROOT_SLOTS + 2}H", 4 + 2 * _ROOT_SLOTS, 4 + 4 * _ROOT_SLOTS, *layout)
    _link(head, 0, start := len(head))
    head += struct.pack(f"<iI{4 * _ROOT_SLOTS - 4}x", start - 16, root.number(0, "I"))
    _link(head, start + layout[_BUFFERS], listed := len(head))
    head += struct.pack(f"<I{4 * (len(old) + len(added))}x", len(old) + len(added))
    for index, (tensor, content) in enumerate(added.items(), len(old)):
        head += bytes(-(len(head) + 12) % _ALIGNMENT)
        _link(head, listed + 4 + 4 * index, len(head))
        head += struct.pack("<iII", len(head) - 8, 4, len(content)) + content
        if (at := tensor.field(2)) is None:
            raise FormatError(f"the source keeps a weight in its empty buffer. {_AS_ONNX}")
        struct.pack_into("<I", data, at, index)
    head += bytes(-len(head) % _ALIGNMENT)
    for slot in range(1, _ROOT_SLOTS):
        if slot != _BUFFERS and (target := root.target(slot)) is not None:
            _link(head, start + layout[slot], len(head) + target)
    for index, target in enumerate(old):
        _link(head, listed + 4 + 4 * index, len(head) + target)
    _move(data, root.tables(_BUFFERS), 1, len(head))
    _move(data, [x for subgraph in root.tables(2) for x in subgraph.tables(3)], 9, len(head))
    return head


def _link(head: bytearray, at: int, target: int) -> None:
    struct.pack_into("<I", head, at, target - at)


def _move(data: bytearray, tables: Sequence[FlatTable], slot: int, distance: int) -> None:
    """What lies behind the FlatBuffer is found by its position in the file."""
    for table in tables:
        if (position := table.number(slot, "Q")) > 1:
            struct.pack_into("<Q", data, table.field(slot) or 0, position + distance)
