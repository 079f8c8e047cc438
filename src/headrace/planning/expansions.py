"""Ops that a plan replaces by simpler ones, once ranks are known, so that they need no kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace.errors import MAX_RANK
from headrace.graph.op import Checker, Op
from headrace.graph.sizes import Dim, product
from headrace.ops import elementwise, functions, reductions
from headrace.ops.creation import Iota
from headrace.ops.joining import concat
from headrace.ops.layout import Pad, SumTo, SwapLast, Tile, Transpose, broadcast_to, moveaxis
from headrace.ops.operands import apply
from headrace.ops.random_ops import MIX, UINT64, RandomBits
from headrace.ops.slicing import PICK, Slice, Split, Unstack, flip
from headrace.ops.sources import Constant
from headrace.ops.tensor import Node, Tensor
from headrace.ops.views import expand_dims, reshape, squeeze
from headrace.ops.windows import DepthwiseConv, Pool, Sliding

if TYPE_CHECKING:
    from headrace.planning.simplify import Simplifier

Expansion: TypeAlias = Callable[..., "tuple[Tensor, ...] | Tensor | None"]

_EXPANSIONS: dict[type[Op], Expansion] = {}


def expand(graph: Simplifier, node: Node) -> tuple[Tensor, ...] | None:
    expansion = _EXPANSIONS.get(type(node.op))
    if expansion is None or any(x.type.dims is None for x in (*node.inputs, *node.outputs)):
        return None
    result = expansion(graph, node.op, node.outputs[0].type.known_dims, *node.inputs)
    return (result,) if isinstance(result, Tensor) else result


def _expands(op: type[Op]) -> Callable[[Expansion], Expansion]:
    """Registers a function of (graph, op, the first output's sizes, *inputs)."""
    return lambda expansion: _EXPANSIONS.setdefault(op, expansion)


def _part(g: Simplifier, x: Tensor, axis: int, start: Dim, stop: Dim, step: int = 1) -> Tensor:
    return apply(Slice((axis,), (step,)), x, g.sizes([start]), g.sizes([stop]))


@_expands(Split)
def _split(
    g: Simplifier, op: Split, _: Any, x: Tensor, *given: Tensor
) -> tuple[Tensor, ...] | None:
    if any(lengths.type.contents is None for lengths in given):
        return None
    lengths = op.lengths(Checker(), x.type.known_dims[op.axis], *(n.type for n in given))
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return tuple(_part(g, x, op.axis, start, stop) for start, stop in bounds)


@_expands(Unstack)
def _unstack(g: Simplifier, op: Unstack, _: Any, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(_part(g, x, op.axis, i, 0, PICK) for i in range(op.count))


@_expands(SwapLast)
def _swap_last(g: Simplifier, op: SwapLast, _: Any, x: Tensor) -> Tensor:
    return moveaxis(x, -1, -2)


@_expands(Transpose)
def _transpose(g: Simplifier, op: Transpose, dims: tuple[Dim, ...], x: Tensor) -> Tensor | None:
    """Two transposes are one, and one that moves only axes of size 1 is a reshape."""
    inner = x.producer.op
    if isinstance(inner, Transpose):
        return apply(Transpose(tuple(inner.order[axis] for axis in op.order)), *x.producer.inputs)
    moved = [axis for axis in op.order if x.type.known_dims[axis] != 1]
    return reshape(x, g.sizes(dims)) if moved == sorted(moved) else None


@_expands(Tile)
def _tile(
    g: Simplifier, op: Tile, dims: tuple[Dim, ...], x: Tensor, repeats: Tensor
) -> Tensor | None:
    counts = [count for count in repeats.type.contents or () if count is not None]
    if len(counts) != len(dims) or 2 * len(dims) > MAX_RANK:
        return None
    spread = expand_dims(x, range(0, 2 * len(dims), 2))
    interleaved = itertools.chain.from_iterable(zip(counts, x.type.known_dims, strict=True))
    return reshape(broadcast_to(spread, g.sizes(interleaved)), g.sizes(dims))


@_expands(Pad)
def _mirror(
    g: Simplifier, op: Pad, _: Any, x: Tensor, widths: Tensor, fill: Tensor
) -> Tensor | None:
    flat = [width for width in widths.type.contents or () if width is not None]
    if op.mode == "constant" or not flat:
        return None
    edge = int(op.mode == "reflect")
    for axis, size in enumerate(x.type.known_dims):
        before, after = flat[2 * axis : 2 * axis + 2]
        if before != 0 or after != 0:
            head = _part(g, x, axis, edge, edge + before)
            tail = _part(g, x, axis, size - edge - after, size - edge)
            x = concat([flip(head, axis=axis), x, flip(tail, axis=axis)], axis=axis)
    return x


@_expands(reductions.Reduce)
def _reduce(
    g: Simplifier, op: reductions.Reduce, dims: tuple[Dim, ...], x: Tensor
) -> Tensor | None:
    """Axes that are not neighbours are reduced run by run."""
    sizes = x.type.known_dims
    axes = sorted(axis for axis in op.reduced_axes(Checker(), len(sizes)) if sizes[axis] != 1)
    if not axes:
        return reshape(x, g.sizes(dims))
    run = list(itertools.takewhile(lambda axis: axis - axes[0] == axes.index(axis), axes))
    # Half precision has no kernel to gain, and would round or overflow between the runs.
    if len(run) == len(axes) or (x.dtype.kind in "fV" and x.dtype.itemsize < 4):
        return None
    for part in (run, axes[len(run) :]):
        x = apply(reductions.Reduce(op.name, tuple(part), True), x)
    return reshape(x, g.sizes(dims))


@_expands(SumTo)
def _sum_to(g: Simplifier, op: SumTo, dims: tuple[Dim, ...], x: Tensor, shape: Tensor) -> Tensor:
    """An axis that may or may not have been broadcast is cut in two, of which one has size 1."""
    sizes = x.type.known_dims
    parts: list[tuple[Dim, bool]] = []
    for size, kept in zip(sizes, (1,) * (len(sizes) - len(dims)) + dims, strict=True):
        if kept != size:
            parts.append((size // kept, True))
        parts += [(kept, False)] * (kept != 1)
    axes = [axis for axis, (_, summed) in enumerate(parts) if summed]
    cut = reshape(x, g.sizes(size for size, _ in parts))
    return reshape(reductions.sum(cut, axes), g.sizes(dims))


def _as_plane(sliding: Sliding) -> Sliding:
    padding = sliding.padding if sliding.padding == "same" else ((0, 0), *sliding.padding)
    return Sliding((1, *sliding.strides), (1, *sliding.dilations), padding)


@_expands(DepthwiseConv)
def _depthwise(
    g: Simplifier, op: DepthwiseConv, dims: tuple[Dim, ...], x: Tensor, filter: Tensor
) -> Tensor | None:
    """A line is a plane of one row, and a multiplier repeats each channel."""
    *window, _, multiplier = filter.type.known_dims
    if op.sliding.rank == 1:
        plane = apply(DepthwiseConv(_as_plane(op.sliding)), x[:, None], filter[None])
        return squeeze(plane, 1)
    if multiplier == 1:
        return None
    repeated = broadcast_to(expand_dims(x, -1), g.sizes([*x.type.known_dims, multiplier]))
    wide = reshape(repeated, g.sizes([*x.type.known_dims[:-1], dims[-1]]))
    return apply(op, wide, reshape(filter, g.sizes([*window, dims[-1], 1])))


@_expands(Pool)
def _pool(g: Simplifier, op: Pool, _: Any, x: Tensor) -> Tensor | None:
    """A window over the whole image is a reduction, and a line is a plane of one row."""
    space = x.type.known_dims[1:-1]
    if space == op.window and op.sliding.widths(space, op.window) == ((0, 0),) * len(space):
        reduce = reductions.max if op.name == "max_pool" else reductions.mean
        return reduce(x, range(1, len(space) + 1), keepdims=True)
    if op.sliding.rank == 1:
        return squeeze(apply(Pool(op.name, (1, *op.window), _as_plane(op.sliding)), x[:, None]), 1)
    return None


@_expands(RandomBits)
def _random_bits(
    g: Simplifier, op: RandomBits, dims: tuple[Dim, ...], shape: Tensor, key: Tensor
) -> Tensor:
    counters = apply(Iota(), g.sizes([product(dims)])[0])
    return apply(MIX, key, reshape(counters, g.sizes(dims)).astype(UINT64))


@_expands(elementwise.Function)
def _function(g: Simplifier, op: elementwise.Function, _: Any, *inputs: Tensor) -> Tensor | None:
    """Drops x * 1, x / 1 and x - 0, and writes a square as a product."""
    last = inputs[-1].producer.op
    if len(inputs) != 2 or not isinstance(last, Constant) or last.value.shape != ():
        return None
    neutral = {functions.MULTIPLY: 1, functions.DIVIDE: 1, functions.SUBTRACT: 0}
    if op in neutral and last.value == neutral[op]:
        return inputs[0]
    return inputs[0] * inputs[0] if op is functions.POW and last.value == 2 else None
