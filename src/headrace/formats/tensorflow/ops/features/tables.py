"""Lookup tables: their handles, initialisers and look-ups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.errors import FormatError, RunError, UnsupportedError
from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts, raw_bytes
from headrace.functional.array.manipulation import reshape
from headrace.functional.tables import Table
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import STRING, Array, DType
from headrace.ir.types import Shape
from headrace.ops.shape.views import behind_identities
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.tables import Change, Handle, ReadTable, WriteTable
from headrace.ops.state.variables import Variable
from headrace.ops.text.numbers import parsed

_KINDS = ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
_LINE_NUMBER, _WHOLE_LINE = -1, -2  # in place of a column's index


def _both(*ops: str) -> list[str]:
    """The second version of each op takes a resource, where the first takes a reference."""
    return [*ops, *(f"{op}V2" for op in ops)]


@converts(
    *_both(*_KINDS),
    *(f"Anonymous{kind}" for kind in _KINDS),
    ignoring=["initial_num_buckets", "max_load_factor"],
)
def table(
    *reserved_keys: Tensor,
    site: Site,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: Shape = (),
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
) -> Tensor:
    """Nodes with one shared name stand for one table, in whichever function they lie."""
    node, known = site.node, site.scope.library.tables
    require(not any(key.ndim for key in reserved_keys), "a table whose keys are vectors")
    require(value_shape is not None and None not in value_shape, "values of unknown shape")
    shared = shared_name or (node.name if use_node_name_sharing else "")
    key = (container, shared) if shared else node
    if key not in known:
        unset = None if "Mutable" in node.op else node.name
        rows = np.empty((0, *(size or 0 for size in value_shape or ())), value_dtype)
        keys = VariableStorage(np.empty(0, key_dtype), trainable=False, unset=unset)
        known[key] = Handle(keys, VariableStorage(rows, trainable=False))
        site.scope.library.reserved_keys[known[key]] = list(map(constant_value, reserved_keys))
    return site.graph.ir.source(known[key], None)


def _storages(handle: Tensor) -> Handle:
    op = behind_identities(handle).producer.op
    if not isinstance(op, Handle):
        raise UnsupportedError(f"'{handle.name}' does not lead to one table.")
    return op


def _contents(handle: Tensor) -> Table:
    storages = _storages(handle)
    with handle.graph.control_dependencies([handle]):
        return Table(*handle.graph.ir.apply(ReadTable(storages.keys, storages.values)))


def _write(handle: Tensor, change: Change, keys: Tensor, *values: Tensor) -> Node:
    storages, graph = _storages(handle), handle.graph
    rows = [reshape(x, [-1, *storages.values.latest.shape[1:]]) for x in values]
    with graph.control_dependencies([handle]):
        return graph.ir.add(
            WriteTable(storages.keys, storages.values, change), [reshape(keys, [-1]), *rows]
        )


@converts(*_both("LookupTableFind"))
def find(handle: Tensor, keys: Tensor, default: Tensor) -> Tensor:
    return _contents(handle).lookup(keys, default)


@converts(*_both("LookupTableSize"))
def size(handle: Tensor) -> Tensor:
    return _contents(handle).size()


@converts(*_both("LookupTableExport"), outputs=["keys", "values"])
def export(handle: Tensor) -> Sequence[Tensor]:
    return _contents(handle)


@converts(*_both("InitializeTable", "LookupTableImport"))
def fill(handle: Tensor, keys: Tensor, values: Tensor, *, site: Site) -> Node:
    """A dense table is saved with its unused buckets, which hold its reserved keys."""
    filled = _write(handle, "replace", keys, values)
    for key in site.scope.library.reserved_keys[_storages(handle)]:
        if key is None:
            raise UnsupportedError("the table's reserved keys must be constants.")
        with site.graph.control_dependencies([filled]):
            filled = _write(handle, "remove", site.graph.constant(key))
    return filled


@converts(*_both("LookupTableInsert"))
def insert(handle: Tensor, keys: Tensor, values: Tensor) -> Node:
    return _write(handle, "insert", keys, values)


@converts("LookupTableRemoveV2")
def remove(handle: Tensor, keys: Tensor) -> Node:
    return _write(handle, "remove", keys)


@converts(*_both("InitializeTableFromTextFile"))
def fill_from_file(
    handle: Tensor,
    filename: Tensor,
    *,
    site: Site,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> Node:
    """The file is read while the model is loaded, so that no run touches the disk."""
    storages, name = _storages(handle), _file_name(filename)
    lines = _lines(site.scope.library.read_asset(name), name, vocab_size)

    def column(index: int, storage: VariableStorage) -> Tensor:
        try:
            array = _column(lines, index, raw_bytes(delimiter), offset, storage.latest.dtype)
        except RunError as error:
            raise FormatError(f"in the asset '{name}', {error}") from None
        return site.graph.ir.source(Constant(frozen(array)), None)

    return fill(
        handle, column(key_index, storages.keys), column(value_index, storages.values), site=site
    )


def _file_name(filename: Tensor) -> str:
    source = behind_identities(filename)
    op = source.producer.op
    value = op.evaluate() if isinstance(op, Variable) else constant_value(source)
    if value is None or value.dtype != STRING:
        raise UnsupportedError(f"the file's name, '{filename.name}', is not that of an asset.")
    return str(value.item().decode(errors="surrogateescape"))


def _lines(text: bytes, name: str, count: int) -> list[bytes]:
    lines = text.replace(b"\r", b"").removesuffix(b"\n").split(b"\n") if text else []
    if len(lines) < count:
        raise FormatError(f"the asset '{name}' has {len(lines)} lines, but should have {count}.")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise FormatError(f"line {lines.index(b'') + 1} of the asset '{name}' is empty.")
    return lines


def _column(lines: list[bytes], index: int, delimiter: bytes, offset: int, dtype: DType) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=dtype)
    cells = lines
    if index != _WHOLE_LINE:
        rows = [line.split(delimiter) for line in lines]
        for number, row in enumerate(rows, 1):
            if len(row) <= index:
                raise RunError(f"line {number} has {len(row)} columns, but needs {index + 1}.")
        cells = [row[index] for row in rows]
    return np.array(cells if dtype == STRING else [parsed(cell, dtype) for cell in cells], dtype)
