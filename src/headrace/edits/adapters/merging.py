"""`hr.edit.merge_adapters`."""

from __future__ import annotations

from collections import defaultdict

from headrace.edits.adapters.kernels import Kernel, kernel_of
from headrace.edits.quantization.dequantizing import dequantize
from headrace.edits.sources import remove_with_dependents
from headrace.edits.transaction import editing
from headrace.errors import GraphError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ops.operands import apply
from headrace.ops.shape.views import behind_identities
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable


def merge_adapters(graph: Builder) -> None:
    """Adds each low-rank adapter's product to its kernel, and removes the adapters.

    The graph regains its original structure and speed, so `g.save(path, like=source)` can write it
    in its original format. If a kernel is quantised, all weights become floats, as after
    `dequantize`. Saving with `like=` quantises them again, and so does `quantize`.

    Args:
        graph: The graph to change, in place.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> y = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 2, name="head")
        >>> factors = hr.edit.add_adapters(g, rank=1)
        >>> hr.edit.merge_adapters(g)
        >>> list(g.variables)
        ['head/kernel', 'head/bias']
    """
    if not graph.ir.metadata.adapters:
        raise GraphError("The graph has no adapters. Add some with hr.edit.add_adapters.")
    with editing(graph):
        graph.ir.outputs = dict(graph.outputs)
        if any(kernel.is_widened for kernel in _kernels(graph).values()):
            dequantize(graph)
        adapters, kernels = graph.ir.metadata.adapters, _kernels(graph)
        sharing: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        for y, adapter in adapters.items():
            sharing[adapter.down].append(y)
        for results in sharing.values():
            _, down, up, scale = adapters[results[0]]
            _fold(graph, [kernels[y] for y in results], down.value @ up.value * scale.value)
        doomed = {x.producer for adapter in adapters.values() for x in adapter}
        for y, kernel in kernels.items():
            y.producer.op = kernel.product.op
            y.producer.connect(kernel.product.inputs)
            doomed.add(kernel.product)
        graph.ir.metadata.adapters = {}
        graph.ir.reorder()
        remove_with_dependents(graph, doomed)


def _kernels(graph: Builder) -> dict[Tensor, Kernel]:
    """By the results of their layers."""
    found = {}
    for y, adapter in graph.ir.metadata.adapters.items():
        kernel = kernel_of(behind_identities(adapter.frozen).producer)
        total = behind_identities(y).producer
        if kernel is None or total.kind != "add" or total.inputs[0] is not adapter.frozen:
            raise GraphError(
                f"An edit has changed the layer '{y.name}', so its adapter cannot be merged. "
                "Merge before that edit."
            )
        found[y] = kernel
    return found


def _fold(graph: Builder, kernels: list[Kernel], change: Array) -> None:
    """Into the source that they share. If other nodes read that too, they get a copy."""
    first, source = kernels[0], kernels[0].source
    values = (source.value + first.as_stored(change)).astype(source.dtype, order="C")
    if not set(first.readers()) <= {x.product for x in kernels}:
        x = graph.constant(values, name=graph.ir.names.generated(f"{source.name}/merged"))
        for kernel in kernels:
            with graph.ir.inside(kernel.product.block):
                y = x
                for step in reversed(kernel.steps):
                    y = apply(step.op, y, *step.inputs[1:])
            kernel.product.connect((kernel.product.inputs[0], y))
    elif isinstance(op := source.producer.op, Variable):
        op.storage.replace(values)
    else:
        source.producer.op = Constant(values)
