"""TensorArray and TensorList ops.

TensorFlow changes a TensorArray in place, through its handle, and orders the changes by a token
called the flow. Here the flow is the list itself, and the handle is not used.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.variants import held, held_dtype
from headrace.formats.tensorflow.registry import converts
from headrace.functional import lists
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import ensure_shape, size_operand
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, DType
from headrace.ir.types import Shape
from headrace.ops.lists import access
from headrace.ops.operands import apply, apply_many


def _refined(x: Tensor, shape: Shape) -> Tensor:
    """x with the shape that the file states, if that tells more than is known."""
    if shape is None:
        return x
    pairs = zip(x.shape or (), shape, strict=False)
    tells_more = x.shape is None or any(old is None and new is not None for old, new in pairs)
    return ensure_shape(x, shape) if tells_more else x


def _rows(element: Shape, count: int | None = None) -> Shape:
    return None if element is None else (count, *element)


@converts(
    "TensorArrayV3", outputs=["handle", "flow"], ignoring=["clear_after_read", "tensor_array_name"]
)
def tensor_array(
    size: Tensor,
    *,
    dtype: DType,
    element_shape: Shape = None,
    dynamic_size: bool = False,
    identical_element_shapes: bool = False,
) -> Sequence[Tensor]:
    operands = [size]
    if element_shape is not None:
        operands.append(size_operand(size.graph, [-1 if n is None else n for n in element_shape]))
    return [apply(access.NewList(dtype, dynamic_size, identical_element_shapes), *operands)] * 2


@converts("TensorArraySizeV3")
def array_size(handle: Tensor, flow: Tensor) -> Tensor:
    return lists.size(flow)


@converts("TensorArrayReadV3")
def array_read(handle: Tensor, index: Tensor, flow: Tensor) -> Tensor:
    return lists.read(flow, index)


@converts("TensorArrayGatherV3")
def array_gather(
    handle: Tensor, indices: Tensor, flow: Tensor, *, element_shape: Shape = None
) -> Tensor:
    return _refined(lists.gather(flow, indices, element_shape=element_shape), _rows(element_shape))


@converts("TensorArrayConcatV3", outputs=["value", "lengths"], ignoring=["element_shape_except0"])
def array_concat(handle: Tensor, flow: Tensor) -> Sequence[Tensor]:
    return apply_many(access.ListConcat(), flow)


@converts("TensorArrayWriteV3")
def array_write(handle: Tensor, index: Tensor, x: Tensor, flow: Tensor, *, site: Site) -> Tensor:
    _require_flow_read(site)
    return lists.write(flow, index, x)


@converts("TensorArrayScatterV3")
def array_scatter(
    handle: Tensor, indices: Tensor, x: Tensor, flow: Tensor, *, site: Site
) -> Tensor:
    _require_flow_read(site)
    return lists.scatter(flow, indices, x)


@converts("TensorArraySplitV3")
def array_split(handle: Tensor, x: Tensor, lengths: Tensor, flow: Tensor, *, site: Site) -> Tensor:
    _require_flow_read(site)
    return apply(access.ListSplit(), flow, lengths, x)


def _require_flow_read(site: Site) -> None:
    uses = site.scope.function.uses
    seen = uses.count(site.node) or site.node.name not in uses.awaited
    require(seen, "a write that reaches its readers by a control edge, and not by the flow,")


@converts("TensorArrayCloseV3")
def array_close(handle: Tensor) -> Sequence[Tensor]:
    return []


def _shape_operand(element_shape: Tensor) -> list[Tensor]:
    """A scalar stands for an unknown rank."""
    return [element_shape] if element_shape.ndim == 1 else []


def _stated(element_shape: Tensor) -> Shape:
    """The sizes in an operand that are known at load."""
    if element_shape.ndim != 1 or (count := element_shape.type.static_count) is None:
        return None
    sizes = element_shape.type.contents or (None,) * count
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)


def _blank(element_shape: Tensor, count: Tensor, dtype: DType) -> Tensor:
    return apply(access.NewList(dtype), count, *_shape_operand(element_shape))


@converts("TensorListReserve")
def reserve(element_shape: Tensor, count: Tensor, *, site: Site) -> Tensor:
    return _blank(element_shape, count, held_dtype(site.node.attributes["element_dtype"]))


@converts("EmptyTensorList")
def empty(element_shape: Tensor, capacity: Tensor, *, site: Site) -> Tensor:
    return reserve(element_shape, site.graph.constant(0), site=site)


@converts("TensorListFromTensor")
def from_tensor(rows: Tensor, element_shape: Tensor) -> Tensor:
    count = creation.shape(rows)[0]
    blank = _blank(element_shape, count, rows.dtype)
    return lists.scatter(blank, creation.arange(count), rows)


@converts("TensorListLength")
def length(items: Tensor) -> Tensor:
    return lists.size(items)


@converts("TensorListElementShape")
def shape_of_elements(items: Tensor, *, shape_type: DType) -> Tensor:
    """With -1 for what is not known at load. A gradient declares its own list by it."""
    element = items.type.items.element if items.type.items else None
    sizes = -1 if element is None else [n if isinstance(n, int) else -1 for n in element]
    return items.graph.constant(sizes, shape_type)


def zeros_like(items: Tensor) -> Tensor:
    """For a file's own gradients. An element that is not written reads as zeros."""
    return _blank(shape_of_elements(items, shape_type=INT32), lists.size(items), items.dtype)


@converts("TensorListResize")
def resize(items: Tensor, size: Tensor) -> Tensor:
    return lists.resize(items, size)


@converts("TensorListGetItem")
def get_item(items: Tensor, index: Tensor, element_shape: Tensor) -> Tensor:
    stated = _stated(element_shape)
    return _refined(apply(access.ListRead(stated), items, index), stated)


@converts("TensorListSetItem")
def set_item(
    items: Tensor, index: Tensor, x: Tensor, *, resize_if_index_out_of_bounds: bool = False
) -> Tensor:
    return lists.write(
        _reaching(items, index) if resize_if_index_out_of_bounds else items, index, x
    )


def _reaching(items: Tensor, index: Tensor) -> Tensor:
    return lists.resize(items, maths.maximum(lists.size(items), index + 1))


@converts("TensorListPushBack")
def push_back(items: Tensor, x: Tensor, *, site: Site) -> Tensor:
    return lists.append(items, held(x, site))


@converts("TensorListPopBack", outputs=["output_handle", "tensor"])
def pop_back(items: Tensor, element_shape: Tensor) -> Sequence[Tensor]:
    last = lists.size(items) - 1
    return [lists.resize(items, last), get_item(items, last, element_shape)]


@converts("TensorListGather")
def gather(items: Tensor, indices: Tensor, element_shape: Tensor) -> Tensor:
    rows = apply(access.ListGather(), items, indices, *_shape_operand(element_shape))
    return _refined(rows, _rows(_stated(element_shape)))


@converts("TensorListStack")
def stack(items: Tensor, element_shape: Tensor, *, num_elements: int = -1) -> Tensor:
    rows = gather(items, creation.arange(lists.size(items)), element_shape)
    if num_elements < 0 or rows.shape is None:
        return rows
    return _refined(rows, _rows(rows.shape[1:], num_elements))


@converts("TensorListScatter", "TensorListScatterV2")
def scatter(
    rows: Tensor, indices: Tensor, element_shape: Tensor, count: Tensor | None = None
) -> Tensor:
    count = rows.graph.constant(0) if count is None else maths.maximum(count, 0)
    return scatter_into(_blank(element_shape, count, rows.dtype), rows, indices)


@converts("TensorListScatterIntoExistingList")
def scatter_into(items: Tensor, rows: Tensor, indices: Tensor) -> Tensor:
    return lists.scatter(_reaching(items, reductions.max(indices)), indices, rows)


@converts(
    "TensorListConcat",
    "TensorListConcatV2",
    outputs=["tensor", "lengths"],
    ignoring=["element_shape"],
)
def concat(items: Tensor, *shapes_of_unwritten: Tensor) -> Sequence[Tensor]:
    return apply_many(access.ListConcat(), items)


@converts("TensorListSplit")
def split(whole: Tensor, element_shape: Tensor, lengths: Tensor) -> Tensor:
    return lists.split(whole, lengths)
