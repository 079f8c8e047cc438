"""`hr.edit.add_adapters`."""

from __future__ import annotations

import math
from collections.abc import Hashable

from headrace.edits.adapters.kernels import Kernel, kernels_in
from headrace.edits.quantization.dequantizing import dequantize_activations
from headrace.edits.rewiring import redefine
from headrace.edits.selecting import Selection, matches
from headrace.edits.transaction import editing
from headrace.edits.weights import weights_and_fixtures
from headrace.errors import GraphError, quoted
from headrace.functional import init
from headrace.functional.builder import Builder, is_size, listed
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64
from headrace.ir.metadata import Adapter
from headrace.ops.conv.convolution import Conv
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply
from headrace.ops.quantization import Rounding
from headrace.ops.state.variables import storage_of


def add_adapters(
    graph: Builder, which: Selection = None, *, rank: int = 8, alpha: float | None = None
) -> dict[str, Tensor]:
    """Adds trainable low-rank adapters (LoRA) to kernels, and freezes all other variables.

    The adapters start at zero. Quantised kernels stay quantised, but activations are no longer
    rounded. After training, `merge_adapters` folds the adapters into the kernels.

    Args:
        graph: The graph to change, in place.
        which: Names, glob patterns or scopes of the kernels or of their layers. By default all
            dense layers and ungrouped convolutions are adapted, except an output layer that is tied
            to an embedding.
        rank: The inner dimension of each adapter's two factors.
        alpha: The factors' product is scaled by `alpha / rank`. By default the scale is 1.

    Returns:
        The new variables, by name.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> y = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 2, name="head")
        >>> list(hr.edit.add_adapters(g, "head", rank=1))
        ['head/kernel/adapter/down', 'head/kernel/adapter/up']
    """
    if not is_size(rank) or rank < 1:
        raise GraphError(f"rank must be a positive integer, not {rank!r}.")
    if alpha is not None and not (isinstance(alpha, int | float) and 0 < alpha < math.inf):
        raise GraphError(f"alpha must be a positive number or None, not {alpha!r}.")
    sources = _chosen(graph, which)
    with editing(graph):
        if any(isinstance(node.op, Rounding) for node in graph.ir.nodes):
            dequantize_activations(graph)  # or no gradient would pass a quantised layer
        _freeze_variables(graph)
        factors: dict[Hashable, tuple[Tensor, Tensor, Tensor]] = {}
        for kernel in (x for x in kernels_in(graph) if x.source in sources):
            if kernel.layout not in factors:
                factors[kernel.layout] = _factors(graph, kernel, rank, (alpha or rank) / rank)
            _attach(graph, kernel, *factors[kernel.layout])
    return {x.name: x for down, up, _ in factors.values() for x in (down, up)}


def _chosen(graph: Builder, which: Selection) -> set[Tensor]:
    """The sources of the kernels. A pattern passes over those that have an adapter already."""
    own = _factors_in(graph)
    kernels = [x for x in kernels_in(graph) if x.source not in own]
    frozen = {adapter.frozen.producer for adapter in graph.ir.metadata.adapters.values()}
    adapted = {x.source for x in kernels if x.product in frozen}
    free = [x for x in kernels if x.source not in adapted]
    if which is None:
        fixtures = weights_and_fixtures(graph)[1] | set(graph.ir.metadata.literals)
        chosen = {x.source for x in free if x.source not in fixtures and not _is_table(x)}
    else:
        chosen = set()
        for key in listed(which):
            chosen |= _named(key if isinstance(key, str) else graph[key].name, free, kernels)
    if not chosen:
        raise GraphError("There is no dense layer or convolution that can be given an adapter.")
    return chosen


def _named(key: str, free: list[Kernel], kernels: list[Kernel]) -> set[Tensor]:
    def among(kernels: list[Kernel]) -> set[Tensor]:
        return {x.source for x in kernels if any(y == key or matches(y, key) for y in x.names())}

    if found := among(free):
        return found
    if among(kernels):
        raise GraphError(f"'{key}' has adapters already. Fold them in with hr.edit.merge_adapters.")
    examples = quoted(dict.fromkeys(y for x in free[:3] for y in (x.source.name, x.product.name)))
    raise GraphError(
        f"No dense layer or convolution has the name, the scope or the pattern '{key}'. A pattern "
        f"must match a whole name, as '*q_proj*' does. Some names are {examples}."
    )


def _is_table(kernel: Kernel) -> bool:
    """An output layer that is tied to the embeddings could not be merged without a copy."""
    return any(isinstance(node.op, Gather) for node in kernel.readers())


def _factors_in(graph: Builder) -> set[Tensor]:
    return {
        x for adapter in graph.ir.metadata.adapters.values() for x in (adapter.down, adapter.up)
    }


def _freeze_variables(graph: Builder) -> None:
    """As a frozen layer's are, so `hr.edit.unfreeze` makes them trainable again."""
    own = _factors_in(graph)
    for x in graph.variables.values():
        if (storage := storage_of(x)).trainable and x not in own:
            storage.trainable, storage.settings = False, {**storage.settings, "role": "frozen"}


def _factors(
    graph: Builder, kernel: Kernel, rank: int, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    *inputs, outputs = kernel.shape
    dtype = FLOAT64 if kernel.product.outputs[0].dtype == FLOAT64 else FLOAT32
    limit = 1 / math.sqrt(math.prod(inputs))
    with graph.ir.names.under(f"{graph.ir.names.generated(f'{kernel.source.name}/adapter')}/"):
        start = init.uniform(-limit, limit)
        down = graph.variable("down", shape=[*inputs, rank], dtype=dtype, init=start)
        up = graph.variable("up", shape=[rank, outputs], dtype=dtype, init=init.zeros())
        return down, up, graph.constant(scale, dtype, name="scale")


def _attach(graph: Builder, kernel: Kernel, down: Tensor, up: Tensor, scale: Tensor) -> None:
    """The layer's result keeps its name."""
    node, scope = kernel.product, down.name.removesuffix("down")
    (y,), x = node.outputs, node.inputs[0]
    with graph.ir.inside(node.block), graph.ir.names.under(scope):
        with graph.control_dependencies(node.control_inputs):
            frozen = apply(node.op, *node.inputs)
        wide = x if x.dtype == down.dtype else x.astype(down.dtype)
        narrow = apply(node.op, wide, down) if isinstance(node.op, Conv) else wide @ down
        change = (narrow * scale) @ up
        redefine(y, frozen + (change if change.dtype == y.dtype else change.astype(y.dtype)))
    graph.ir.metadata.adapters[y] = Adapter(frozen, down, up, scale)
