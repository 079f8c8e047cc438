"""Lets a column that was whole in the analysis take fractions, where it is only measured.

Such a column reaches the results only as a float or through comparisons. Its input becomes float64,
which gives the same results for whole numbers. An id, which is looked up or returned, stays whole.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable

from headrace.edits.transaction import editing
from headrace.functional.array import maths
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import BOOL, FLOAT64, INT64, INTEGERS, kind_of
from headrace.ir.traversal import dependencies, reachable
from headrace.ir.types import TensorType
from headrace.ops.columns import Column, cell_dtype
from headrace.ops.elementwise import functions as f
from headrace.ops.elementwise.family import Cast, Where
from headrace.ops.operands import apply
from headrace.ops.shape.family import Move
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.shape.views import Identity
from headrace.ops.sources import Constant
from headrace.prep.engine.chunks import Rows
from headrace.prep.tracing.missing import without_gaps

_EXACT = 2**53  # up to which float64 holds every integer
_ARITHMETIC = (f.ADD, f.SUBTRACT, f.MULTIPLY, f.NEGATIVE, f.ABS, f.POW, f.MAXIMUM, f.MINIMUM)
_COMPARISONS = (f.EQUAL, f.LESS, f.LESS_EQUAL)


def widen_measures(graph: Builder, rows: Rows) -> None:
    """For a graph without analyzers, whose missing cells have not been followed yet."""
    results = {x for node in graph.nodes for body in node.bodies for x in body.results}
    results.update(graph.outputs.values())
    is_large = functools.cache(functools.partial(_is_large, rows))
    wide: set[Tensor] = set()
    for node in filter(_is_whole_column, graph.nodes):
        wide |= _measures(node, results, is_large)
    if not wide:
        return
    readers = {reader for x in wide for reader in x.readers}
    with editing(graph):
        cells: dict[Tensor, Tensor] = {}
        for node in graph.nodes:
            with graph.ir.names.under(f"{node.name}/"):
                if isinstance(node.op, Column) and (x := node.outputs[0]) in wide:
                    x.type = TensorType(FLOAT64, x.type.dims)
                    node.op = dataclasses.replace(node.op, type=x.type, cell="float64")
                    cells[x] = without_gaps(node.op, x)
                elif node in readers:
                    node.connect(tuple(cells.get(x, x) for x in node.inputs))
                    _widen(node, wide)


def _is_whole_column(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, Column)
        and op.part in ("cells", "values")
        and kind_of(cell_dtype(op.cell)) in INTEGERS
    )


def _measures(column: Node, results: set[Tensor], is_large: Callable[[Node], bool]) -> set[Tensor]:
    """The integers that follow from a column, or none if any of them must stay whole."""
    found, pending = set(column.outputs), list(column.outputs)
    while pending:
        x = pending.pop()
        if x in results or not all(_takes_floats(node, x, is_large) for node in x.readers):
            return set()
        passing = (node for node in x.readers if not isinstance(node.op, ShapeOf))
        new = {y for node in passing for y in node.outputs if kind_of(y.dtype) in INTEGERS} - found
        found |= new
        pending += new
    return found


def _takes_floats(node: Node, x: Tensor, is_large: Callable[[Node], bool]) -> bool:
    op = node.op
    if isinstance(op, ShapeOf) or type(op) is Identity:
        return True
    if node.block is not x.graph.ir.root:
        return False
    if isinstance(op, Cast):
        is_own = isinstance(x.producer.op, Column) and op.dtype == cell_dtype(x.producer.op.cell)
        return kind_of(op.dtype) == "f" or op.dtype == INT64 or is_own
    if isinstance(op, Move):
        return all(node.inputs[index] is not x for index in op.positions())
    if isinstance(op, Where) or _asks_if_missing(node):
        return True
    # Narrow integers wrap, and large ones, such as nanoseconds, would be rounded.
    computes = op in _COMPARISONS or (op in _ARITHMETIC and x.dtype.itemsize >= 4)
    return computes and not any(map(is_large, reachable([node], _sources)))


def _widen(node: Node, wide: set[Tensor]) -> None:
    """Its operands that are among `wide` are floats by now."""
    op = node.op
    if isinstance(op, ShapeOf):
        return
    positions = op.positions() if isinstance(op, Move) else ()
    inputs = tuple(
        x.astype(FLOAT64) if kind_of(x.dtype) in INTEGERS and index not in positions else x
        for index, x in enumerate(node.inputs)
    )
    if op in _COMPARISONS and not _asks_if_missing(node):
        # A comparison of a missing integer is missing, and so is a NaN that is cast to a boolean.
        either = maths.isnan(inputs[0]) | maths.isnan(inputs[1])
        inputs = (maths.where(either, math.nan, apply(op, *inputs).astype(FLOAT64)),)
        node.op = Cast(BOOL)
    elif isinstance(op, Cast) and node.outputs[0] in wide:
        node.op = Cast(FLOAT64)
    node.connect(inputs)
    for y in wide.intersection(node.outputs):
        y.type = TensorType(FLOAT64, y.type.dims)


def _asks_if_missing(node: Node) -> bool:
    return node.op is f.EQUAL and node.inputs[0] is node.inputs[1]


def _sources(node: Node) -> Iterable[Node]:
    return (x for x in dependencies(node) if any(y.dtype.kind in "iu" for y in x.outputs))


def _is_large(rows: Rows, node: Node) -> bool:
    """Whether it is a constant or a column with integers that float64 may not hold."""
    op = node.op
    if isinstance(op, Constant):
        cells = op.value.ravel().tolist()
    elif isinstance(op, Column) and _is_whole_column(node) and op.type.dtype.itemsize == 8:
        if op.part != "cells" or op.type.rank != 1:
            return True
        cells = list(rows.sample(op.column))
    else:
        return False
    return any(hasattr(x, "__index__") and abs(int(x)) > _EXACT for x in cells)
