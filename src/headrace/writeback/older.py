"""Pairs the weights of a graph that another release has read from the file.

That release may have composed the file's ops of other primitives, so the graphs cannot be walked
side by side. Both still name the file's tensors and nodes, and they must give the same answers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from headrace.analysis.liveness import Liveness
from headrace.edits.copying import copy
from headrace.edits.transaction import editing
from headrace.errors import Error
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import kind_of
from headrace.ops.elementwise.family import Cast
from headrace.ops.shape.broadcast import BroadcastTo
from headrace.ops.shape.views import View
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable, storage_of
from headrace.runtime.closeness import gap
from headrace.runtime.plans import limits_for
from headrace.runtime.samples import sample_feeds
from headrace.runtime.session import Session
from headrace.writeback.pairing import (
    Misfit,
    Pairs,
    holds_value,
    is_same,
    is_unset,
    paired_inputs,
    paired_outputs,
    require_same_type,
)

_OPEN_SIZES = ((2, 64), (1, 224), (1, 3))  # to try: of a first axis, and of the others
_SECONDS = 60  # for a run, since a random input can make a loop endless


def paired_by_origin(source: Builder, graph: Builder, weights: Collection[Tensor]) -> Pairs:
    """By their names. One that was renamed is known by its type and the node that reads it."""
    outputs = dict(paired_outputs(source, graph))
    theirs, ours = Liveness(outputs), Liveness([*outputs.values(), *graph.outputs.values()])
    _require_same_nodes(source, ours.nodes)
    held = {x.name: x for x in graph.tensors if holds_value(x)}
    wanted = [x for x in source.tensors if x in weights or isinstance(x.producer.op, Variable)]
    pairs = {x: held.pop(x.name) for x in wanted if x.name in held}
    left = _by_use(y for y in held.values() if y in ours)
    for use, alike in _by_use(x for x in wanted if x not in pairs).items():
        if len(alike) == len(left[use]) == 1:
            pairs[alike[0]] = left[use].pop()
    for x in (x for x in wanted if x in theirs and x.ndim and kind_of(x.dtype) == "f"):
        if x not in pairs or pairs[x] not in ours:
            raise Misfit(f"the graph does not use the file's weight '{x.name}'")
    for y in (y for alike in left.values() for y in alike if isinstance(y.producer.op, Variable)):
        raise Misfit(f"the file has no place for '{y.name}'")
    for x, y in pairs.items():
        require_same_type(x, y)
    return {x: [y] for x, y in pairs.items()}


def _by_use(tensors: Iterable[Tensor]) -> defaultdict[object, list[Tensor]]:
    found: defaultdict[object, list[Tensor]] = defaultdict(list)
    for x in tensors:
        readers = frozenset(node.origin for node in x.readers) - {None}
        found[x.dtype, x.shape, readers].append(x)
    return found


def _require_same_nodes(source: Builder, nodes: Iterable[Node]) -> None:
    """Nodes without an origin are an edit's. Those of `free_batch` and `set_precision` may stay."""
    origins = {_without_op(node.origin) for node in source.ir.nodes if node.origin}
    opaque = any(node.op.is_opaque for node in source.ir.nodes)  # `custom=` may have filled them
    for node in (node for node in nodes if node.inputs):
        if node.origin is None:
            is_size = all(x.dtype.kind == "i" for x in (*node.inputs[1:], *node.outputs))
            is_new = not is_size and not isinstance(node.op, View | BroadcastTo | Cast)
        else:
            is_renamed = node.origin.startswith(f"'{node.name}'")
            is_new = _without_op(node.origin) not in origins and not is_renamed and not opaque
        if is_new:
            raise Misfit(f"the file lacks the node {node.label}")


def _without_op(origin: str) -> str:
    """Releases differ in the op that they give for a Switch, a Merge or an Exit."""
    return origin.rpartition(" (")[0]


def gives_same_answers(source: Builder, graph: Builder, pairs: Pairs) -> bool:
    """Whether a run shows that the file, with the graph's weights, computes what the graph does.

    False means that no run was possible. Other answers are a `Misfit`.
    """
    filled, outputs = copy(source), dict(paired_outputs(source, graph))
    with editing(filled):
        for x, (y,) in pairs.items():
            if is_unset(x) or is_unset(y) or is_same(x.value, y.value):
                continue
            if isinstance((own := filled.ir.names.values[x.name]).producer.op, Constant):
                own.producer.op = Constant(y.value)
            else:
                storage_of(own).replace(y.value)
    inputs = paired_inputs(source, graph)
    for sizes in _OPEN_SIZES:
        try:
            sample = zip(source.inputs.values(), sample_feeds(source, {}, *sizes), strict=True)
            feeds = {x: value for x, value in sample if x in inputs}
            ours = _run(copy(graph), {inputs[x]: feeds[x] for x in feeds}, outputs.values())
            theirs = _run(filled, feeds, outputs)
        except Error:
            continue
        for y, found, expected in zip(outputs.values(), ours, theirs, strict=True):
            if problem := gap(found, expected).problem:
                raise Misfit(
                    f"the graph is as another release read it, and with the same weights the "
                    f"file gives another '{y.name}': {problem}"
                )
        return True
    return False


def _run(graph: Builder, feeds: Mapping[Tensor, Any], fetches: Iterable[Tensor]) -> Any:
    """`graph` is a copy of that of the tensors, since a run may change variables."""
    own = graph.ir.names.values
    fed, wanted = {own[x.name]: value for x, value in feeds.items()}, [own[x.name] for x in fetches]
    return Session(graph.ir).run(fed, wanted, limits_for(None, _SECONDS), False, "numpy", (), False)
