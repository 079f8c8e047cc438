"""What a graph remembers of the file that it came from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple, TypeAlias

from headrace._immutable import immutable
from headrace.ir.dtypes import Array
from headrace.ir.types import Shape
from headrace.version import __version__

CLASSES_KEY = "headrace.classes"  # in an ONNX file's metadata, of a JSON list of names


class Place(NamedTuple):
    """Where in its file the value of a constant or a variable lies."""

    key: Hashable  # in terms that the format's reader and its writer agree on
    to_file: Callable[[Array], Array] | None = None  # where the file has another layout


Places: TypeAlias = Mapping[Any, Sequence[Place]]  # by tensor


@immutable
class LayerRow:
    name: str
    kind: str
    output_shapes: Sequence[Shape]
    parameters: int
    activity_regularizer: Mapping[str, Any] | None = None


@immutable
class Provenance:
    """`ops` counts those of the file, by their names there. A layer model has `layers`."""

    format: str = "built in Python"
    ops: Mapping[str, int] | None = None
    layers: tuple[LayerRow, ...] = ()
    lambdas: Mapping[str, str] = field(default_factory=dict)  # as Python, by layer
    release: str = __version__  # of the headrace that read the file
    options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # as text, by layer
    custom: Mapping[str, Any] = field(default_factory=dict)  # what `hr.load` was given; not saved
