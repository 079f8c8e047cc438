"""What a name in an ONNX graph can stand for, and the types that a file declares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from headrace.errors import UnsupportedError
from headrace.formats.onnx.messages import TensorShapeProto, TypeProto
from headrace.formats.onnx.read.tensors import holder_of, is_narrow, name_of_type
from headrace.functional.array.creation import full
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, STRING
from headrace.ir.sizes import Dim, unknown
from headrace.ir.types import ListInfo, TensorType
from headrace.ops.foreign import Opaque
from headrace.ops.lists.access import NewList
from headrace.ops.operands import apply
from headrace.ops.shape.views import Default, IfFed
from headrace.ops.sources import Placeholder

# What exporters write for a size that has no name.
_NAMELESS = ("", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic")


class Maybe(NamedTuple):
    """An optional. Where it is empty, `tensor` is a stand-in."""

    tensor: Tensor
    present: Tensor


class Narrow(NamedTuple):
    """Numbers of a narrow format, held exactly in a wider dtype."""

    tensor: Tensor
    code: int


Value: TypeAlias = Tensor | Maybe | Narrow


def tensor_of(value: Value) -> Tensor:
    return value if isinstance(value, Tensor) else value.tensor


def with_tensor(value: Value, tensor: Tensor) -> Value:
    return tensor if isinstance(value, Tensor) else value._replace(tensor=tensor)


def typed(tensor: Tensor, code: int) -> Value:
    return Narrow(tensor, code) if is_narrow(code) else tensor


def plain(value: Value) -> Tensor:
    if isinstance(value, Tensor):
        return value
    kind = "an optional" if isinstance(value, Maybe) else name_of_type(value.code)
    raise UnsupportedError(f"'{value.tensor.name}' is {kind}, which is not supported here.")


def flattened(values: Iterable[Value], optional: Iterable[bool]) -> list[Tensor]:
    """The tensors that carry these values into a body or out of it. An optional takes two."""
    tensors: list[Tensor] = []
    for value, is_optional in zip(values, optional, strict=True):
        if isinstance(value, Maybe):
            tensors += value if is_optional else [value.tensor]
        else:
            tensors += [plain(value), *[plain(value).graph.constant(True)] * is_optional]
    return tensors


def unflattened(tensors: Iterator[Tensor], optional: Iterable[bool]) -> list[Value]:
    return [Maybe(next(tensors), next(tensors)) if flag else next(tensors) for flag in optional]


def declared_type(type: TypeProto, named: dict[str, Dim] | None = None) -> TensorType:
    """Of a tensor, a sequence, or what an optional holds. `named` collects the named sizes."""
    if type.HasField("optional_type"):
        type = type.optional_type.elem_type
    if type.sequence_type.elem_type.HasField("tensor_type"):
        element = declared_type(type.sequence_type.elem_type)
        return TensorType(element.dtype, None, items=ListInfo(None, element.shape, uniform=False))
    if not type.HasField("tensor_type"):
        kind = (type.WhichOneof("value") or "missing_type").removesuffix("_type")
        raise UnsupportedError(f"its type ({kind}) is no tensor and no sequence of tensors.")
    tensor = type.tensor_type
    dims = _dims(tensor.shape, {} if named is None else named) if tensor.HasField("shape") else None
    return TensorType(holder_of(tensor.elem_type), dims)


def _dims(shape: TensorShapeProto, named: dict[str, Dim]) -> tuple[Dim, ...]:
    """A name that one tensor gives to two axes mostly means no more than "any size"."""
    names = [size.dim_param for size in shape.dim]

    def one(size: TensorShapeProto.Dimension) -> Dim:
        if size.HasField("dim_value") and size.dim_value >= 0:
            return int(size.dim_value)
        if size.dim_param.lower() in _NAMELESS or names.count(size.dim_param) > 1:
            return unknown()
        return named.setdefault(size.dim_param, unknown(size.dim_param))

    return tuple(map(one, shape.dim))


def new_input(graph: Builder, type: TypeProto) -> Value:
    """A placeholder. An optional one is empty in the runs that do not feed it."""
    try:
        declared = declared_type(type, graph.ir.named_sizes)  # type: ignore[arg-type]
    except UnsupportedError as error:
        return graph.ir.source(Opaque("input", str(error), (TensorType(FLOAT32, None),)), None)
    if not type.HasField("optional_type"):
        return typed(graph.ir.source(Placeholder(declared), None), type.tensor_type.elem_type)
    x = apply(Default(declared.dims), blank(graph, declared))
    return Maybe(x, apply(IfFed(), x, graph.constant(True), graph.constant(False)))


def blank(graph: Builder, type: TensorType) -> Tensor:
    """An empty sequence, or zeros with as few elements as the type allows."""
    if type.items:
        return apply(NewList(type.dtype, uniform=False), graph.constant(0))
    sizes = [size or 0 for size in type.shape or ()]
    return full(sizes, graph.constant(b"" if type.dtype == STRING else 0, type.dtype))
