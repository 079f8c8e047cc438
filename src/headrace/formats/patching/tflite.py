"""TFLite's FlatBuffers, in which each weight, scale and zero point keeps its bytes' place."""

from __future__ import annotations

import numpy as np

from headrace.errors import FormatError
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Kept, Written, kept_as
from headrace.formats.tflite.container import read_model
from headrace.formats.tflite.tensors import TensorDef, sparse_places
from headrace.ir.dtypes import Array


def write_model(copy: Copy, changes: Changes) -> Written:
    model, written = read_model(copy.main.read_bytes()), {}
    tensors = [x for subgraph in model.subgraphs for x in subgraph.tensors]
    holders = {x.place: x for x in tensors if x.data is not None}
    changed = {place.start: place for place in changes if place in holders}
    for place, tensor in holders.items():
        if changed.get(place.start, place) != place:
            raise FormatError(
                f"'{holders[changed[place.start]].name}' has changed, but the source stores it in "
                f"the bytes of '{tensor.name}'. Keep it frozen, or export the graph as ONNX."
            )
    with copy.main.open("r+b") as file:
        for place, value in changes.items():
            if place in holders:
                written[place], stored = _encoded(holders[place], value)
            else:
                written[place] = kept_as(value, np.dtype(place.type))
                stored = np.broadcast_to(written[place].value, place.length)
            file.seek(place.start)
            file.write(stored.tobytes())
    return written


def _encoded(tensor: TensorDef, value: Array) -> tuple[Kept, Array]:
    """What a reader will find, and the elements that the file holds of it."""
    stored = kept = kept_as(value, tensor.dtype).value
    if tensor.sparsity and tensor.data is not None:
        places = sparse_places(tensor.sparsity, tensor.sizes, 8 * len(tensor.data))
        stored, kept = kept[places], np.zeros_like(kept)
        kept[places] = stored
        if np.count_nonzero(stored) != np.count_nonzero(value):
            raise FormatError(
                f"'{tensor.name}' is sparse in the source, which has no room for the weights that "
                "were zero. Keep it frozen, or export the graph as ONNX."
            )
    if bits := tensor.bits:
        kept = kept << 8 - bits >> 8 - bits
        fields = np.pad(stored.view(np.uint8) & (1 << bits) - 1, (0, -len(stored) % (8 // bits)))
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        stored = np.bitwise_or.reduce(fields.reshape(-1, len(shifts)) << shifts, axis=1)
    return Kept(kept, tensor.type), stored
