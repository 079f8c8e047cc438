"""What a TFLite file says beside its graph: the names of its classes, and how it takes pixels.

The metadata is a FlatBuffer of its own. The files that it names are in a zip at the model's end.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from headrace.data.scalings import SCALINGS
from headrace.errors import FormatError
from headrace.formats import archives
from headrace.formats.common.flatbuffer import Buffer, FlatTable
from headrace.formats.common.limits import Allowance
from headrace.formats.tflite.container import Model
from headrace.formats.tflite.tensors import TensorDef
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.metadata import Normalization

_NORMALIZATION = 1  # among the kinds of `ProcessUnit`
_AXIS_LABELS, _VALUE_LABELS = 2, 3  # among the kinds of `AssociatedFile`
_SLACK = 0.03  # of a range: calibration images need not hold the darkest and brightest pixel


def annotate(graph: Builder, model: Model, inputs: Mapping[TensorDef, Tensor]) -> None:
    """Sets the graph's classes and its inputs' normalisation. No run needs them."""
    stated: dict[TensorDef, Normalization | None] = {}
    if (data := model.metadata.get("TFLITE_METADATA")) is not None:
        with suppress(FormatError):
            for about in Buffer(data.tobytes(), "TFLite").root().tables(3)[:1]:
                described = zip(model.subgraphs[0].inputs, about.tables(2), strict=False)
                stated = {tensor: _normalization(table) for tensor, table in described}
                graph.classes = _labels(model.data, about.tables(3))
    for tensor, x in inputs.items():
        if found := _pixels(tensor, stated.get(tensor)):
            graph.ir.metadata.pixels[x] = found


def _normalization(about: FlatTable) -> Normalization | None:
    for unit in about.tables(4):
        if unit.number(0, "B") == _NORMALIZATION and (options := unit.table(1)):
            mean, std = (options.vector(slot, "f4") for slot in (0, 1))
            if len(mean) == len(std) > 0 and std.all() and np.isfinite([mean, std]).all():
                return Normalization(_floats(mean), _floats(std))
    return None


def _floats(numbers: Iterable[object]) -> tuple[float, ...]:
    """By way of text, so that a float32 is the short number that was written."""
    return tuple(float(str(number)) for number in numbers)


def _labels(data: bytes, outputs: list[FlatTable]) -> list[str]:
    """Those of the one output that has any. Of several languages, the first is the default."""
    listed = (
        [x.text(0) for x in output.tables(6) if x.number(2, "B") in (_AXIS_LABELS, _VALUE_LABELS)]
        for output in outputs
    )
    if len(names := [files[0] for files in listed if files]) != 1:
        return []
    with archives.reading("zip"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if names[0] not in archive.namelist():
            return []
        Allowance(len(data)).require(archive.getinfo(names[0]).file_size)
        text = archives.read_entry(archive, names[0]).decode("utf-8-sig", errors="replace")
    return [line.strip() for line in text.rstrip().splitlines()]


def _pixels(tensor: TensorDef, stated: Normalization | None) -> Normalization | None:
    """The metadata's word, or what the range of a quantised input shows.

    TFLite's libraries feed a uint8 input the bytes themselves, and so apply no metadata to it.
    """
    affine, channels = tensor.affine, tensor.sizes[-1] if len(tensor.sizes) == 4 else None
    if affine is None or affine.scale.ndim or not channels:
        return stated
    limits, scale, zero = np.iinfo(tensor.dtype), float(affine.scale), int(affine.zero)
    covered = np.array([limits.min - zero, limits.max - zero]) * scale
    usual = None
    for scaling in (x for x in SCALINGS.values() if x.fits(channels)):
        extremes = scaling.applied(np.array([[0] * channels, [255] * channels]))
        ends = np.array([extremes.min(), extremes.max()])
        if np.abs(covered - ends).max() < _SLACK * np.ptp(ends):
            usual = Normalization(_floats(scaling.zero), _floats(scaling.unit), scaling.blue_first)
    if tensor.type == "uint8" and (usual is None or len(usual.mean) == 1):
        return Normalization((float(zero),), (1 / scale,))
    return stated or usual
