"""Prologue fusion: a depthwise convolution or a pooling converts bytes as it loads them."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.backends.cpu.kernels.levels import Centre
from headrace.compiler.fused_steps import WithPrologue
from headrace.compiler.passes.fusion import Results
from headrace.compiler.plan import Step
from headrace.ops.conv.convolution import DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.quantization import Dequantize


class WindowOfLevels(WithPrologue):
    """The conversion of levels to floats, the window that reads those, and an epilogue."""


def fuse_prologues(steps: Sequence[Step], results: Results) -> list[Step]:
    """The steps of one block, with each conversion that stands alone moved into its window."""
    conversions = {step.node: step for step in steps if _is_conversion(step)}
    placed: dict[Step, Step | None] = {}
    for step in steps:
        if step.fallback or not isinstance(step.anchor.op, DepthwiseConv | Pool):
            continue
        x, *others = step.anchor.inputs
        is_own = x not in results and len(x.readers) == 1 and x not in others
        if is_own and x.producer in conversions:
            placed[conversions[x.producer]] = None
            placed[step] = WindowOfLevels((x.producer, *step.nodes))
    return [joined for step in steps if (joined := placed.get(step, step))]


def _is_conversion(step: Step) -> bool:
    if step.fallback or len(step.nodes) > 1 or not isinstance(step.node.op, Centre | Dequantize):
        return False
    return all(x.type.count == 1 for x in step.node.inputs[1:])
