"""Expands a deferred op in a graph of its own, for inputs of given types."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headrace.errors import UnsupportedError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.control.effects import Assert, Group
from headrace.ops.control.flow import Parameter
from headrace.ops.deferred import Converted
from headrace.ops.foreign import Opaque
from headrace.ops.random import RandomBits
from headrace.ops.sources import Constant, Placeholder

_MAX_ATTRIBUTE = 1 << 16  # elements of an input that a converter may want as a constant


class Operand(NamedTuple):
    """What a converter may know of an input."""

    name: str
    type: TensorType
    value: Array | None = None

    @staticmethod
    def of(name: str, type: TensorType, value: Callable[[], Array | None]) -> Operand:
        """`value` is asked for only if it is small, and the type does not tell it."""
        if type.integers is not None:
            shape = [n or 0 for n in type.shape or ()]
            return Operand(name, type, np.array(type.integers, type.dtype).reshape(shape))
        is_small = type.static_count is not None and type.static_count <= _MAX_ATTRIBUTE
        return Operand(name, type, value() if is_small else None)

    def assuming(self, known: Mapping[Dim, int]) -> Operand:
        """With numbers in place of these sizes."""
        dims, contents = self.type.dims, self.type.contents
        type = replace(
            self.type,
            dims=dims and tuple(known.get(n, n) for n in dims),
            contents=contents and tuple(n if n is None else known.get(n, n) for n in contents),
        )
        return Operand.of(self.name, type, lambda: self.value)


class Expansion(NamedTuple):
    arguments: tuple[Tensor, ...]
    results: tuple[Tensor, ...]


def expansion(
    expand: Callable[[Sequence[Tensor]], Converted], operands: Sequence[Operand], origin: str
) -> Expansion:
    """Its nodes are pure but for their checks, as the deferred node is to the graph around it."""
    ir = Builder(seed=0).ir
    arguments = tuple(
        ir.source(Placeholder(type) if value is None else Constant(value), ir.names.generated(name))
        for name, type, value in operands
    )
    with ir.converting(origin):
        results = tuple(expand(arguments).outputs)
    for node in ir.nodes[len(arguments) :]:
        if isinstance(node.op, Opaque):
            raise UnsupportedError(f"it needs {node.op.foreign_op}: {node.op.reason}")
        is_source = not node.inputs and not isinstance(node.op, Constant | Group | Parameter)
        has_effect = node.op.has_effect and not isinstance(node.op, Assert)
        if is_source or has_effect or isinstance(node.op, RandomBits):
            raise UnsupportedError("it has state, so the file must tell the shapes of its inputs.")
    return Expansion(arguments, results)
