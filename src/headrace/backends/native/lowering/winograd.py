"""Lowers the convolutions for which Winograd's method pays."""

from __future__ import annotations

from collections.abc import Callable

from headrace.backends.host import run_node
from headrace.backends.native.kernels.cook_toom import FilterAtPoints
from headrace.backends.native.kernels.packing import PackPanels
from headrace.backends.native.kernels.window import axes_of
from headrace.backends.native.kernels.winograd import Patching, Winograd
from headrace.backends.native.kernels.winograd_choice import choose_patching
from headrace.backends.native.lowering.context import Context
from headrace.backends.native.lowering.formulas import epilogue_of
from headrace.backends.native.lowering.places import Reader, writer
from headrace.backends.native.machine.memory import Frame
from headrace.graph.dtypes import FLOAT32
from headrace.graph.sizes import ceil_divide, product
from headrace.ops.tensor import Tensor
from headrace.ops.windows import Conv
from headrace.planning.plan import Step
from headrace.planning.simplify import is_known, weight_of


def patching_for(context: Context, step: Step, op: Conv, filter: Tensor) -> Patching | None:
    is_plain = op.groups == 1 and {*op.sliding.strides, *op.sliding.dilations} == {1}
    if not (is_plain and op.sliding.rank == 2 and is_known(filter) and filter.dtype == FLOAT32):
        return None
    height, width, channels, columns = _shape(filter)
    pixels = step.nodes[0].outputs[0].type.known_dims[:-1]
    return choose_patching(context.target, pixels, (height, width), channels, columns)


def winograd(
    context: Context, step: Step, op: Conv, x: Tensor, filter: Tensor, patching: Patching
) -> None:
    images, *counts, _ = step.nodes[0].outputs[0].type.known_dims
    *window, channels, columns = _shape(filter)
    down, along = axes_of(op.sliding, x.type.known_dims[1:-1], counts, window)
    panels = PackPanels((1, patching.points * channels, columns), patching.columns, grouped=False)
    weights = context.prepared(filter, FilterAtPoints(patching.schemes), panels)
    # A rescue reads the inputs again, so none is overwritten.
    epilogue, finishing = epilogue_of(context, step, in_place=False)
    patches = (images, *map(ceil_divide, counts, (each.outputs for each in patching.schemes)))
    kernel = Winograd(down, along, channels, columns, patching, patches, product(patches), epilogue)
    with context.rescued_by(_node_by_node(context, step)) as rescue:
        context.launch(kernel, context.pointer(x), weights, *finishing, on_failure=rescue)


def _shape(known: Tensor) -> list[int]:
    return [size or 0 for size in known.shape or ()]


def _node_by_node(context: Context, step: Step) -> Callable[[Frame], None]:
    def reader(x: Tensor) -> Reader:
        if not is_known(x):
            return context.readers([x])[0]
        weight = weight_of(x, context.weights)  # computed only if it is ever needed
        return lambda frame: weight.array()

    readers, (output,) = {x: reader(x) for x in step.inputs}, step.outputs
    at_hand = {size: context.program.size(size) for size in output.type.known_dims}
    write = writer(context.program, context.place(output), output.type, at_hand)

    def run(frame: Frame) -> None:
        values = {x: read(frame) for x, read in readers.items()}
        for node in step.nodes:
            (values[node.outputs[0]],) = run_node(node, [values[x] for x in node.inputs])
        write(frame, values[output])

    return run
