"""Tensor lists, as ONNX's sequences. Those have no unwritten elements, so a list needs more."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from headrace.formats.onnx.write.building import (
    as_scalar,
    as_sizes,
    cast,
    joined,
    maximum,
    minimum,
    part,
    shape_of,
    size_of,
    vector,
    zeros,
)
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import INT32, INT64
from headrace.ir.op import Op
from headrace.ir.types import ListInfo
from headrace.ops.lists.access import ListRead, NewList


class Listed(NamedTuple):
    """A list. `items` ends with the last element that was written, and has zeros in the gaps."""

    items: Wire
    length: Wire
    blank: Wire  # the shape of an unwritten element, as far as it is known; 0 where it is not
    rows: Wire | None = None  # the items stacked, where that is at hand
    is_full: bool = False  # whether `rows` reaches the length

    @property
    def wires(self) -> list[Wire]:
        """Those that carry it into a body and out."""
        return [self.items, self.length, self.blank]

    @property
    def is_new(self) -> bool:
        return self.items.made_by("SequenceEmpty") is not None

    @staticmethod
    def of(items: Wire) -> Listed:
        return Listed(items, _count(items), items.net.constant([], INT64))

    def with_rows(self, rows: Wire) -> Listed:
        items = rows.net.add("SplitToSequence", rows, is_list=True, keepdims=0)
        return Listed(items, self.length, self.blank, rows)

    def filled(self, shape: Sequence[int | None] | None) -> Wire:
        """A sequence of all elements."""
        if self.length is _count(self.items):
            return self.items
        return _extended(self.items, self.length, _blank_shape(self, shape))


def _count(items: Wire) -> Wire:
    return items.net.add("SequenceLength", items, dtype=INT64)


def _inserted(items: Wire, element: Wire, index: Wire | None = None) -> Wire:
    return items.net.add("SequenceInsert", items, element, index, is_list=True)


def _erased(items: Wire, index: Wire | None = None) -> Wire:
    return items.net.add("SequenceErase", items, index, is_list=True)


def _extended(items: Wire, length: Wire, shape: Wire) -> Wire:
    blank, missing = zeros(shape, items.dtype), maximum(length - _count(items), 0)
    return items.net.repeat(missing, [items], lambda _, some: [_inserted(some, blank)])[0]


def _blank_shape(x: Listed, shape: Sequence[int | None] | None, *hints: Wire) -> Wire:
    """What the list, the type of an element and the hints know of its shape, taken together."""
    net = x.blank.net
    if shape is None:
        return x.blank
    total = net.constant([size or 0 for size in shape], INT64)
    if None in shape:
        for sizes in (x.blank, *map(as_sizes, hints)):
            total = maximum(total, part(joined(net, [sizes, [0] * len(shape)]), 0, len(shape)))
    return total


def _info(x: Tensor) -> ListInfo:
    assert x.type.items
    return x.type.items


def _index(x: Wire) -> Wire:
    return cast(as_scalar(x), INT64)


def _either(test: Wire, then: Callable[[], Wire], otherwise: Callable[[], Wire]) -> Wire:
    return test.net.branch(test, lambda: [then()], lambda: [otherwise()])[0]


def _read(x: Listed, index: Wire, blank: Callable[[], Wire]) -> Wire:
    net = index.net
    if x.rows and x.is_full:
        return net.add("Gather", x.rows, index)
    return _either(
        index < _count(x.items),
        lambda: net.add("SequenceAt", x.items, index),
        lambda: zeros(blank(), x.items.dtype),
    )


def _written(x: Listed, info: ListInfo, index: Wire, element: Wire) -> Listed:
    def replaced() -> Wire:
        items = _extended(x.items, index + 1, shape_of(element))
        return _erased(_inserted(items, element, index), index + 1)

    items = _either(index.equals(_count(x.items)), lambda: _inserted(x.items, element), replaced)
    length = maximum(x.length, index + 1) if info.growing else x.length
    return Listed(items, length, shape_of(element) if info.uniform else x.blank)


def _each_written(
    x: Listed, info: ListInfo, count: Wire, entry: Callable[[Wire], tuple[Wire, Wire]]
) -> Listed:
    """`entry` gives an index and an element for each number below `count`."""

    def step(number: Wire, items: Wire, length: Wire, blank: Wire) -> list[Wire]:
        return _written(Listed(items, length, blank), info, *entry(number)).wires

    items, length, blank = count.net.repeat(count, x.wires, step)
    return Listed(items, length, blank)


def stacked(x: Listed, rows: Wire, shape: Sequence[int | None] | None, *hints: Wire) -> Wire:
    """The rows that a loop gathered. If there are none, it cannot tell their shape."""

    def empty() -> Wire:
        return zeros(joined(rows.net, [[0], _blank_shape(x, shape, *hints)]), rows.dtype)

    return _either(size_of(rows) > 0, lambda: rows, empty)


@exports("tensor_list")
def new_list(net: Network, node: Node, op: NewList, length: Wire, *shape: Wire) -> Listed:
    code = np_dtype_to_tensor_dtype(op.dtype)
    (items,) = net.add_many(
        "SequenceEmpty", [], [Wire(net, op.dtype, is_list=True)], {"dtype": code}
    )
    blank = maximum(as_sizes(shape[0]), 0) if shape else net.constant([], INT64)
    return Listed(items, _index(length), blank)


@exports("list_size")
def size(net: Network, node: Node, op: Op, x: Listed) -> Wire:
    return cast(x.length, INT32)


@exports("list_resize")
def resize(net: Network, node: Node, op: Op, x: Listed, length: Wire) -> Listed:
    surplus = maximum(_count(x.items) - _index(length), 0)
    (items,) = net.repeat(surplus, [x.items], lambda _, some: [_erased(some)])
    return Listed(items, _index(length), x.blank)


@exports("list_read")
def read(net: Network, node: Node, op: ListRead, x: Listed, index: Wire) -> Wire:
    hints = [net.constant([size or 0 for size in op.shape], INT64)] if op.shape else []
    return _read(x, _index(index), lambda: _blank_shape(x, node.outputs[0].shape, *hints))


@exports("list_write")
def write(net: Network, node: Node, op: Op, x: Listed, index: Wire, element: Wire) -> Listed:
    return _written(x, _info(node.inputs[0]), _index(index), element)


@exports("list_gather")
def gather(net: Network, node: Node, op: Op, x: Listed, indices: Wire, *hints: Wire) -> Wire:
    indices, whole = cast(indices, INT64), node.outputs[0].shape
    shape = whole and whole[1:]
    if x.rows and x.is_full:
        return net.add("Gather", x.rows, indices)
    if x.rows:
        rows, count = stacked(x, x.rows, shape, *hints), size_of(x.rows)
        blank = zeros(joined(net, [[1], part(shape_of(rows), 1)]), rows.dtype)
        return net.add("Gather", joined(net, [rows, blank]), minimum(indices, count))

    def step(number: Wire) -> list[Wire]:
        index = net.add("Gather", indices, number)
        return [_read(x, index, lambda: _blank_shape(x, shape, *hints))]

    return stacked(x, net.repeat(size_of(indices), [], step)[0], shape, *hints)


@exports("list_scatter")
def scatter(net: Network, node: Node, op: Op, x: Listed, indices: Wire, rows: Wire) -> Listed:
    info = _info(node.inputs[0])
    if x.is_new and _counts_up(indices):
        length = maximum(x.length, size_of(rows)) if info.growing else x.length
        blank = part(shape_of(rows), 1) if info.uniform else x.blank
        is_full = info.length is not None and (info.length,) == node.inputs[1].type.dims
        return Listed(x.items, length, blank).with_rows(rows)._replace(is_full=is_full)

    def entry(number: Wire) -> tuple[Wire, Wire]:
        return cast(net.add("Gather", indices, number), INT64), net.add("Gather", rows, number)

    return _each_written(x, info, size_of(indices), entry)


def _counts_up(indices: Wire) -> bool:
    if indices.array is not None:
        return np.array_equal(indices.array, np.arange(indices.array.size))
    return indices.made_by("Range") is not None


@exports("list_concat")
def concat(net: Network, node: Node, op: Op, x: Listed) -> list[Wire]:
    whole = node.outputs[0].shape
    shape = whole and (None, *whole[1:])
    items = x.filled(shape)
    (lengths,) = net.repeat(x.length, [], lambda i: [size_of(net.add("SequenceAt", items, i))])
    result = _either(
        x.length > 0,
        lambda: net.add("ConcatFromSequence", items, axis=0),
        lambda: zeros(
            joined(net, [vector(net, [0]), part(_blank_shape(x, shape), 1)]), items.dtype
        ),
    )
    return [result, as_sizes(lengths)]


@exports("list_split")
def split(net: Network, node: Node, op: Op, x: Listed, lengths: Wire, whole: Wire) -> Listed:
    lengths = cast(lengths, INT64)
    ends = net.add("CumSum", lengths, 0)

    def entry(number: Wire) -> tuple[Wire, Wire]:
        end = net.add("Gather", ends, number)
        return number, part(whole, end - net.add("Gather", lengths, number), end)

    return _each_written(x, _info(node.inputs[0]), size_of(lengths), entry)
