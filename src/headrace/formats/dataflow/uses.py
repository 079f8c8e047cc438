"""What a file tells of the outputs of a node that cannot be converted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container

import numpy as np

from headrace.formats.dataflow.definitions import Body, NodeDef
from headrace.formats.dataflow.structure import READ_ARGUMENTS
from headrace.ir.dtypes import FLOAT32, DType
from headrace.ir.types import Shape, TensorType
from headrace.ops.foreign import declared_type

_OWN_DTYPES = ("Tout", "dtype", "DstT", "out_type", "output_type", "element_dtype", "T")


class Uses:
    """Which outputs of each node a body reads, and as which dtypes."""

    def __init__(self, body: Body, input_dtype: Callable[[NodeDef, int], DType | None]) -> None:
        self._input_dtype = input_dtype
        self._read: defaultdict[str, dict[int, list[tuple[NodeDef, int]]]] = defaultdict(dict)
        self.awaited = {name for node in body.nodes for name in node.controls}
        for ref in body.results:
            self._read[ref.node][ref.output] = []
        for node in body.nodes:
            for place, ref in enumerate(node.inputs):
                self._read[ref.node].setdefault(ref.output, []).append((node, place))

    def read(self, node: NodeDef) -> Container[int]:
        return self._read[node.name]

    def count(self, node: NodeDef) -> int:
        return max(self._read[node.name], default=-1) + 1

    def types(self, node: NodeDef) -> tuple[TensorType, ...]:
        shapes = node.attributes.get("_output_shapes")
        shapes = shapes if isinstance(shapes, tuple) else ()
        dtypes = node.attributes.get("Tout")
        if node.attributes.get(READ_ARGUMENTS) and dtypes is None and len(set(shapes)) > 1:
            shapes = (None,) * len(shapes)  # they follow the op's order of outputs, which we lack
        count = max(self.count(node), len(shapes), len(dtypes) if isinstance(dtypes, tuple) else 1)
        return tuple(
            declared_type(self._dtype(node, index), _shape(shapes, index)) for index in range(count)
        )

    def _dtype(self, node: NodeDef, index: int) -> DType:
        stated = [self._input_dtype(*reader) for reader in self._read[node.name].get(index, ())]
        for name in _OWN_DTYPES:
            value = node.attributes.get(name)
            stated += value[index : index + 1] if isinstance(value, tuple) else [value]
        return next((dtype for dtype in stated if isinstance(dtype, np.dtype)), FLOAT32)


def _shape(shapes: tuple[object, ...], index: int) -> Shape:
    shape = shapes[index] if index < len(shapes) else None
    return shape if isinstance(shape, tuple) else None
