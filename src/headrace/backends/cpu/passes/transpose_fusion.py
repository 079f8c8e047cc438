"""Transpose fusion: a product reads a large transposed right operand where it lies."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.backends.cpu.kernels.gemm.caching import outgrows_cache
from headrace.compiler.fused_steps import WithPrologue, operands_of
from headrace.compiler.passes.fusion import Results
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.shape.transpose import Transpose

_LEAST_ELEMENTS = 1 << 14


class TransposingProduct(WithPrologue):
    """A swap of the last two axes, the product whose right operand it is, and an epilogue."""


def fuse_transposes(steps: Sequence[Step], results: Results) -> list[Step]:
    """The steps of one block, with each such transpose moved into its product."""
    swaps = {x.node: x for x in steps if not x.fallback and _swaps_last_axes(x.node)}
    placed: dict[Step, Step | None] = {}
    for step in steps:
        if step.fallback or type(step.anchor.op) is not MatMul:
            continue
        a, b, *_ = step.anchor.inputs
        if b.producer not in swaps or b in results or len(b.readers) != 1 or a is b:
            continue
        # The output may overwrite what an epilogue reads.
        is_apart = b.producer.inputs[0] not in operands_of(step.epilogue)
        if is_apart and _is_large(b):
            placed[swaps[b.producer]] = None
            placed[step] = TransposingProduct((b.producer, *step.nodes))
    return [joined for step in steps if (joined := placed.get(step, step))]


def _is_large(b: Tensor) -> bool:
    """Whether a kernel may pack it, which it can do from either side."""
    if b.dtype.kind == "f" and (b.type.static_count or 0) >= _LEAST_ELEMENTS and b.ndim == 2:
        return True
    return outgrows_cache(b.dtype, *b.type.known_dims[-2:], transposed=True) != 0


def _swaps_last_axes(node: Node) -> bool:
    if not isinstance(node.op, Transpose):
        return False
    rank = len(node.op.order)
    return node.op.order == (*range(rank - 2), rank - 1, rank - 2)
