"""The base class of the ops that move elements without computing new ones."""

from __future__ import annotations

import numpy as np

from headrace.errors import RunError
from headrace.ir.op import Op
from headrace.ir.types import MAX_CONTENTS, Contents, TensorType
from headrace.ops.elementwise.family import contents_array


class Move(Op):
    """A data-movement op. Its NumPy kernel also works on symbolic sizes, for value propagation."""

    def positions(self) -> tuple[int, ...]:
        """The inputs that say where elements go, rather than being moved."""
        return self.size_operands

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        if result.static_count == 0:  # an empty input may have other sizes that are not known
            return None
        arrays = []
        for index, x in enumerate(inputs):
            if x.static_count is None or x.static_count > MAX_CONTENTS:
                return None
            if index not in self.positions():
                arrays.append(contents_array(x))
            elif x.integers is None:
                return None
            else:
                arrays.append(contents_array(x).astype(x.dtype))
        try:
            return tuple(np.asarray(self.evaluate(*arrays), object).flat)
        except RunError:  # the run will report it, if it gets here
            return None
