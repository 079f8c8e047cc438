"""Finds the values that a model's file must take to be a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from headrace.edit.batch_size import free_batch
from headrace.edit.precision import set_precision
from headrace.errors import GraphError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array, DType, kind_of
from headrace.ir.provenance import Place
from headrace.ops.state.variables import Variable
from headrace.writeback.older import gives_same_answers, paired_by_origin
from headrace.writeback.pairing import Misfit, Pairs, holds_value, paired, paired_inputs

Places = Mapping[Tensor, Sequence[Place]]


class Change(NamedTuple):
    """A weight's values in the file's layout, with its name in the graph."""

    name: str
    old: Array
    new: Array


class Fit(NamedTuple):
    changes: dict[Hashable, Change]  # by the keys of their places
    renamed: int  # how many weights the graph names otherwise than the file
    is_proven: bool  # False if neither the nodes nor a run could be compared


def fitted(source: Builder, places: Places, graph: Builder) -> Fit:
    """`source` is the file's own graph, and this edits it."""
    try:
        _repeat_edits(source, graph)
    except GraphError as error:
        raise Misfit(f"the file's graph does not take this one's edits ({error})") from None
    found: dict[Hashable, Change] = {}
    partners, is_proven = _partners(source, places, graph)
    pairs = list(_held(partners))
    for x, y in pairs:
        for key, to_file in places.get(x, ()):
            change = Change(y.name, *(to_file(z.value) if to_file else z.value for z in (x, y)))
            if not is_same((first := found.setdefault(key, change)).new, change.new):
                raise Misfit(
                    f"'{first.name}' and '{y.name}' differ, but are one weight in the file. Tie "
                    "them with hr.edit.replace before you tune them"
                )
    changed = {key: x for key, x in found.items() if not is_same(x.old, x.new)}
    for change in (x for x in changed.values() if x.new.dtype == STRING):
        raise Misfit(f"the strings of '{change.name}' have changed, and only numbers are written")
    return Fit(changed, sum(x.name != y.name for x, y in pairs if x in places), is_proven)


def is_same(a: Array, b: Array) -> bool:
    """Bit for bit, so that a NaN is itself."""
    if a is b or (a.dtype, a.shape) != (b.dtype, b.shape):
        return a is b
    if a.dtype == STRING or a.dtype.kind == "c":
        return np.array_equal(a, b, equal_nan=a.dtype != STRING)
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def _partners(source: Builder, places: Places, graph: Builder) -> tuple[Pairs, bool]:
    """The pairs, and whether the two graphs are known to compute the same from them."""
    try:
        return _with_settings_kept(paired(source, graph, places), places), True
    except Misfit:
        if graph.ir.provenance.release == source.ir.provenance.release:
            raise
    pairs = _with_settings_kept(paired_by_origin(source, graph, places), places)
    return pairs, gives_same_answers(source, graph, pairs)


def _with_settings_kept(pairs: Pairs, places: Places) -> Pairs:
    for x, y in _held(pairs):
        if x not in places and not _is_state(x) and not is_same(x.value, y.value):
            raise Misfit(
                f"'{y.name}' is not as in the file, where it is no weight but follows from the "
                f"settings of {x.producer.origin or 'a node'}. Keep it frozen, or set it back"
            )
    return pairs


def _held(pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
    """The pairs in the file's order, without variables that have no value yet."""
    for x in sorted(pairs, key=lambda x: x.producer.position):
        for y in (y for y in pairs[x] if not is_unset(y)):
            if is_unset(x):
                raise Misfit(f"the file holds no value for the variable '{y.name}'")
            yield x, y


def is_unset(x: Tensor) -> bool:
    return isinstance(op := x.producer.op, Variable) and op.storage.unset is not None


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
    held = (x for x in graph.tensors if holds_value(x) and x.ndim)
    return {x.dtype for x in held if kind_of(x.dtype) == "f"}
