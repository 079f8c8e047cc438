"""The weights of a TF.js model: a manifest of entries, cut in order from joined shards."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from headrace.errors import FormatError
from headrace.formats.common.files import file_beside, read_file
from headrace.formats.common.json_fields import member
from headrace.formats.common.limits import checked_count
from headrace.ir.dtypes import FLOAT32, STRING, Array, DType, as_dtype

_DTYPES = ("float32", "int32", "bool", "complex64", "string")
_QUANTISED = ("float16", "uint8", "uint16")


def read_weights(manifest: list[Any], model: Path) -> dict[str, Array]:
    weights = {}
    for group in manifest:
        paths = member(group, "paths", list, "each group of weights")
        files = [file_beside(model, path, "shard") for path in paths]
        shards = Shards(paths, b"".join(map(read_file, files)))
        for entry in member(group, "weights", list, "each group of weights"):
            name = member(entry, "name", str, "each weight")
            try:
                weights[name] = read_weight(entry, shards)
            except FormatError as error:
                raise FormatError(f"the weight '{name}': {error}") from None
        shards.require_end()
    return weights


class Shards:
    """The joined bytes of a group, from which its weights are taken in order."""

    def __init__(self, paths: list[str], data: bytes) -> None:
        self._names = ", ".join(f"'{path}'" for path in paths)
        self.data = data
        self.offset = 0

    def take(self, dtype: DType, count: int) -> Array:
        start, self.offset = self.offset, self.offset + count * dtype.itemsize
        if self.offset > len(self.data):
            raise FormatError(
                f"it ends at byte {self.offset}, but the shards {self._names} hold only "
                f"{len(self.data)}. One of them is cut off."
            )
        # A view would keep all the shards' bytes, also once a plan has packed the weights.
        return np.frombuffer(self.data, dtype, count, start).copy()

    def require_end(self) -> None:
        # Writers pad to whole words at most. More means that the shards are another model's.
        if len(self.data) - self.offset > 3:
            raise FormatError(
                f"the shards {self._names} hold {len(self.data)} bytes, "
                f"but the manifest lists {self.offset}."
            )


def read_weight(entry: dict[str, Any], shards: Shards) -> Array:
    dtype = _dtype(member(entry, "dtype", str, "it"), _DTYPES)
    shape = member(entry, "shape", list, "it")
    if not all(type(size) is int for size in shape):
        raise FormatError(f"{shape} is no shape for a stored tensor.")
    count = checked_count(shape, dtype)
    if dtype == STRING:
        values = np.array([_read_string(shards) for _ in range(count)], STRING)
    elif entry.get("quantization") is None:
        values = shards.take(dtype, count)
    else:
        values = _dequantised(entry["quantization"], shards, dtype, count)
    return values.reshape(shape)


def _dtype(name: str, allowed: tuple[str, ...]) -> DType:
    if name not in allowed:
        raise FormatError(f"its dtype '{name}' is none of {', '.join(allowed)}.")
    return as_dtype(name)


def _read_string(shards: Shards) -> bytes:
    length = int(shards.take(np.dtype(np.uint32), 1)[0])
    return shards.take(np.dtype(np.uint8), length).tobytes()


def _dequantised(scheme: object, shards: Shards, dtype: DType, count: int) -> Array:
    stored = shards.take(
        _dtype(member(scheme, "dtype", str, "its quantization"), _QUANTISED), count
    )
    if stored.dtype.kind == "f":
        return stored.astype(dtype)
    scale, low = (member(scheme, key, float, "its quantization") for key in ("scale", "min"))
    values = stored * scale + low
    return np.asarray(values if dtype == FLOAT32 else np.floor(values + 0.5), dtype)
