"""TF.js models of both kinds: their shards, and the ranges in their manifest."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Kept, Written, kept_as
from headrace.formats.tfjs.weights import Shards, read_weight
from headrace.ir.dtypes import FLOAT64, Array, as_dtype


def write_model(copy: Copy, changes: Changes) -> Written:
    text = copy.main.read_bytes()
    document = json.loads(text)
    written: Written = {}
    for group in document.get("weightsManifest", ()):
        copies = [copy.beside(name) for name in group["paths"]]
        group["paths"] = [name for name, _ in copies]
        written |= _write_group(group, [path for _, path in copies], changes)
    if document.get("weightsManifest") != json.loads(text).get("weightsManifest"):
        copy.main.write_text(json.dumps(document), "ascii")
    return written


def _write_group(group: dict[str, Any], files: list[Path], changes: Changes) -> Written:
    """A weight may lie across several shards."""
    shards = Shards(group["paths"], b"".join(path.read_bytes() for path in files))
    data, written = bytearray(shards.data), {}
    for entry in group["weights"]:
        start = shards.offset
        read_weight(entry, shards)
        if (name := entry["name"]) in changes:
            content = _encoded(changes[name], entry).tobytes()
            data[start : shards.offset] = content
            storage = (entry.get("quantization") or entry)["dtype"]
            written[name] = Kept(read_weight(entry, Shards([], content)), storage)
    bounds = itertools.accumulate([path.stat().st_size for path in files], initial=0)
    for path, (start, end) in zip(files, itertools.pairwise(bounds), strict=True):
        path.write_bytes(data[start:end])
    return written


def _encoded(value: Array, entry: dict[str, Any]) -> Array:
    """The elements as they are stored. A range that is too narrow or far too wide is set anew."""
    scheme = entry.get("quantization")
    dtype = as_dtype((scheme or entry)["dtype"])
    if scheme is None or dtype.kind == "f":
        return kept_as(value, dtype).value
    top, value = np.iinfo(dtype).max, np.nan_to_num(value.astype(FLOAT64), posinf=0, neginf=0)
    low, high = float(value.min()), float(value.max())
    start, step = scheme["min"], scheme["scale"]
    spills = low < start - step / 2 or high > start + step * (top + 0.5)
    if spills or high - low < step * top / 2:
        step = (high - low) / top or 1.0
        start = round(low / step) * step if low < 0 < high else low  # so that 0 stays exact
        scheme.update(min=start, scale=step)
    return np.asarray(np.clip(np.rint((value - start) / step), 0, top), dtype)
