"""Guards codes such as 007 against a table that has stored them as integers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from headrace.analysis.constants import constant_value
from headrace.data.source import Source
from headrace.errors import DataError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node
from headrace.ir.dtypes import STRING
from headrace.ir.traversal import reachable
from headrace.ops.columns import Column
from headrace.ops.indexing.lookup import Lookup

_PADDED = re.compile(rb"0\d+")


def require_codes_as_text(graph: Builder, source: Source) -> None:
    """Integers feed a column of text as their digits, which would miss every padded token."""
    for node in graph.nodes:
        if not isinstance(op := node.op, Column) or op.type.dtype != STRING:
            continue
        if source.stores_integers(op.column) and (code := next(_padded_keys(node), None)):
            raise DataError(
                f"The column '{op.column}' holds integers, but its vocabulary has codes such as "
                f"'{code.decode()}', whose zeros an integer has lost. Read it as text, as with "
                "dtype=str in pandas. If the digits are whole, say so, as in "
                f"hr.data.table(..., types={{'{op.column}': 'string'}})."
            )


def _padded_keys(column: Node) -> Iterator[bytes]:
    def readers(node: Node) -> Iterator[Node]:
        return (reader for y in node.outputs if y.dtype == STRING for reader in y.readers)

    for node in reachable([column], readers):
        if isinstance(node.op, Lookup) and node.inputs[0].dtype == STRING:
            keys = constant_value(node.inputs[0])
            yield from filter(_PADDED.fullmatch, () if keys is None else keys.flat)
