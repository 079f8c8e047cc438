"""Lowers attention and its gradient.

Where only the run knows if there is one query, both forms of the forward pass are launched.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace.backends.cpu.kernels.attention import backward, decoding
from headrace.backends.cpu.kernels.attention.problem import Problem, Stage, Strides
from headrace.backends.cpu.kernels.attention.tiled import TiledAttention, choose_blocks
from headrace.backends.cpu.kernels.elementwise import Map
from headrace.backends.cpu.kernels.formula import Formula, Result, Term
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.ops.elementwise import broadcast_strides
from headrace.backends.cpu.lowering.registry import lowers, lowers_step
from headrace.backends.cpu.passes.cache_fusion import CachedAttention
from headrace.compiler.passes import attention
from headrace.compiler.passes.attention import picked
from headrace.compiler.passes.attention_backward import AttentionBackward
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir.sizes import Dim, if_equal, if_negative, product
from headrace.ir.types import Dims, strides_of
from headrace.ops.shape.concat import Concat


def _strides(x: Tensor, order: attention.Order | None, target: Dims) -> Strides:
    """Those that read x, with its axes in an order, as if it had the `target` sizes."""
    dims, strides = x.type.known_dims, strides_of(x.type.known_dims)
    if order is not None:
        dims, strides = picked(dims, order, 1), picked(strides, order, 0)
    *batch, row, column = broadcast_strides(dims, target, strides)
    return Strides(tuple(batch), 0, row, column)


class _Layout:
    """The strides of a node's operands, with the heads that share their keys set apart."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, attention.Attention)
        self._node, self._op = node, node.op
        batch = node.op.sizes[:-2]
        self._axis, self.group = node.op.repeat or self._shared_axis()
        self.batch = tuple(n // self.group if i == self._axis else n for i, n in enumerate(batch))

    def _shared_axis(self) -> tuple[int, int]:
        """The last axis along which keys and values are both broadcast, and its size."""
        keys, values = self.dims(1), self.dims(2)
        for axis, size in reversed(list(enumerate(self._op.sizes[:-2]))):
            if isinstance(size, int) and size > 1 and keys[axis] == values[axis] == 1:
                return axis, size
        return -1, 1

    def dims(self, operand: int) -> Dims:
        return picked(self._node.inputs[operand].type.known_dims, self._op.orders[operand], 1)

    def of_heads(self, x: Tensor, order: attention.Order | None, *matrix: Dim) -> Strides:
        """For an operand that each head has for itself."""
        batch, _, row, column = _strides(x, order, (*self._op.sizes[:-2], *matrix))
        head = batch[self._axis] if self.group > 1 else 0
        steps = (step * self.group if i == self._axis else step for i, step in enumerate(batch))
        return Strides(tuple(steps), head, row, column)

    def of_groups(self, x: Tensor, operand: int, rows: Dim | None = None) -> Strides:
        """For keys or values, or a part of them, with a row for each key."""
        *outer, a, b = self._op.orders[operand]
        order = (*outer, b, a) if operand == 1 else (*outer, a, b)
        dims = picked(x.type.known_dims, order, 1)
        target = (*self.batch, dims[-2] if rows is None else rows, dims[-1])
        strides = picked(strides_of(x.type.known_dims), order, 0)
        *batch, row, column = broadcast_strides(dims, target, strides)
        return Strides(tuple(batch), 0, row, column)

    def problem(self) -> Problem:
        op, inputs, (output,) = self._op, self._node.inputs, self._node.outputs
        count, value_size = op.sizes[-2:]
        key_size, length = self.dims(0)[-1], self.dims(2)[-2]
        assert isinstance(key_size, int) and isinstance(value_size, int)

        def stage(planned: attention.Stage) -> Stage:
            operands = [inputs[place] for place in planned.operands]
            dtypes = (output.dtype, *(x.dtype for x in operands))
            terms = tuple(Term(*each) for each in planned.steps)
            last = Result(len(dtypes) + len(terms) - 1 if terms else 0, output.dtype)
            strides = tuple(self.of_heads(x, None, count, length) for x in operands)
            return Stage(Formula(dtypes, terms, (last,)), strides)

        written = tuple(map(op.orders[3].index, range(len(op.sizes))))
        return Problem(
            output.dtype,
            self.batch,
            self.group,
            count,
            length,
            key_size,
            value_size,
            self.of_heads(output, written, count, value_size),
            self.of_heads(inputs[0], op.orders[0], count, key_size),
            self.of_groups(inputs[1], 1, length),
            self.of_groups(inputs[2], 2),
            op.scale,
            stage(op.before),
            stage(op.after),
        )


def _decodes(problem: Problem) -> Dim:
    """1 where the kernels for one query serve, and else 0."""
    # Self-attention without a cache hardly ever has one query, so that code is not compiled.
    if problem.query_count == problem.key_count:
        return 0
    if problem.keys.column != 1 or problem.values.column != 1:
        return 0
    is_short = if_negative(decoding.MOST_KEYS - problem.key_count, 0, 1)
    return if_equal(problem.query_count, 1) * is_short


@lowers(attention.Attention)
def attend(context: Context, step: Step, *_: object) -> None:
    _attend(context, step.node, ())


@lowers_step(CachedAttention)
def attend_to_cache(context: Context, step: CachedAttention) -> None:
    *concats, node = step.nodes
    for concat in concats:
        context.allocate(concat.outputs[0])
    _attend(context, node, concats)
    context.release(x for x in node.inputs[1:3] if x not in step.outputs)


def _attend(context: Context, node: Node, concats: Sequence[Node]) -> None:
    op, layout = node.op, _Layout(node)
    assert isinstance(op, attention.Attention)
    problem = layout.problem()
    decodes = _decodes(problem)
    sizes = (problem.key_size, problem.value_size) if concats else ()
    for cache, size in zip(node.inputs[1:], sizes, strict=False):  # the tasks must copy it once
        read = product(problem.batch) * problem.key_count * size
        decodes *= if_equal(read, cache.type.count) * if_negative(read - 1, 0, 1)
    pointers = [context.allocate(node.outputs[0]), *map(context.pointer, node.inputs)]
    if decodes != 0:
        _decode(context, layout, problem, concats, pointers, decodes)
    if decodes != 1:
        for concat in concats:
            _join(context, concat, 1 - decodes)
        blocks = choose_blocks(context.target, problem, context.program.threads)
        blocks = blocks._replace(tasks=blocks.tasks * (1 - decodes))
        kernel = TiledAttention(problem, blocks, op.before.is_monotone, op.zeroes_nan)
        context.launch(kernel, *pointers)


def _decode(
    context: Context,
    layout: _Layout,
    problem: Problem,
    concats: Sequence[Node],
    pointers: Sequence[int],
    wanted: Dim,
) -> None:
    output, queries, keys, values, *others = pointers
    split = len(problem.before.strides)
    chunks = decoding.choose_chunks(context.target, problem, wanted)
    passes = (
        (decoding.ScoreKeys, keys, [queries, *others[:split]]),
        (decoding.MixValues, values, others[split:]),
    )
    count = wanted * product(problem.batch) * problem.group * chunks.number * chunks.record
    with context.temporary(count * problem.dtype.itemsize) as records:
        for operand, (kernel, cache, own) in enumerate(passes, 1):
            parts, sources = None, concats[operand - 1].inputs if concats else ()
            if sources:
                old, new = (layout.of_groups(x, operand) for x in sources)
                old_count = sources[0].type.known_dims[_axis(concats[operand - 1])]
                parts = decoding.Parts(old, new, old_count)
            caches = cache, *map(context.pointer, sources)
            context.launch(kernel(problem, chunks, parts), records, *caches, *own)
        context.launch(decoding.SumChunks(problem, chunks), records, output)


def _axis(concat: Node) -> int:
    assert isinstance(concat.op, Concat)
    return concat.op.axis % len(concat.outputs[0].type.known_dims)


def _join(context: Context, concat: Node, wanted: Dim) -> None:
    """A concat by itself, where a size is 1."""
    (joined,), axis = concat.outputs, _axis(concat)
    dims, target = joined.type.known_dims, context.pointer(joined)
    rows = wanted * product(dims[:axis])
    for part in concat.inputs:
        width = part.type.known_dims[axis] * product(dims[axis + 1 :])
        strides = [(product(dims[axis:]), 1), (width, 1)]
        kernel = Map.over(Formula.copy(joined.dtype), (rows, width), strides)
        context.launch(kernel, target, context.pointer(part))
        target = context.moved(target, width * joined.dtype.itemsize)


@lowers(AttentionBackward)
def gradients(context: Context, step: Step, op: AttentionBackward, *inputs: Tensor) -> None:
    problem = _gradients(op, inputs, step.outputs)
    scratch = backward.choose_scratch(context.target, problem, context.program.threads)
    pointers = [*map(context.allocate, step.outputs), *map(context.pointer, inputs)]
    count = scratch.spills * scratch.tasks * scratch.size
    with context.temporary(count * problem.dtype.itemsize) as spilled:
        kernel = backward.AttentionGradients(problem, scratch, product(problem.batch))
        context.launch(kernel, spilled, *pointers)


def _gradients(
    op: AttentionBackward, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> backward.Gradients:
    (*batch, queries, keys), dtype, factors = op.sizes, outputs[0].dtype, iter(inputs)

    def factor(x: Tensor, order: attention.Order, rows: Dim) -> tuple[int, Strides]:
        size = picked(x.type.known_dims, order, 1)[-1]
        assert isinstance(size, int)
        return size, _strides(x, order, (*batch, rows, size))

    sources, sinks, values = [], [], list(dict.fromkeys(sink.value for sink in op.sinks))
    for orders, scale in op.sources:
        size, left = factor(next(factors), orders[0], queries)
        sources.append(
            backward.Source(size, scale, left, factor(next(factors), orders[1], keys)[1])
        )
    for (value, by_keys, order, scale, written), output in zip(op.sinks, outputs, strict=True):
        summed, rows = (queries, keys) if by_keys else (keys, queries)
        size, read = factor(next(factors), order, summed)
        _, stored = factor(output, tuple(map(written.index, range(len(written)))), rows)
        sinks.append(backward.Sink(values.index(value), by_keys, size, scale, read, stored))
    operands = list(factors)
    formula = Formula(
        (*[dtype] * (2 + len(sources)), *(x.dtype for x in operands)),
        tuple(Term(*each) for each in op.steps),
        tuple(Result(value, dtype) for value in values),
    )
    strides = tuple(_strides(x, None, op.sizes) for x in operands)
    parts = tuple(sources), strides, formula, op.logits, op.summand, tuple(sinks)
    return backward.Gradients(dtype, tuple(batch), queries, keys, *parts)
