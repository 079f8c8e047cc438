"""Row-wise fusion: chains the loops that reduce a row and use its total, as a layer norm's do.

They become one step, which takes a few rows through all of them while those are in cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.compiler.fused_steps import (
    LoopStep,
    ReductionLoop,
    loop_over,
    operands_of,
    sections,
    walked_dims,
)
from headrace.compiler.passes.fusion import Results
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node
from headrace.ir.sizes import product
from headrace.ir.types import Dims
from headrace.ops.reduce.reduction import Reduce

# Shorter rows leave a vector empty. Longer ones do not fit the stack, and are split among threads.
_LENGTHS = range(16, 4097)
_MAX_NODES = 32
_MAX_PASSES = 6


@dataclass(eq=False)
class RowChain(Step):
    """Loops over the same rows. Each walks the elements of a row, or only its totals."""

    dims: Dims
    axes: range  # of a row, as its reductions combine them
    passes: tuple[LoopStep, ...]

    def rows_and_columns(self, dims: Dims) -> tuple[Dims, Dims]:
        """An operand's sizes, cut where a row begins."""
        return sections(dims, len(self.dims), range(self.axes.start, len(self.dims)))[:2]


def chain_rows(steps: Sequence[Step], results: Results) -> list[Step]:
    """The steps of one block, of which some neighbours are joined."""
    done: list[Step] = []
    chain: RowChain | None = None  # with one pass, the last step is still that pass itself
    for step in steps:
        if not step.anchor.inputs and not step.anchor.bodies:  # a weight, which may come first
            done.insert(len(done) - bool(chain), step)
        elif chain and (longer := _extended(chain, step)):
            done[-1] = chain = longer
        else:
            done.append(step)
            chain = _started(step)
    return done


def _started(step: Step) -> RowChain | None:
    if not isinstance(step, ReductionLoop):
        return None
    _, row, inner = map(product, sections(step.dims, len(step.dims), step.axes))
    has_rows = inner == 1 and isinstance(row, int) and row in _LENGTHS
    return RowChain(step.nodes, step.dims, step.axes, (step,)) if has_rows else None


def _extended(chain: RowChain, step: Step) -> RowChain | None:
    if not isinstance(step, LoopStep) or any(node.has_effect for node in step.nodes):
        return None
    rows, columns = chain.rows_and_columns(chain.dims)
    nodes, operands = chain.nodes + step.nodes, operands_of(step.nodes)
    if step.dims not in (chain.dims, rows + (1,) * len(columns)) or len(nodes) > _MAX_NODES:
        return None
    passes = _passes_of(nodes)
    fits = (
        (not isinstance(step, ReductionLoop) or step.axes == chain.axes)
        and len(chain.passes) < len(passes) <= _MAX_PASSES
        and any(x.producer in chain.nodes for x in operands)
        and all(x.ndim == len(chain.dims) for x in operands if x.producer in chain.nodes)
        and all(
            part == full or all(size == 1 for size in part)
            for x in operands
            for part, full in zip(
                chain.rows_and_columns(x.type.known_dims), (rows, columns), strict=True
            )
        )
    )
    return RowChain(nodes, chain.dims, chain.axes, passes) if fits else None


def _passes_of(nodes: Sequence[Node]) -> tuple[LoopStep, ...]:
    """The loops, cut where the walked sizes change and before a node that needs a total."""
    passes = [[nodes[0]]]
    for node in nodes[1:]:
        last = passes[-1]
        waits = any(isinstance(x.producer.op, Reduce) and x.producer in last for x in node.inputs)
        if waits or walked_dims(node) != walked_dims(last[0]):
            passes.append([])
        passes[-1].append(node)
    return tuple(map(loop_over, passes))
