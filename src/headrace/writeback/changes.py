"""Finds the values that a model's file must take to be a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from headrace.analysis.liveness import Liveness
from headrace.edits.batch_size import free_batch
from headrace.edits.copying import copy
from headrace.edits.precision import set_precision
from headrace.errors import GraphError
from headrace.formats.patching.values import Kept
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array, DType, kind_of
from headrace.ir.provenance import Places
from headrace.ops.state.variables import Variable
from headrace.writeback.older import gives_same_answers, paired_by_origin
from headrace.writeback.pairing import (
    Misfit,
    Pairs,
    holds_value,
    is_same,
    is_unset,
    paired,
    paired_inputs,
)
from headrace.writeback.requantizing import Quantized, dequantized


class Change(NamedTuple):
    """A weight's values, with its name in the graph."""

    name: str
    old: Array
    new: Array


class Fit(NamedTuple):
    """How a graph goes into a file."""

    changes: dict[Hashable, Change]  # by the keys of their places, and in the file's layout
    requantized: list[tuple[Change, Kept]]
    renamed: int  # how many weights the graph names otherwise than the file
    is_proven: bool  # False if neither the nodes nor a run could be compared


def fitted(source: Builder, places: Places, graph: Builder) -> Fit:
    """`source` is the file's own graph."""
    try:
        weights, is_proven = _weights(copy(source), places, graph)
        requantized: list[tuple[Change, Kept]] = []
    except Misfit:
        if not _may_be_quantized(places) or not (quantized := Quantized(source, places)).twins:
            raise
        try:
            weights, is_proven = _weights(dequantized(source, {}), places, graph)
        except Misfit:  # only some of its weights may have become floats
            weights, is_proven = _weights(dequantized(source, {}), places, dequantized(graph, {}))
        weights, requantized = _requantized(weights, quantized)
    changes: dict[Hashable, Change] = {}
    for x, (name, *values) in weights:
        for key, to_file in places[x]:
            _add(changes, key, Change(name, *(map(to_file, values) if to_file else values)))
    changes = {key: x for key, x in changes.items() if not is_same(x.old, x.new)}
    for change in (x for x in changes.values() if x.new.dtype == STRING):
        raise Misfit(f"the strings of '{change.name}' have changed, and only numbers are written")
    return Fit(changes, requantized, sum(x.name != y.name for x, y in weights), is_proven)


def _add(changes: dict[Hashable, Change], key: Hashable, change: Change) -> None:
    if not is_same((first := changes.setdefault(key, change)).new, change.new):
        raise Misfit(
            f"'{first.name}' and '{change.name}' differ, but are one weight in the file. Keep them "
            "frozen, or tie them with hr.edit.replace before you tune them"
        )


def _may_be_quantized(places: Places) -> bool:
    return any(x.dtype.itemsize <= 2 for x in places)


def _requantized(
    weights: Iterable[tuple[Tensor, Change]], quantized: Quantized
) -> tuple[list[tuple[Tensor, Change]], list[tuple[Change, Kept]]]:
    """The same changes in the terms of the quantised graph, and what is left of those to floats."""
    twins: dict[Hashable, Change] = {}
    others = []
    for x, change in weights:
        if x in quantized.twins:
            _add(twins, x, change)
        else:
            others.append((x, change))
    tuned = {x: y for x in quantized.twins if (y := twins.get(x)) and not is_same(y.old, y.new)}
    values, kept = quantized.stored(
        {x: y.new.astype(quantized.twins[x].dtype) for x, y in tuned.items()}
    )
    values = {x: x.value for x in quantized.twins if x in twins} | values
    stored = [(x, Change(x.name, x.value, value)) for x, value in values.items()]
    return others + stored, [(change, kept[x]) for x, change in tuned.items()]


def _weights(
    edited: Builder, places: Places, graph: Builder
) -> tuple[list[tuple[Tensor, Change]], bool]:
    """What has become of the file's weights, and whether the graphs are known to be alike.

    `edited` is a copy of the file's graph, which this edits further.
    """
    try:
        _repeat_edits(edited, graph)
    except GraphError as error:
        raise Misfit(f"the file's graph does not take this one's edits ({error})") from None
    named = ((edited.ir.names.values.get(x.name), x) for x in places)
    originals = {own: x for own, x in named if own is not None and holds_value(own)}
    try:
        pairs, is_proven = _held(paired(edited, graph, originals), originals), True
    except Misfit:
        if graph.ir.provenance.release == edited.ir.provenance.release:
            raise
        partners = paired_by_origin(edited, graph, originals)
        pairs, is_proven = _held(partners, originals), gives_same_answers(edited, graph, partners)
    return [(originals[x], Change(y.name, x.value, y.value)) for x, y in pairs], is_proven


def _held(pairs: Pairs, weights: dict[Tensor, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """The pairs of weights, in the file's order. Those of other values must be equal."""
    found = []
    for x in sorted(pairs, key=lambda x: x.producer.position):
        for y in (y for y in pairs[x] if not is_unset(y)):
            if x in weights:
                found.append((x, y))
            elif is_unset(x):
                raise Misfit(f"the file holds no value for the variable '{y.name}'")
            elif not _is_state(x) and not is_same(x.value, y.value):
                raise Misfit(
                    f"'{y.name}' is not as in the file, where it is no weight but follows from the "
                    f"settings of {x.producer.origin or 'a node'}. Keep it frozen, or set it back"
                )
    return found


def _is_state(x: Tensor) -> bool:
    """Whether x is what a stateful layer carries from run to run, which its file never holds."""
    return isinstance(op := x.producer.op, Variable) and op.storage.settings.get("role") == "state"


def _repeat_edits(source: Builder, graph: Builder) -> None:
    """Takes the file's graph through the edits that only make a model fit for tuning."""
    ours = _float_dtypes(graph)
    if len(ours) == 1 and _float_dtypes(source) - ours:
        set_precision(source, *ours)
    freed = {
        x: axis
        for x, y in paired_inputs(source, graph).items()
        for axis, sizes in enumerate(zip(x.shape or (), y.shape or (), strict=False))
        if sizes == (1, None)
    }
    for axis in set(freed.values()):
        free_batch(source, [x for x in freed if freed[x] == axis], axis=axis)


def _float_dtypes(graph: Builder) -> set[DType]:
    """Those of what the outputs are made of. A loss may have others."""
    needed = Liveness(graph.outputs.values())
    held = (x for x in graph.tensors if holds_value(x) and x.ndim and x in needed)
    return {x.dtype for x in held if kind_of(x.dtype) == "f"}
