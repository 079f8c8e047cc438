"""Sequences, which are tensor lists whose elements may differ in shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.formats.onnx.messages import GraphProto
from headrace.formats.onnx.read.ops.control import dtypes_of, unknown_like
from headrace.formats.onnx.read.ops.operands import integers, scalar, shape
from headrace.formats.onnx.read.registry import Site, converts
from headrace.formats.onnx.read.tensors import dtype_of
from headrace.formats.onnx.read.values import plain
from headrace.functional import lists
from headrace.functional.array import maths, reductions
from headrace.functional.array.indexing import along
from headrace.functional.array.manipulation import concat, expand_dims, moveaxis
from headrace.functional.control import cond, while_loop
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, DType
from headrace.ops.lists.access import NewList
from headrace.ops.operands import apply, rank_of


def _new(dtype: DType, count: Tensor) -> Tensor:
    return apply(NewList(dtype, uniform=False), count)


def _filled(count: Tensor, items_at: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
    """Sequences of one length, from a function that gives an element of each."""

    def step(at: Tensor, *sequences: Tensor) -> list[Tensor]:
        pairs = zip(sequences, items_at(at), strict=True)
        return [at + 1, *(lists.write(sequence, at, item) for sequence, item in pairs)]

    zero = integers(count, 0)
    dtypes = dtypes_of(count.graph, lambda: items_at(unknown_like(zero)))
    empty = [_new(dtype, count) for dtype in dtypes]
    return list(while_loop(lambda at, *_: at < count, step, (zero, *empty))[1:])


def _place(position: Tensor, count: Tensor, last: Tensor) -> Tensor:
    at = scalar(position).astype(INT64)
    inside = (at >= -count) & (at <= last)
    at = checked(at, inside, "the position lies outside the sequence:", at, count)
    return maths.where(at < 0, at + count, at)


@converts("SequenceEmpty")
def empty(*, site: Site, dtype: int = 1) -> Tensor:
    return _new(dtype_of(dtype), site.graph.constant(0))


@converts("SequenceConstruct")
def construct(*items: Tensor) -> Tensor:
    sequence = _new(items[0].dtype, integers(items[0], len(items)))
    for at, item in enumerate(items):
        sequence = lists.write(sequence, at, item)
    return sequence


@converts("SequenceLength")
def length(sequence: Tensor) -> Tensor:
    return lists.size(sequence).astype(INT64)


@converts("SequenceAt")
def element_at(sequence: Tensor, position: Tensor) -> Tensor:
    count = length(sequence)
    return lists.read(sequence, _place(position, count, count - 1))


@converts("SequenceInsert")
def insert(sequence: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    if position is None:
        return lists.append(sequence, item)
    count = length(sequence)
    place = _place(position, count, count)

    def item_at(at: Tensor) -> list[Tensor]:
        old = maths.where(at > place, at - 1, at)
        return [cond(maths.equal(at, place), lambda: item, lambda: lists.read(sequence, old))]

    return _filled(count + 1, item_at)[0]


@converts("SequenceErase")
def erase(sequence: Tensor, position: Tensor | None = None) -> Tensor:
    count = length(sequence)
    # An empty sequence fails only the runs that reach this node.
    fewer = checked(maths.maximum(count - 1, 0), count > 0, "the sequence is empty.")
    if position is None:
        return lists.resize(sequence, fewer)
    place = _place(position, count, count - 1)
    return _filled(fewer, lambda at: [lists.read(sequence, maths.where(at < place, at, at + 1))])[0]


@converts("SequenceMap")
def mapped(*operands: Tensor, site: Site, body: GraphProto) -> list[Tensor]:
    def items_at(at: Tensor) -> list[Tensor]:
        arguments = [lists.read(x, at) if x.type.items else x for x in operands]
        return [plain(result) for result in site.scope.build(body, arguments)]

    count, *others = (length(x) for x in operands if x.type.items)
    for other in others:
        problem = "the sequences must be equally long:"
        count = checked(count, maths.equal(count, other), problem, count, other)
    return _filled(count, items_at)


@converts("SplitToSequence")
def split(x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    size = shape(x)[axis]
    if lengths is None and not keepdims:
        return _filled(size, lambda at: [x[along(axis, at)]])[0]
    if lengths is None or rank_of(lengths, "SplitToSequence") == 0:
        part = integers(x, 1) if lengths is None else lengths.astype(INT64)
        part = checked(part, part > 0, "the parts must have a positive length:", part)
        count = (size + part - 1) // part
        return _filled(count, lambda at: [x[along(axis, slice(at * part, (at + 1) * part))]])[0]
    sizes = lengths.astype(INT64)
    fits = maths.equal(reductions.sum(sizes), size) & reductions.all(sizes >= 0)
    sizes = checked(sizes, fits, "the lengths must add up to the size:", sizes, size)

    def part_at(at: Tensor) -> list[Tensor]:
        start = reductions.sum(sizes[:at])
        return [x[along(axis, slice(start, start + sizes[at]))]]

    return _filled(shape(sizes)[0], part_at)[0]


@converts("ConcatFromSequence")
def joined(sequence: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    if axis == 0:
        return lists.stack(sequence) if new_axis else lists.concat(sequence)
    if new_axis and sequence.type.items and sequence.type.items.element is not None:
        return moveaxis(lists.stack(sequence), 0, axis)

    def part(at: Tensor | int) -> Tensor:
        item = lists.read(sequence, at)
        return expand_dims(item, axis) if new_axis else item

    count = length(sequence)
    return while_loop(  # type: ignore[no-any-return]
        lambda at, _: at < count,
        lambda at, whole: (at + 1, concat([whole, part(at)], axis=axis)),
        (integers(count, 1), part(0)),
    )[1]
