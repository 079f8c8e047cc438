"""The standard's schemas: the attributes, inputs and outputs of each version of each op.

They come from a table, so that reading a model need not import the `onnx` package. Only an opset
that is newer than the table is looked up in the installed package.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from headrace.errors import extra

TABLE = Path(__file__).with_suffix(".json")


class Formal(NamedTuple):
    """An input or an output of a schema."""

    type_str: str  # the name of its type, which others may share
    types: Sequence[str]  # those that it may have
    is_homogeneous: bool


class Schema(NamedTuple):
    domain: str
    name: str
    since_version: int
    attributes: Mapping[str, int]  # with the numbers of their types
    inputs: Sequence[Formal]
    outputs: Sequence[Formal]
    max_input: int
    max_output: int
    is_defined: bool  # whether the standard gives a function that computes it


class Schemas:
    """All versions of the standard's ops, up to the `last` opset of each domain."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self.last: Mapping[str, int] = table["last"]
        self.ops: Mapping[str, Mapping[str, list[Any]]] = table["ops"]  # by domain and name
        self._types = table["types"]
        self._found: dict[tuple[str, str, int], Schema | None] = {}

    def at(self, domain: str, name: str, opset: int) -> Schema | None:
        """The version that an opset has of an op, if any."""
        if (key := (domain, name, opset)) not in self._found:
            rows = [row for row in self.ops[domain][name] if row[0] <= opset]
            self._found[key] = self._schema(domain, name, *rows[-1]) if rows else None
        return self._found[key]

    def newest(self) -> list[Schema]:
        """The last version of each op."""
        return [
            self._schema(domain, name, *rows[-1])
            for domain, ops in self.ops.items()
            for name, rows in ops.items()
        ]

    def _schema(self, domain: str, name: str, *row: Any) -> Schema:
        since, attributes, inputs, outputs, *rest = row
        formals = (
            [Formal(type, self._types[allowed], alike) for type, allowed, alike in side]
            for side in (inputs, outputs)
        )
        return Schema(domain, name, since, attributes, next(formals), next(formals), *rest)


@functools.cache
def tabled() -> Schemas:
    return Schemas(json.loads(TABLE.read_bytes()))


@functools.cache
def installed() -> Schemas:
    return Schemas(table_of_installed())


def table_of_installed() -> dict[str, Any]:
    """What the installed `onnx` package knows, in the form of the table."""
    with extra("onnx", "An opset that is newer than headrace"):
        from onnx import defs

    types: dict[tuple[str, ...], int] = {}

    def side(formals: Sequence[Any]) -> list[Any]:
        return [
            [x.type_str, types.setdefault(tuple(sorted(x.types)), len(types)), x.is_homogeneous]
            for x in formals
        ]

    ops: dict[str, dict[str, list[Any]]] = {}
    history: Sequence[Any] = (
        defs.get_all_schemas_with_history()
    )  # its stubs leave out the functions
    for x in sorted(history, key=lambda x: (x.domain, x.name, x.since_version)):
        attributes = {name: a.type.value for name, a in sorted(x.attributes.items())}
        operands = side(x.inputs), side(x.outputs), x.max_input, x.max_output
        is_defined = x.has_function or x.has_context_dependent_function
        versions = ops.setdefault(x.domain, {}).setdefault(x.name, [])
        versions.append([x.since_version, attributes, *operands, is_defined])
    last = {domain: defs.C.schema_version_map()[domain][1] for domain in ops}
    return {"last": last, "types": [*map(list, types)], "ops": ops}
