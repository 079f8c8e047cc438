"""Arithmetic on float16, which is done in float32 as on ONNX Runtime's CPU.

Exported models rely on that: the squares in a spelled-out layer norm overflow float16 at 256.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from headrace.formats.onnx.read.schemas import Formal, Schema
from headrace.formats.onnx.read.values import Value
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32
from headrace.ops.elementwise.family import Carry
from headrace.ops.operands import apply
from headrace.ops.shape.views import behind_identities

Values = Sequence[Value | None]

_FLOAT16 = np.dtype(np.float16)

# Their result depends on the dtype itself, or holds the operand as it is.
_AS_STATED = {"CastLike", "DequantizeLinear", "Identity", "Loop", "QuantizeLinear", "Range", "Scan"}
_AS_STATED |= {"OptionalGetElement", "OptionalHasElement", "Shape", "Size"}
# They lose nothing in float16, so a table is not widened for the sake of a few rows.
_MOVES = {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape", "Slice"}
_MOVES |= {"Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}


def is_carried(x: Tensor) -> bool:
    """Whether x is the float16 result of arithmetic in float32."""
    return behind_identities(x).producer.op == Carry(_FLOAT16)


def carried(x: Tensor) -> Tensor:
    """x in float32. Its readers share the node, so that their gradients are added in float32."""
    for reader in x.readers:
        if reader.op == Carry(FLOAT32) and reader.block is x.graph.ir.block:
            return reader.outputs[0]
    return apply(Carry(FLOAT32), x)


def in_float32(schema: Schema, convert: Callable[[Values], Values], inputs: Values) -> Values:
    """An op's outputs, with its float16 operands widened and those of their type narrowed."""
    halves = {
        place: x
        for place, x in enumerate(inputs)
        if isinstance(x, Tensor) and x.dtype == _FLOAT16 and not x.type.items
    }
    if not halves or (schema.name in _MOVES and not any(map(is_carried, halves.values()))):
        return convert(inputs)
    types = {_type_at(schema.inputs, place) for place in halves}
    alike = _type_at(schema.outputs, 0) in types
    if schema.name in _AS_STATED or not (alike or _gives_no_floats(schema)):
        return convert(inputs)
    outputs = convert([carried(halves[i]) if i in halves else x for i, x in enumerate(inputs)])
    narrowed = functools.partial(apply, Carry(_FLOAT16))
    return [
        narrowed(y) if isinstance(y, Tensor) and _type_at(schema.outputs, place) in types else y
        for place, y in enumerate(outputs)
    ]


def all_in_float32(convert: Callable[[Values], Values], inputs: Values) -> Values:
    """The same for an op without a schema, whose floats all have one type."""
    wide = [carried(x) if isinstance(x, Tensor) and x.dtype == _FLOAT16 else x for x in inputs]
    if all(a is b for a, b in zip(wide, inputs, strict=True)):
        return convert(inputs)
    return [
        apply(Carry(_FLOAT16), y) if isinstance(y, Tensor) and y.dtype == FLOAT32 else y
        for y in convert(wide)
    ]


def _type_at(parameters: Sequence[Formal], place: int) -> str:
    """The name of an operand's type in the schema. The last parameter may stand for many."""
    return parameters[min(place, len(parameters) - 1)].type_str


def _gives_no_floats(schema: Schema) -> bool:
    return not any("float" in type for type in schema.outputs[0].types)
