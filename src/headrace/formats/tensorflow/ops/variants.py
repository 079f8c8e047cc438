"""Tensors inside a single value: serialised ones, and the optionals of a branch.

Once a branch has been differentiated, it also gives its inner tensors, each in an optional. Here
that is a string, which is empty if it holds nothing. A run that needs no gradient computes none.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.dataflow.definitions import Unreadable
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.formats.tensorflow.serialized import ParseTensor, SerializeTensor
from headrace.formats.tensorflow.tensors import VARIANT
from headrace.functional.array import maths
from headrace.functional.array.manipulation import ensure_shape
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, DType
from headrace.ir.types import Shape, TensorType
from headrace.ops.foreign import Opaque
from headrace.ops.operands import apply


@converts("SerializeTensor")
def serialize(x: Tensor) -> Tensor:
    return apply(SerializeTensor(), x)


@converts("ParseTensor")
def parse(record: Tensor, *, out_type: DType) -> Tensor:
    return apply(ParseTensor(out_type), record)


def held_dtype(dtype: DType | Unreadable) -> DType:
    """The variants that a list or an optional can hold are strings here."""
    if isinstance(dtype, Unreadable):
        require(dtype == VARIANT, dtype.what)
        return STRING
    return dtype


def held(x: Tensor, site: Site) -> Tensor:
    """A list cannot be held. It is refused alone, so that the rest of its loop or branch runs."""
    if not x.type.items:
        return x
    reason = "a list inside a list or an optional is not supported."
    return site.graph.ir.add(Opaque(site.node.op, reason, (TensorType(STRING, ()),)), [x]).outputs[
        0
    ]


@converts("OptionalNone")
def nothing(*, site: Site) -> Tensor:
    return site.graph.constant(b"")


@converts("OptionalFromValue")
def from_value(x: Tensor, *, site: Site) -> Tensor:
    return serialize(held(x, site))


@converts("OptionalHasValue")
def has_value(optional: Tensor) -> Tensor:
    return maths.not_equal(optional, b"")


@converts("OptionalGetValue")
def get_value(
    optional: Tensor, *, output_types: Sequence[DType | Unreadable], output_shapes: Sequence[Shape]
) -> Tensor:
    require(len(output_types) == 1, "an optional of several tensors")
    optional = checked(optional, has_value(optional), "the optional holds nothing")
    x = parse(optional, out_type=held_dtype(*output_types))
    return x if output_shapes[0] is None else ensure_shape(x, output_shapes[0])
