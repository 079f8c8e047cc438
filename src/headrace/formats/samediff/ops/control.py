"""Sources, assertions and tensor arrays. As in TensorFlow's, the flow of an array is the list."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.container import Role
from headrace.formats.samediff.registry import Ints, converts
from headrace.formats.samediff.translation import FLOW, SOURCES
from headrace.formats.tensorflow.ops import lists as tensorflow, sources
from headrace.formats.tensorflow.registry import REGISTERED
from headrace.functional import custom_gradient, effects
from headrace.functional.array import manipulation
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, Array, DType, kind_of
from headrace.ir.types import Shape
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.variables import Variable

# Control flow, and the ops that raising it makes. Those with spaces are the raising's own.
FLOW_CONVERTERS = {
    op: converter
    for op, converter in REGISTERED.items()
    if op in (*FLOW.values(), "Const", "Identity", "NoOp") or " " in op
}


@converts(SOURCES[Role.PLACEHOLDER])
def placeholder(*, site: Site, Tout: tuple[DType], shape: Shape) -> Tensor:
    return sources.placeholder(site=site, dtype=Tout[0], shape=shape)


@converts(SOURCES[Role.VARIABLE])
def variable(*, site: Site, value: Array) -> Tensor:
    storage = VariableStorage(frozen(value), trainable=kind_of(value.dtype) == "f")
    return site.graph.ir.placed(site.graph.ir.source(Variable(storage), None), site.node.place)


converts(SOURCES[Role.CONSTANT])(sources.const)


@converts("identity", "identity_n")
def identity(*inputs: Tensor) -> Sequence[Tensor]:
    return inputs


@converts("stop_gradient")
def stop_gradient(x: Tensor) -> Tensor:
    return custom_gradient.stop_gradient(x)


@converts("noop")
def no_op(*inputs: Tensor, site: Site) -> Tensor:
    """SameDiff has no op without a result."""
    with site.graph.control_dependencies(inputs):
        return manipulation.identity(site.graph.constant(True))


@converts("Assert")
def assert_that(condition: Tensor, *shown: Tensor) -> Tensor:
    graph = condition.graph
    with graph.control_dependencies([effects.assert_that(condition.astype(bool), "", *shown)]):
        return manipulation.identity(graph.constant(True))


# Their integer arguments are a dtype that is not to be trusted.
@converts("tensorarrayv3")
def tensor_array(size: Tensor, *, ints: Ints, element: DType = FLOAT32) -> Sequence[Tensor]:
    """The file does not keep whether it may grow."""
    return tensorflow.tensor_array(size, dtype=element, dynamic_size=True)


@converts("tensorarraywritev3")
def write(
    handle: Tensor, index: Tensor, x: Tensor, flow: Tensor, *, site: Site, ints: Ints
) -> Tensor:
    return tensorflow.array_write(handle, index, x, flow, site=site)


@converts("tensorarrayscatterv3")
def scatter(
    handle: Tensor, indices: Tensor, x: Tensor, flow: Tensor, *, site: Site, ints: Ints
) -> Tensor:
    return tensorflow.array_scatter(handle, indices, x, flow, site=site)


@converts("tensorarraysplitv3")
def split(
    handle: Tensor, x: Tensor, lengths: Tensor, flow: Tensor, *, site: Site, ints: Ints
) -> Tensor:
    return tensorflow.array_split(handle, x, lengths, flow, site=site)


@converts("tensorarrayreadv3")
def read(handle: Tensor, index: Tensor, flow: Tensor, *, ints: Ints) -> Tensor:
    return tensorflow.array_read(handle, index, flow)


@converts("tensorarraygatherv3")
def gather(handle: Tensor, indices: Tensor, flow: Tensor, *, ints: Ints) -> Tensor:
    return tensorflow.array_gather(handle, indices, flow)


@converts("tensorarrayconcatv3")
def concat(handle: Tensor, flow: Tensor, *, ints: Ints) -> Sequence[Tensor]:
    return tensorflow.array_concat(handle, flow)


@converts("tensorarraysizev3")
def size(handle: Tensor, flow: Tensor, *, ints: Ints) -> Tensor:
    return tensorflow.array_size(handle, flow)
