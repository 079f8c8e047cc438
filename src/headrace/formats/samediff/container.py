"""A .fb file as plain data, and the containers of SameDiff that are not read."""

from __future__ import annotations

import enum
import io
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from headrace.errors import FormatError
from headrace.formats.common.flatbuffer import Buffer, FlatTable
from headrace.formats.common.limits import require_few_nodes
from headrace.formats.samediff.arrays import read_array, read_dtype
from headrace.ir.dtypes import Array, DType
from headrace.ir.types import Shape

Id: TypeAlias = tuple[int, int]  # of a node, and the place among its outputs

_AS_FB = "Save the graph as a .fb file, with SameDiff.asFlatFile."
_CUSTOM = 21  # the type of the ops that take their arguments by position


class Role(enum.Enum):
    VARIABLE = 0
    CONSTANT = 1
    RESULT = 2
    PLACEHOLDER = 3


@dataclass(frozen=True, eq=False)
class Variable:
    """Any tensor of the file. `awaits` names variables or ops."""

    id: Id
    name: str
    role: Role
    dtype: DType
    shape: Shape
    value: Array | None
    awaits: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Operation:
    """`attributes` holds its properties, and its arguments as `ints`, `floats`, `flags`..."""

    id: int
    name: str
    op: str
    inputs: tuple[Id, ...]
    attributes: Mapping[str, Any]
    awaits_ops: tuple[str, ...]
    awaits_variables: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    """`training` is JSON, or empty. `state` holds the updater's arrays for each variable."""

    variables: Sequence[Variable]
    operations: Sequence[Operation]
    losses: Sequence[str]
    training: str
    state: Mapping[str, Mapping[str, Array]]


def is_flat_graph(data: bytes) -> bool:
    """There is no magic number, but the root's table comes first, just after its layout."""
    start = int.from_bytes(data[:4], "little")
    if not 8 <= start <= 256 or start % 4 or data[4:8].isalnum():  # that is another's identifier
        return False
    with suppress(FormatError):
        root = Buffer(data, "SameDiff").root()
        return 3 <= root.slots <= 32 and root.has(1) and root.has(2)
    return False


def refuse_other_containers(data: bytes) -> None:
    if data.startswith(b"SDNB"):
        raise FormatError(f"it is SameDiff's newer .sdnb container, which is not read. {_AS_FB}")
    names: list[str] = []
    if data.startswith(b"PK\3\4"):
        with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
            names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    if any(name.endswith(".sdnb") for name in names):
        raise FormatError(f"it is SameDiff's newer .sdz container, which is not read. {_AS_FB}")
    if {"configuration.json", "coefficients.bin"} <= set(names):
        raise FormatError(
            "it is a Deeplearning4j MultiLayerNetwork or ComputationGraph, which is not read. "
            "Of Deeplearning4j's files, headrace reads SameDiff's .fb."
        )


def read_model(data: bytes) -> Model:
    root = Buffer(data, "SameDiff").root()
    variables, nodes = root.tables(1), root.tables(2)
    require_few_nodes(max(len(variables), len(nodes)))
    # The same slots meant other things then, so this comes before all else.
    if variables and all(table.slots <= 5 for table in variables):
        raise FormatError(
            "it has SameDiff's older schema of 2018, which names no ops and is not read. "
            "Build the graph with Deeplearning4j 1.0.0-beta4 or later, and save it again."
        )
    return Model(
        variables=[_named(_variable, "variable", table) for table in variables],
        operations=[_named(_operation, "op", table) for table in nodes],
        losses=root.texts(6),
        training=root.text(7),
        state={table.text(0): _state(table) for table in root.tables(8)},
    )


def _named(read: Any, what: str, table: FlatTable) -> Any:
    name = table.text(1)
    try:
        return read(table)
    except FormatError as error:
        raise FormatError(f"the {what} '{name}': {error}") from None


def _id(table: FlatTable | None) -> Id:
    return (0, 0) if table is None else (table.number(0, "i"), table.number(1, "i"))


def _variable(table: FlatTable) -> Variable:
    if (code := table.number(6, "b")) not in range(len(Role)):
        raise FormatError(f"its kind, {'SEQUENCE' if code == 4 else code}, is not supported.")
    role, dtype, value = Role(code), read_dtype(table.number(2, "b")), None
    if role in (Role.VARIABLE, Role.CONSTANT):  # a placeholder may have one left over
        if (stored := table.table(4)) is None:
            raise FormatError("it has no value.")
        value = read_array(stored, dtype)
    sizes = tuple(None if size < 0 else size for size in table.vector(3, "i8").tolist())
    shape = sizes if table.has(3) else None
    return Variable(_id(table.table(0)), table.text(1), role, dtype, shape, value, table.texts(7))


def _operation(table: FlatTable) -> Operation:
    def listed(slot: int, dtype: str) -> tuple[Any, ...]:
        return tuple(table.vector(slot, dtype).tolist())

    scalar = table.table(18)
    attributes = {item.text(0): _property(item) for item in table.tables(4)} | {
        "ints": listed(9, "i8"),
        "floats": listed(8, "f8"),
        "flags": tuple(map(bool, listed(10, "u1"))),
        "dimensions": listed(11, "i4"),
        "strings": table.texts(23),
        "scalar": None if scalar is None else read_array(scalar),
        "_positional": table.number(2, "b") == _CUSTOM,
    }
    return Operation(
        id=table.number(0, "i"),
        name=table.text(1),
        op=table.text(16),
        inputs=tuple(map(_id, table.tables(6))),
        attributes={name: value for name, value in attributes.items() if value is not None},
        awaits_ops=table.texts(19),
        awaits_variables=table.texts(20),
    )


def _property(table: FlatTable) -> Any:
    """Those that hold arrays only repeat an input, and are left out."""
    numbers = (
        table.vector(slot, dtype).tolist() for slot, dtype in enumerate(("i4", "i8", "f8"), 1)
    )
    flags = map(bool, table.vector(5, "u1"))
    items = (*(item for part in numbers for item in part), *flags, *table.texts(6))
    return items if len(table.vector(7, "i4")) else next(iter(items), None)


def _state(table: FlatTable) -> dict[str, Array]:
    return dict(zip(table.texts(1), map(read_array, table.tables(2)), strict=False))
