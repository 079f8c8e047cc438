"""Follows missing strings, integers and booleans through a graph, as NaN does for floats.

Such a tensor gets a mask. A missing number stays missing through elementwise ops and moves, and
becomes NaN in a float, as NaN becomes missing in an integer. Any other use fails the run, since a
stand-in would give a wrong number. A missing string reads as the empty one. Neither is a key of any
table, or reaches an analyzer.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from headrace.edits.transaction import editing
from headrace.errors import quoted
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import broadcast_to, identity
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import BOOL, INEXACT, INT64, STRING, kind_of
from headrace.ir.metadata import NullMask
from headrace.ir.op import Op
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.columns import MISSING_TEXT, Column
from headrace.ops.control.effects import Assert
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Cast, Elementwise, Where
from headrace.ops.indexing.lookup import Lookup
from headrace.ops.operands import apply, as_tensor
from headrace.ops.shape.family import Move
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.shape.views import Identity, behind_identities
from headrace.ops.text.family import PerString
from headrace.ops.text.numbers import FromNumber, ToNumber
from headrace.prep.summaries.analyzer import Analysis


class _Gaps(NamedTuple):
    mask: Tensor
    stored: Tensor  # the tensor, with a harmless value where the mask is true
    columns: frozenset[str]


def follow_missing(graph: Builder, *, keeps_types: bool = False) -> None:
    with editing(graph, keeps_types=keeps_types):
        follower = _Follower(graph)
        outputs = {x.producer for x in graph.outputs.values()}
        for node in filter(follower.may_change, graph.nodes):
            with graph.ir.inside(node.block), graph.ir.names.under(f"{node.name}/"):
                if node in outputs:
                    follower.end_at(node)
                else:
                    follower.visit(node)


def without_gaps(op: Column, x: Tensor) -> Tensor:
    """A column of floats, with NaN for the values that its table spelt a missing cell with."""
    for value in op.gap_values:
        x = maths.where(maths.equal(x, value), np.nan, x)
    return x


def stored_and_missing(output: Tensor) -> tuple[Tensor, Tensor] | None:
    """An output's values and mask, for a file that can hold missing cells."""
    return output.graph.ir.metadata.nulls.get(output)


class _Follower:
    """Propagates the masks of missing values from node to node."""

    def __init__(self, graph: Builder) -> None:
        self._graph = graph
        self._gaps: dict[Tensor, _Gaps] = {}

    def may_change(self, node: Node) -> bool:
        is_start = isinstance(node.op, Column | Cast)
        return is_start or bool(node.bodies) or not self._gaps.keys().isdisjoint(node.inputs)

    def visit(self, node: Node) -> None:
        op, inputs = node.op, node.inputs
        for body in node.bodies:
            with self._graph.ir.inside(body):
                body.results = tuple(map(self._present, body.results))
        if isinstance(op, Column):
            self._start_at(op, node.outputs[0])
        elif (
            isinstance(op, Cast) and kind_of(inputs[0].dtype) == "f" and kind_of(op.dtype) in "biu"
        ):
            self._start_at_cast(node)
        elif not any(x in self._gaps for x in inputs) or isinstance(op, ShapeOf):
            return
        elif op is functions.EQUAL and inputs[0] is inputs[1]:  # as NaN, it differs from itself
            _become(node, functions.LOGICAL_NOT, self._gaps[inputs[0]].mask)
        elif type(op) is Identity and _is_column(inputs[0]):
            gaps, (y,) = self._gaps[inputs[0]], node.outputs
            self._gaps[y] = gaps._replace(stored=_blanked(gaps.mask, y))
        elif isinstance(op, Analysis):
            self._analysis(node, op)
        elif isinstance(op, Lookup):
            self._lookup(node)
        elif isinstance(op, Where):
            self._where(node)
        elif isinstance(op, Move):
            self._move(node, op)
        elif _keeps_gaps(node):
            self._elementwise(node)
        else:
            node.connect(tuple(map(self._present, inputs)))

    def end_at(self, output: Node) -> None:
        if gaps := self._gaps.get(output.inputs[0]):
            stored, mask = identity(gaps.stored, name="stored"), identity(gaps.mask, name="missing")
            self._graph.ir.metadata.nulls[output.outputs[0]] = NullMask(stored, mask)
            if stored.dtype == STRING:
                output.connect((maths.where(mask, b"", stored),))
            else:
                output.connect((self._checked(gaps._replace(mask=mask, stored=stored)),))

    def _start_at(self, op: Column, x: Tensor) -> None:
        if op.missing is not None and kind_of(x.dtype) != "f":
            mask = maths.equal(x, np.array(op.missing, x.dtype))
            for value in op.gap_values:
                mask = mask | maths.equal(x, value)
            self._gaps[x] = _Gaps(mask, _blanked(mask, x), frozenset([op.column]))

    def _start_at_cast(self, node: Node) -> None:
        (x,), (y,) = node.inputs, node.outputs
        if columns := _columns_before(node):
            mask = maths.isnan(x)
            node.connect((_blanked(mask, x),))
            self._gaps[y] = _Gaps(mask, y, columns)

    def _analysis(self, node: Node, op: Analysis) -> None:
        vectors = [x for x in node.inputs if x in self._gaps and x.ndim == 1]
        inputs = [x if x in vectors else self._present(x) for x in node.inputs]
        if vectors:
            _become(node, dataclasses.replace(op, masked=True), *inputs, self._either(vectors))
        else:
            node.connect(tuple(inputs))

    def _lookup(self, node: Node) -> None:
        keys, values, x, default = node.inputs
        keys, values, default = map(self._present, (keys, values, default))
        gaps = self._gaps.get(x)
        if gaps is None or (x.dtype == STRING and _is_column(x)):
            node.connect((keys, values, x, default))
        elif x.dtype == STRING:
            node.connect((keys, values, maths.where(gaps.mask, MISSING_TEXT, x), default))
        else:
            mask = gaps.mask[(..., *[None] * ((values.ndim or 1) - 1))]
            _become(node, Where(), mask, default, apply(node.op, keys, values, x, default))

    def _where(self, node: Node) -> None:
        test, a, b = node.inputs
        stored = self._stored(test)
        masks = [self._gaps[test].mask] if test in self._gaps else []
        if a in self._gaps:
            masks.append(stored & self._gaps[a].mask)
        if b in self._gaps and _without_double_negation(test) is not self._gaps[b].mask:
            masks.append(~stored & self._gaps[b].mask)
        self._mask_result(node, [stored, self._stored(a), self._stored(b)], masks)

    def _move(self, node: Node, op: Move) -> None:
        inputs, masks = [], []
        for index, x in enumerate(node.inputs):
            is_position = index in op.positions()
            inputs.append(self._present(x) if is_position else self._stored(x))
            masks.append(inputs[-1] if is_position else self._mask(x))
        moved = [x for index, x in enumerate(node.inputs) if index not in op.positions()]
        has_gaps = any(x in self._gaps for x in moved)
        self._mask_result(node, inputs, [apply(op, *masks)] if has_gaps else [])

    def _elementwise(self, node: Node) -> None:
        inputs, mask = list(map(self._stored, node.inputs)), self._either(node.inputs)
        if isinstance(node.op, ToNumber):
            inputs[0] = maths.where(mask, b"0", inputs[0])
        self._mask_result(node, inputs, [mask])

    def _mask_result(self, node: Node, inputs: Sequence[Tensor], masks: Sequence[Tensor]) -> None:
        (y,) = node.outputs
        sources = (self._gaps[x].columns for x in node.inputs if x in self._gaps)
        columns = frozenset[str]().union(*sources)
        node.connect(tuple(inputs))
        if not masks:
            return
        mask = functools.reduce(maths.logical_or, masks)
        if kind_of(y.dtype) in INEXACT:
            nan = as_tensor(self._graph, np.nan, y.dtype)
            _become(node, Where(), mask, nan, apply(node.op, *inputs))
            return
        if y.ndim is None or mask.type.dims != y.type.dims:
            mask = broadcast_to(mask, creation.shape(y, dtype=INT64))
        is_blank = y.dtype != STRING or isinstance(node.op, Move)
        self._gaps[y] = _Gaps(mask, y if is_blank else _blanked(mask, y), columns)

    def _either(self, tensors: Sequence[Tensor]) -> Tensor:
        masks = dict.fromkeys(self._gaps[x].mask for x in tensors if x in self._gaps)
        return functools.reduce(maths.logical_or, masks)

    def _mask(self, x: Tensor) -> Tensor:
        return self._gaps[x].mask if x in self._gaps else creation.zeros_like(x, dtype=BOOL)

    def _stored(self, x: Tensor) -> Tensor:
        return self._gaps[x].stored if x in self._gaps else x

    def _present(self, x: Tensor) -> Tensor:
        """x for an op that knows nothing of missing values."""
        if x not in self._gaps or x.dtype == STRING:
            return self._stored(x)
        return self._checked(self._gaps[x])

    def _checked(self, gaps: _Gaps) -> Tensor:
        message = (
            f"a cell of {quoted(sorted(gaps.columns))} is missing, where an integer or a boolean "
            "is needed. Fill it with hr.prep.fill_missing, cast it to a float to get NaN, or "
            "fetch only results that do not need it."
        )
        check = self._graph.ir.add(Assert(message), [~gaps.mask])
        with self._graph.control_dependencies([check]):
            return identity(gaps.stored)


def _keeps_gaps(node: Node) -> bool:
    """Comparing, measuring or hashing a missing string gives what the empty one gives."""
    if isinstance(node.op, PerString):
        return node.outputs[0].dtype == STRING or isinstance(node.op, ToNumber)
    return isinstance(node.op, Elementwise | FromNumber) and node.inputs[0].dtype != STRING


def _columns_before(node: Node) -> frozenset[str]:
    """Those whose missing cells can reach it."""

    def sources(node: Node) -> Iterable[Node]:
        return () if isinstance(node.op, Analysis | ShapeOf) else dependencies(node)

    found = reachable([node], sources)
    return frozenset(other.op.column for other in found if isinstance(other.op, Column))


def _is_column(x: Tensor) -> bool:
    """Whether it holds the cells as they were fed, with the mark of those that are missing."""
    return isinstance(behind_identities(x).producer.op, Column)


def _blanked(mask: Tensor, x: Tensor) -> Tensor:
    return maths.where(mask, b"" if x.dtype == STRING else 0, x)


def _become(node: Node, op: Op, *inputs: Tensor) -> None:
    """The node keeps its name and its readers."""
    node.op = op
    node.connect(inputs)


def _without_double_negation(x: Tensor) -> Tensor:
    inner = x.producer.inputs[0] if x.producer.op is functions.LOGICAL_NOT else None
    is_double = inner is not None and inner.producer.op is functions.LOGICAL_NOT
    return inner.producer.inputs[0] if inner is not None and is_double else x
