"""Chains the passes that reduce a row and then use its total, as a layer norm's do.

They become one step, which takes a few rows through all of them while those are in cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.compiler.passes.fusion import operands_of
from headrace.compiler.passes.multi_output_fusion import reduced_span, sections, walked_dims
from headrace.functional.tensor import Node
from headrace.ir.sizes import product
from headrace.ir.types import Dims
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.reduce.reduction import Reduce

# Shorter rows leave a vector empty. Longer ones do not fit the stack, and are split among threads.
_LENGTHS = range(16, 4097)
_MAX_NODES = 32
_MAX_PASSES = 6


def chain_rows(
    groups: Sequence[tuple[Node, ...]], compiles: Callable[[Node], bool]
) -> list[tuple[Node, ...]]:
    """The groups of one block, of which some neighbours are joined."""
    done: list[tuple[Node, ...]] = []
    chain: tuple[Node, ...] = ()
    for group in groups:
        plain = all(isinstance(node.op, Elementwise | Reduce) and compiles(node) for node in group)
        if not group[0].inputs and not group[0].bodies:  # a weight, which may come first
            done.append(group)
        elif plain and chain and _continues(chain, group):
            chain += group
        else:
            done.append(chain)
            chain = group if plain and _has_rows(group) else ()
            done.append(() if chain else group)
    return [group for group in (*done, chain) if group]


def passes_of(nodes: Sequence[Node]) -> list[list[Node]]:
    """Cuts where the walked sizes change, and before a node that needs a total."""
    passes = [[nodes[0]]]
    for node in nodes[1:]:
        last = passes[-1]
        waits = any(isinstance(x.producer.op, Reduce) and x.producer in last for x in node.inputs)
        if waits or walked_dims(node) != walked_dims(last[0]):
            passes.append([])
        passes[-1].append(node)
    return passes


def rows_and_columns(dims: Dims, chain: Sequence[Node]) -> tuple[Dims, Dims]:
    """Cuts sizes where the chain's first reduction begins."""
    first = next(node for node in chain if isinstance(node.op, Reduce))
    rank = len(first.inputs[0].type.known_dims)
    return sections(dims, rank, range(reduced_span(first).start, rank))[:2]


def _has_rows(group: Sequence[Node]) -> bool:
    reduction = next((node for node in group if isinstance(node.op, Reduce)), None)
    if reduction is None:
        return False
    dims = reduction.inputs[0].type.known_dims
    _, row, inner = map(product, sections(dims, len(dims), reduced_span(reduction)))
    return inner == 1 and isinstance(row, int) and row in _LENGTHS


def _continues(chain: Sequence[Node], group: Sequence[Node]) -> bool:
    whole, own, nodes = walked_dims(chain[0]), walked_dims(group[0]), (*chain, *group)
    assert whole is not None
    rows, columns = rows_and_columns(whole, chain)
    operands = operands_of(group)
    if own not in (whole, rows + (1,) * len(columns)) or len(nodes) > _MAX_NODES:
        return False
    spans = {reduced_span(node) for node in nodes if isinstance(node.op, Reduce)}
    return (
        len(spans) == 1
        and len(passes_of(chain)) < len(passes_of(nodes)) <= _MAX_PASSES
        and any(x.producer in chain for x in operands)
        and all(x.ndim == len(whole) for x in operands if x.producer in chain)
        and all(
            part == full or all(size == 1 for size in part)
            for x in operands
            for part, full in zip(
                rows_and_columns(x.type.known_dims, chain), (rows, columns), strict=True
            )
        )
    )
