"""`class_weight=`: scales each term of a loss by the weight of its label's class."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import numpy as np

from headrace.analysis.liveness import Liveness
from headrace.edits.rewiring import redirect
from headrace.errors import GraphError, quoted
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, Array, kind_of
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply
from headrace.train.losses.class_names import vocabulary_of
from headrace.train.losses.parts import behind_casts

_OfOneLoss: TypeAlias = Mapping[Any, float] | Sequence[float] | Array | Literal["balanced"]
ClassWeight: TypeAlias = _OfOneLoss | Mapping[str, _OfOneLoss] | None
Tables: TypeAlias = dict[Tensor, tuple[float, ...]]
"""The weights of the classes, by the `hr.loss` that they scale. Further classes weigh 1."""
Batches: TypeAlias = Callable[[list[Tensor]], Iterable[Sequence[Array]]]
"""A pass over the training data, which gives the values of some tensors for each batch."""


class _Labels(enum.Enum):
    """How a loss's labels tell the class of each of its terms."""

    NUMBERS = enum.auto()  # integers, against a score for each class
    ONE_HOT = enum.auto()
    VALUES = enum.auto()  # one float for each term, such as 0 or 1


def class_tables(
    losses: Mapping[str, Tensor], given: ClassWeight, classes: Sequence[str], batches: Batches
) -> Tables:
    """For each `hr.loss` within the losses. Where nothing is given, those of the last fit."""
    kept = next(iter(losses.values())).graph.ir.metadata.class_weights
    live = Liveness(losses.values()) if kept or given is not None else ()
    if given is None:
        return {x: table for x, table in kept.items() if x in live}
    tables: Tables = {x: () for x in kept if x in live}
    for parts, weights in _by_loss(losses, given):
        found = _classifying(parts)
        tables |= dict.fromkeys(found, _table(found[0], weights, classes, batches))
    return tables


def _by_loss(losses: Mapping[str, Tensor], given: Any) -> list[tuple[Mapping[str, Tensor], Any]]:
    if not isinstance(given, Mapping) or any(isinstance(x, Real) for x in given.values()):
        return [(losses, given)]
    if unknown := [str(name) for name in given if name not in losses]:
        raise GraphError(
            f"class_weight has {quoted(unknown)}, but no number for it, and the losses are "
            f"{quoted(losses)}. Give {{class: weight}}, or {{loss: {{class: weight}}}}."
        )
    return [({name: losses[name]}, weights) for name, weights in given.items()]


def _classifying(losses: Mapping[str, Tensor]) -> list[Tensor]:
    """Those of `hr.loss` that have a class for each term. They must share their labels."""
    live, metadata = Liveness(losses.values()), next(iter(losses.values())).graph.ir.metadata
    judged = {x: by for x, by in metadata.judgements.items() if x in live and x in metadata.losses}
    # A Keras file's loss makes its terms with another.
    inner = [Liveness([metadata.losses[x].terms], [by.predictions]) for x, by in judged.items()]
    found = [x for x in judged if _kind(x) and not any(x in terms for terms in inner)]
    if not found:
        raise GraphError(
            "class_weight needs a loss of hr.loss with one class for each term, and a known rank, "
            f"unlike {quoted(losses)}. Give a column 'sample_weight' in its place."
        )
    if len({behind_casts(metadata.judgements[x].labels) for x in found}) > 1:
        raise GraphError(
            f"The losses {quoted(x.name for x in found)} have different labels. Give them to the "
            "fit apart, and say which has these classes, as in "
            f"class_weight={{'{next(iter(losses))}': {{0: 1.0, 1: 5.0}}}}."
        )
    return found


def _kind(loss: Tensor) -> _Labels | None:
    metadata = loss.graph.ir.metadata
    labels, terms = metadata.judgements[loss].labels, metadata.losses[loss].terms
    if terms.ndim == 0 or labels.ndim == 0:
        return None
    if kind_of(labels.dtype) != "f":
        ranks = metadata.judgements[loss].predictions.ndim, terms.ndim
        return _Labels.NUMBERS if None in ranks or ranks[0] == (ranks[1] or 0) + 1 else None
    if labels.shape is None or terms.ndim is None:
        return None
    if labels.ndim == terms.ndim + 1:
        return _Labels.VALUES if labels.shape[-1] == 1 else _Labels.ONE_HOT
    return _Labels.VALUES if labels.ndim == terms.ndim else None


def _count_of(loss: Tensor) -> int | None:
    """How many classes there are, if the loss tells."""
    metadata = loss.graph.ir.metadata
    if _kind(loss) is not _Labels.VALUES:
        return (metadata.judgements[loss].predictions.shape or [None])[-1]
    live = Liveness([loss], [metadata.judgements[loss].predictions])
    return 2 if any(x in live for x in metadata.bounds) else None


def _table(loss: Tensor, given: Any, classes: Sequence[str], batches: Batches) -> tuple[float, ...]:
    if isinstance(given, str) and given == "balanced":
        return _balanced(loss, batches)
    count = _count_of(loss)
    if hasattr(given, "items"):  # also a pandas Series
        names = vocabulary_of(loss.graph.ir.metadata.judgements[loss].labels) or classes
        stated = {_number(key, names, count): weight for key, weight in given.items()}
        table = [stated.get(number, 1) for number in range(max(stated, default=-1) + 1)]
    elif isinstance(given, Iterable) and not isinstance(given, str):
        if len(table := list(given)) != (count or len(table)):
            raise GraphError(f"class_weight has {len(table)} weights, for {count} classes.")
    else:
        raise GraphError(f"class_weight is a dict, a list or 'balanced', not {given!r}.")
    for weight in table:
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise GraphError(f"A class's weight must be a number from 0, not {weight!r}.")
    return tuple(map(float, table))


_MOST_CLASSES = 1 << 20  # where the loss does not tell


def _number(key: object, names: Sequence[str], count: int | None) -> int:
    """A class is its name, or else its number, which JSON has made a string."""
    if isinstance(key, str) and key in names:
        number = list(names).index(key)
    elif (
        (isinstance(key, str) and key.isdecimal())
        or isinstance(key, Integral | np.bool_)
        or (isinstance(key, float) and key.is_integer())
    ):
        number = int(key)
    else:
        number = -1
    if not 0 <= number < (count or _MOST_CLASSES):
        known = f"0 to {count - 1}" if count else "numbered from 0"
        raise GraphError(
            f"class_weight has the class {key!r}, but the classes are {known}"
            + (f", or by name {quoted(names)}." if names else ".")
        )
    return number


def _balanced(loss: Tensor, batches: Batches) -> tuple[float, ...]:
    """terms / (classes * the class's terms), over the classes that the data has."""
    labels, _, mask, _ = loss.graph.ir.metadata.judgements[loss]
    kind, count = _kind(loss), _count_of(loss)
    totals = np.zeros(count or 0)
    # Behind their reshaping to the predictions' sizes, the labels need no run of the model.
    for values, *kept in batches([behind_casts(labels), *([] if mask is None else [mask])]):
        if kind is _Labels.ONE_HOT:
            values = values.reshape(-1, count or values.shape[-1]).argmax(-1)
        numbers = np.rint(values.astype(np.float64))
        if kept:
            numbers = numbers.reshape(kept[0].size, -1)[kept[0].ravel()]
        numbers = np.maximum(numbers[numbers < (count or _MOST_CLASSES)], 0).astype(np.int64)
        found = np.bincount(numbers, minlength=len(totals))
        totals = np.pad(totals, (0, len(found) - len(totals))) + found
    share = totals.sum() / max(np.count_nonzero(totals), 1)
    return tuple(share / total if total else 1.0 for total in totals.tolist())


def weigh_classes(tables: Tables, copies: Mapping[Tensor, Tensor]) -> None:
    """Scales the terms in a private copy of the graph."""
    for loss, table in tables.items():
        if not table:
            continue
        metadata, graph = loss.graph.ir.metadata, copies[loss].graph
        labels, parts = copies[metadata.judgements[loss].labels], metadata.losses[loss]
        terms, live = copies[parts.terms], Liveness([copies[loss]])
        scaled = [terms] if parts.weights is None else [terms, copies[parts.weights]]
        readers = [[node for node in x.readers if node in live] for x in scaled]
        with graph.ir.inside(terms.producer.block):
            if _kind(loss) is _Labels.ONE_HOT:
                labels = reductions.argmax(labels, -1)
            elif _kind(loss) is _Labels.VALUES:
                labels = maths.round(labels)
            # A hinge's -1 is class 0. What a mask hides may be anything.
            numbers = maths.clip(labels.astype(INT64), 0, len(table))
            weights = apply(Gather(0), graph.constant([*table, 1], terms.dtype), numbers)
            weights = reshape(weights, shape(terms, dtype=INT64))
            for x, nodes in zip(scaled, readers, strict=True):
                redirect(nodes, {x: x * weights})
        graph.ir.reorder()
