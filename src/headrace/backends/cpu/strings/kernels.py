"""The ops that work on packed strings. A kernel takes an op and the values of its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from headrace.analysis.constants import outputs_of
from headrace.backends.cpu.strings import columns, routines
from headrace.backends.cpu.strings.columns import Strings, lean, packed
from headrace.backends.cpu.vm.memory import Unwritten
from headrace.ir.dtypes import BOOL, INT32, INT64, STRING, Array
from headrace.ir.op import Op
from headrace.ir.packed import Packed, unpacked
from headrace.ops.elementwise.family import Function, Where
from headrace.ops.elementwise.functions import EQUAL
from headrace.ops.indexing.lookup import Lookup, found_in, places_of, rows_at
from headrace.ops.indexing.mask import Mask
from headrace.ops.indexing.row_splits import require_splits
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.indexing.slice import Slice
from headrace.ops.indexing.sort import Unique
from headrace.ops.lists.access import ListGather, ListRead, ListWrite
from headrace.ops.lists.items import Items
from headrace.ops.shape.family import Move
from headrace.ops.text import editing, hashing, tokens

Kernel: TypeAlias = Callable[..., Any]

_FEW = 48  # the plain kernel is done with so many objects before they would be packed
_TOKEN_BYTES = 4
_SPACES = b" \t\n\v\f\r"
_KERNELS: dict[type[Op], tuple[Kernel, Callable[[Any], bool]]] = {}


def kernel_for(op: Op, takes_lists: bool) -> Kernel | None:
    """The kernel of a lookup, or of an op that takes strings."""
    if isinstance(op, Lookup):
        return _lookup
    if type(op) in _LIST_KERNELS:
        return functools.partial(_LIST_KERNELS[type(op)], op)
    if takes_lists:
        return None
    for kind in type(op).__mro__:
        if kind in _KERNELS and _KERNELS[kind][1](op):
            return functools.partial(_unless_few, _KERNELS[kind][0], op)
    return None


def _is_few(x: Strings) -> bool:
    return not isinstance(x, Packed) and x.size <= _FEW


def _unless_few(kernel: Kernel, op: Op, *inputs: Any) -> Any:
    few = all(map(_is_few, inputs))
    if few and isinstance(op, tokens.Tokeniser):  # one long text has many tokens
        few = sum(map(len, inputs[0].flat)) <= _FEW * _TOKEN_BYTES
    return op.evaluate(*inputs) if few else kernel(op, *inputs)


def _runs(
    *ops: type[Op], only: Callable[[Any], bool] = lambda op: True
) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        _KERNELS.update(dict.fromkeys(ops, (kernel, only)))
        return kernel

    return register


def _text(setting: Strings) -> bytes:
    return bytes(unpacked(setting).item())


@functools.lru_cache(64)
def _members(some: bytes) -> Array:
    """For each byte, whether it is among these."""
    return np.isin(np.arange(256), list(some))


@_runs(Move, Where, Mask, ScatterNd)
def _move(op: Op, *inputs: Any) -> tuple[Packed, ...]:
    """The op's own kernel moves the numbers of the strings, whose bytes stay where they are."""
    pool, codes = columns.pooled([packed(x) for x in inputs if x.dtype == STRING])
    standing_in = iter(codes)
    moved = outputs_of(op, [next(standing_in) if x.dtype == STRING else x for x in inputs])
    return tuple(pool.at(np.asarray(x)) for x in moved)


@_runs(Slice)
def _slice(op: Slice, x: Strings, starts: Array, stops: Array) -> Any:
    """Neighbouring strings of a vector need only their own offsets."""
    column = packed(x)
    if column.ndim != 1 or op.steps != (1,) or column.codes is not None:
        return _move(op, column, starts, stops)
    start, stop, _ = slice(starts.item(), stops.item()).indices(column.size)
    count = max(stop - start, 0)
    return Packed(column.offsets[start : start + count + 1], column.data, (count,))


def _list_write(op: ListWrite, items: Items, index: Array, element: Any) -> Items:
    """Many strings stay packed in a list. A few are joined to the others sooner as objects."""
    return op.evaluate(items, index, element if element.size > _FEW else unpacked(element))


def _list_read(op: ListRead, items: Items, index: Array) -> Strings:
    element = items.as_written(int(index))
    return op.evaluate(items, index) if element is None else element


def _list_gather(op: ListGather, items: Items, indices: Array, *shape: Array) -> Strings:
    elements = [items.as_written(index) for index in indices.tolist()]
    parts = [x for x in elements if isinstance(x, Packed)]
    if len(parts) < len(elements) or len({x.shape for x in parts}) != 1:
        return op.evaluate(items, indices, *shape)
    return columns.stacked(parts)


_LIST_KERNELS: dict[type[Op], Kernel] = {
    ListWrite: _list_write,
    ListRead: _list_read,
    ListGather: _list_gather,
}


@_runs(Function, only=lambda op: op is EQUAL)
def _equal(op: Function, *inputs: Strings) -> Array:
    few, many = sorted(map(packed, inputs), key=lambda x: (x.size, x.ndim))
    if few.ndim == 0:
        return np.asarray(columns.for_each(many, functools.partial(_compared, few)))
    return _compared(few, many)


def _compared(few: Packed, many: Packed) -> Array:
    shape = np.broadcast_shapes(few.shape, many.shape)

    def broadcast(x: Packed) -> Packed:
        return x if x.shape == shape else x.at(np.broadcast_to(columns.codes_of(x), shape))

    routines.compare(
        few if few.size == 1 else broadcast(few), broadcast(many), same := np.empty(shape, BOOL)
    )
    return same


@_runs(hashing.Fingerprint)
def _fingerprint(op: Op, x: Strings) -> Array:
    return columns.fingerprints(packed(x))


_places_of = columns.KeptWithItsArgument(places_of)


def _lookup(keys: Strings, values: Strings, x: Strings, default: Strings) -> Array | Unwritten:
    if isinstance(x, Packed) and x.codes is not None and x.entries < x.size and not default.ndim:
        return columns.decoded(_found(keys, values, columns.entries_of(x), default), x.codes)
    return _found(keys, values, x, default)


def _found(keys: Strings, values: Strings, x: Strings, default: Strings) -> Array:
    """Strings that are objects already are found sooner in a dict than they are packed."""
    if isinstance(x, Packed) or isinstance(keys, Packed) or not (x.dtype == STRING or _is_few(x)):
        places = columns.for_each(packed(x), columns.index_of(keys).positions)
    else:
        places = found_in(_places_of(keys), x)
    return rows_at(unpacked(values), np.asarray(places), unpacked(default))


@_runs(Unique)
def _unique(op: Unique, x: Strings) -> tuple[Any, ...]:
    index = columns.Index(packed(x))
    counts = np.bincount(index.groups).astype(op.dtype, copy=False)
    return index.distinct, index.groups.astype(op.dtype, copy=False), counts


@_runs(editing.Length, only=lambda op: op.unit == "byte")
def _length(op: Op, x: Strings) -> Array:
    column = packed(x)
    if column.codes is None:
        return np.diff(column.offsets).astype(INT32).reshape(column.shape)
    return np.asarray(column.offsets[column.codes + 1] - column.offsets[column.codes], INT32)


@_runs(editing.ChangeCase, only=lambda op: not op.unicode)
def _change_case(op: editing.ChangeCase, x: Strings) -> Packed:
    column = lean(packed(x))
    old = column.data[column.offsets[0] : column.offsets[-1]]
    routines.flip_case(old, len(old), ord("a" if op.upper else "A"), new := np.empty_like(old))
    return Packed(column.offsets - column.offsets[0], new, column.shape, column.codes)


@_runs(editing.Strip)
def _strip(op: Op, x: Strings) -> Packed:
    column = lean(packed(x))
    bounds = np.empty(2 * column.entries, INT64)
    routines.strip(columns.entries_of(column), _members(_SPACES), bounds)
    return columns.between(bounds, column.data).at(np.asarray(2 * columns.codes_of(column)))


@_runs(tokens.SplitAt, only=lambda op: op.limit is None)
def _split_at(op: Op, x: Strings, separator: Strings) -> tuple[Packed, Array]:
    text = _text(separator)
    return _split(x, text[:1] or _SPACES, text[1:], least_token=int(not text), least_text=0)


@_runs(tokens.SplitAtAny)
def _split_at_any(op: tokens.SplitAtAny, x: Strings, separator: Strings) -> tuple[Packed, Array]:
    if text := _text(separator):
        return _split(x, text, b"", least_token=int(op.skip_empty), least_text=1)
    column = columns.without_codes(packed(x))
    offsets = np.arange(column.offsets[0], column.offsets[-1] + 1, dtype=INT64)
    return Packed(offsets, column.data, (len(offsets) - 1,)), column.offsets - offsets[0]


def _split(
    x: Strings, firsts: bytes, rest: bytes, *, least_token: int, least_text: int
) -> tuple[Packed, Array]:
    column = columns.without_codes(packed(x))
    rules = _members(firsts), columns.single(rest), least_token, least_text
    routines.split(column, *rules, splits := np.empty(column.size + 1, INT64), None)
    routines.split(column, *rules, splits, bounds := np.empty(2 * splits[-1], INT64))
    return columns.between(bounds, column.data), splits


@_runs(tokens.Join)
def _join(op: Op, separator: Strings, *parts: Strings) -> Packed:
    pool, codes = columns.pooled([packed(x) for x in parts])
    table = np.stack(np.broadcast_arrays(*codes), -1)
    splits = np.arange(0, table.size + 1, len(parts))
    rows = columns.joined(pool.at(table), splits[:-1], splits[1:], _text(separator))
    return Packed(rows.offsets, rows.data, table.shape[:-1])


@_runs(tokens.JoinRows)
def _join_rows(op: Op, x: Strings, splits: Array, separator: Strings) -> Packed:
    require_splits(splits, x.size)
    return columns.joined(packed(x), splits[:-1], splits[1:], _text(separator))


@_runs(tokens.NGrams, only=lambda op: not (op.padding or op.keep_short))
def _ngrams(
    op: tokens.NGrams, x: Strings, splits: Array, separator: Strings, *pads: Strings
) -> tuple[Packed, Array]:
    require_splits(splits, x.size)
    rows, widths = np.ascontiguousarray(splits, INT64), np.array(op.widths, INT64)
    starts, stops = np.empty((2, x.size * len(widths)), INT64)
    gram_splits = np.empty(len(rows), INT64)
    sizes = len(rows) - 1, len(widths), op.order == "start"
    count = routines.windows(rows, widths, *sizes, starts, stops, gram_splits)
    return columns.joined(packed(x), starts[:count], stops[:count], _text(separator)), gram_splits
