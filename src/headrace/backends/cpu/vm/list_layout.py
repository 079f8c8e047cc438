"""The memory layout of a tensor list: a table of 64-bit words, and a heap of elements' bytes.

The table has a header, and then a row for each element. A write copies the element to the end of
the heap, or over its predecessor if that has room, so it costs the same however long the list is.
"""

from __future__ import annotations

import numpy as np

from headrace.backends.cpu.vm.memory import BYTE, array_at
from headrace.ir.dtypes import INT64, Array
from headrace.ir.types import TensorType
from headrace.ops.lists.items import Items

MAX_RANK = 6

# The header. A declared rank or size is -1 where none was given.
LENGTH, HEAP_BYTES, DECLARED_RANK, DECLARED_SIZES = range(4)
HEADER_WORDS = 16

# A row. An unwritten element has no room.
OFFSET, ROOM, SIZES = range(3)
ROW_WORDS = SIZES + MAX_RANK


def to_items(type: TensorType, table_address: int, heap_address: int) -> Items:
    assert type.items
    length = array_at(table_address, [HEADER_WORDS], INT64).item(LENGTH)
    table = array_at(table_address, [HEADER_WORDS + length * ROW_WORDS], INT64)
    rank = len(type.items.element or ())
    stated = table[DECLARED_SIZES : DECLARED_SIZES + max(table[DECLARED_RANK], 0)].tolist()
    declared = None if table[DECLARED_RANK] < 0 else tuple(n if n >= 0 else None for n in stated)
    blank = Items(
        type.dtype, length, declared, growing=type.items.growing, uniform=type.items.uniform
    )
    rows = table[HEADER_WORDS:].reshape(-1, ROW_WORDS).tolist()
    heap = array_at(heap_address, [table.item(HEAP_BYTES)], BYTE).copy()
    return blank.written(
        (index, np.ndarray(row[SIZES : SIZES + rank], type.dtype, heap, row[OFFSET]))
        for index, row in enumerate(rows)
        if row[ROOM]
    )


def from_items(items: Items) -> tuple[Array, Array]:
    """The table and the heap."""
    table = np.zeros(HEADER_WORDS + items.length * ROW_WORDS, INT64)
    declared = [-1 if size is None else size for size in items.declared or ()]
    table[LENGTH] = items.length
    table[DECLARED_RANK] = -1 if items.declared is None else len(declared)
    table[DECLARED_SIZES : DECLARED_SIZES + len(declared)] = declared
    heap, rows = bytearray(), table[HEADER_WORDS:].reshape(-1, ROW_WORDS)
    for row, element in zip(rows, items.elements(), strict=True):
        if element is not None:
            room = max(element.nbytes, items.dtype.itemsize)
            row[: SIZES + element.ndim] = len(heap), room, *element.shape
            heap += element.tobytes().ljust(room, b"\0")
    table[HEAP_BYTES] = len(heap)
    return table, np.frombuffer(heap, np.uint8)
