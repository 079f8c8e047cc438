"""Calls, branches and loops: those of the file's functions, and those raised from its frames."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from headrace.formats.dataflow import branches, frames, guards
from headrace.formats.dataflow.definitions import Body, Ref
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import broadcast_to, identity
from headrace.functional.control import stand_in
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import BOOL, INT32, STRING
from headrace.ops.control.flow import add_cond, add_loop

TRAINING = "training flag"  # the op of the graph's flag, under a name that no file can hold

# How a server may join requests into batches. Each run here is a batch of its own.
_BATCHING = (
    *("num_batch_threads", "max_batch_size", "batch_timeout_micros", "max_enqueued_batches"),
    *("allowed_batch_sizes", "batching_queue", "enable_large_batch_splitting"),
    *("batch_padding_policy", "mixed_priority_policy", "num_warmup_batch_threads"),
    *("low_priority_allowed_batch_sizes", "low_priority_batch_timeout_micros"),
    *("low_priority_max_batch_size", "low_priority_max_enqueued_batches"),
    *("enable_priority_aware_batch_scheduler", "enable_priority_aware_batch_scheduler_resplit"),
    *("enable_batching_task_lazy_cancellation", "per_criticality_batch_timeout_micros"),
)


@converts("BatchFunction", ignoring=_BATCHING)
@converts("PartitionedCall", "StatefulPartitionedCall")
def call(*arguments: Tensor, site: Site, f: str) -> Sequence[Tensor] | Node:
    results, effects = site.scope.call(f, arguments)
    with site.graph.control_dependencies(effects):
        return [identity(x) for x in results] or site.graph.group([])


@converts("If", "StatelessIf")
def if_else(
    condition: Tensor, *arguments: Tensor, site: Site, then_branch: str, else_branch: str
) -> Node:
    return _branch(site, _truth(condition), {"then": then_branch, "else": else_branch}, arguments)


@converts("Case", "StatelessCase")
def case(index: Tensor, *arguments: Tensor, site: Site, branches: tuple[str, ...]) -> Node:
    return _branch(site, index, {f"case_{i}": f for i, f in enumerate(branches)}, arguments)


def _branch(
    site: Site, choice: Tensor, functions: dict[str, str], arguments: Sequence[Tensor]
) -> Node:
    effects: list[Node] = []

    def build(label: str) -> Sequence[Tensor]:
        with site.graph.scope(label):
            results, awaited = site.scope.call(functions[label], arguments)
        effects.extend(awaited)
        return results

    node = add_cond(choice, [functools.partial(build, label) for label in functions])
    return _with_effects(node, effects)


@converts("While", "StatelessWhile")
def while_loop(*state: Tensor, site: Site, cond: str, body: str) -> Sequence[Tensor]:
    # A body has no outer tensors, so the file hands them through as state. Here they need not be.
    graph, moving = site.graph, _changed_arguments(site, body)
    effects: list[Node] = []

    def updated(parts: Sequence[Tensor]) -> list[Tensor]:
        current = dict(zip(moving, parts, strict=True))
        return [current.get(place, x) for place, x in enumerate(state)]

    def step(*parts: Tensor) -> list[Tensor]:
        with graph.scope("cond"):
            (going,), tested = site.scope.call(cond, updated(parts))
        with graph.control_dependencies(tested):
            going = identity(_truth(going))
        with graph.scope("body"):
            following, effects[:] = site.scope.call(body, updated(parts))
        return [going, *(following[place] for place in moving)]

    loop = _with_effects(add_loop(graph, [state[place] for place in moving], step), effects)
    with graph.control_dependencies([loop] if loop.has_effect else []):
        return [x if x.producer is loop else identity(x) for x in updated(loop.outputs)]


def _changed_arguments(site: Site, name: str) -> list[int]:
    function = site.scope.library.function(name)

    def source(ref: Ref) -> str:
        while (node := function.nodes.get(ref.node)) and node.op == "Identity":
            (ref,) = node.inputs
        return ref.node

    pairs = enumerate(zip(function.flat.arguments, function.flat.results, strict=True))
    return [place for place, (argument, result) in pairs if source(result) != argument]


def _truth(x: Tensor) -> Tensor:
    """A scalar is true unless it is zero or empty, and any other tensor unless it is empty."""
    if x.ndim:
        return reductions.prod(creation.shape(x)) > 0
    return x if x.dtype == BOOL else maths.not_equal(x, b"" if x.dtype == STRING else 0)


def _with_effects(node: Node, effects: Sequence[Node]) -> Node:
    """Of the nodes in its bodies that no result needs, makes exactly these run."""
    for body in node.bodies:
        body.effects = tuple(dict.fromkeys(effect for effect in effects if effect.block is body))
    return node


@converts(*frames.ENTERS, ignoring=["frame_name", "is_constant"])
@converts(*frames.NEXT_ITERATIONS, "LoopCond")
@converts(*guards.MERGES, outputs=["output", "value_index"])
def passed_on(*inputs: Tensor) -> Sequence[Tensor]:
    """What remains of these ops, once their loops and branches are raised."""
    return inputs


@converts(*guards.SWITCHES, outputs=["output_false", "output_true"])
def switch_side(x: Tensor, predicate: Tensor) -> Tensor:
    with x.graph.control_dependencies([predicate]):
        return identity(x)


@converts(frames.LOOP, ignoring=["Tout"])
def raised_loop(*inputs: Tensor, site: Site, body: Body) -> Node:
    count = len(body.results) - 1

    def step(*state: Tensor) -> Sequence[Tensor]:
        return site.scope.build(body, [*state, *inputs[count:]]).outputs

    return _with_effects(add_loop(site.graph, inputs[:count], step), ())


@converts(branches.COND, ignoring=["Tout"])
def raised_cond(predicate: Tensor, *, site: Site, sides: tuple[Body, Body]) -> Node:
    def build(side: Body) -> Sequence[Tensor]:
        return site.scope.build(side, ()).outputs

    return _with_effects(add_cond(predicate, [functools.partial(build, s) for s in sides]), ())


@converts(branches.GUARDED, ignoring=["Tout"])
def guarded(predicate: Tensor, *, site: Site, body: Body, taken_if: bool) -> Node:
    results: list[Tensor] = []

    def taken() -> Sequence[Tensor]:
        results.extend(site.scope.build(body, ()).outputs)
        return results

    def passed_over() -> Sequence[Tensor]:
        return [_of_same_sizes(x) for x in results]

    return _with_effects(add_cond(predicate if taken_if else ~predicate, [taken, passed_over]), ())


def _of_same_sizes(x: Tensor) -> Tensor:
    """A stand-in that keeps the known sizes, which the later parts of the branch may need."""
    if x.type.items or not x.shape:
        return stand_in(x.graph, x.type)
    return broadcast_to(stand_in(x.graph, x.type.with_dims(())), [n or 0 for n in x.shape])


@converts(TRAINING)
def training(*, site: Site) -> Tensor:
    return site.graph.training


@converts(guards.PRESENT)
def present(*, site: Site) -> Tensor:
    return site.graph.constant(True)


@converts(guards.FIRST_PRESENT, ignoring=["Tout"])
def first_present(*inputs: Tensor, site: Site) -> Sequence[Tensor]:
    values, flags = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    index = site.graph.constant(len(flags), INT32)
    for place in reversed(range(len(flags))):
        index = maths.where(flags[place], place, index)
    chosen = add_cond(index, [functools.partial(list, [x]) for x in values])
    return [*chosen.outputs, index, index < len(flags)]
