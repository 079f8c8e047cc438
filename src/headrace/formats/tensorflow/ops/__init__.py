"""The converters of TensorFlow's ops, one module a family. Importing one registers them.

Those that most networks need are imported here, and `rare` imports the others.
"""

# ruff: noqa: F401

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from headrace.formats.dataflow.definitions import NodeDef
from headrace.formats.tensorflow.ops import control, nn, sources, state
from headrace.formats.tensorflow.ops.array import shapes, slicing
from headrace.formats.tensorflow.ops.maths import arithmetic, no_nan, products, reductions
from headrace.formats.tensorflow.registry import REGISTERED, Converter


class _Converters(Mapping[str, Converter]):
    """All converters. The rare ones are imported when the common ones lack an op."""

    def __getitem__(self, op: str) -> Converter:
        return REGISTERED.get(op) or self._all()[op]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def _all(self) -> dict[str, Converter]:
        import headrace.formats.tensorflow.ops.rare

        return REGISTERED


CONVERTERS = _Converters()


def output_arguments(node: NodeDef) -> Sequence[str] | None:
    """The names by which a function reads a node's outputs. None if its op has no converter."""
    if (converter := CONVERTERS.get(node.op)) is None:
        return None
    return converter.outputs(node) if callable(converter.outputs) else converter.outputs
