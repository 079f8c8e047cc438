"""Keras's files, whose weights are the datasets of an HDF5 file."""

from __future__ import annotations

import shutil
import zipfile
from pathlib import Path

import h5py

from headrace.formats.keras.files import WEIGHT_SUFFIXES, weights_beside
from headrace.formats.keras.hdf5 import dtype_of
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Written, kept_as

_WEIGHTS = "model.weights.h5"


def write_h5(copy: Copy, changes: Changes) -> Written:
    return _write(copy.main, changes)


def write_beside_json(copy: Copy, changes: Changes) -> Written:
    """What `to_json` gave, or a .keras file that was unpacked."""
    name, home = weights_beside(copy.source).name, copy.source.parent
    if copy.source.name == "config.json":
        for path in (*home.glob("metadata.json"), *home.glob("assets/**/vocabulary.txt")):
            copy.beside(str(path.relative_to(home)))
    return _write(copy.beside(name, next(filter(name.endswith, WEIGHT_SUFFIXES)))[1], changes)


def write_archive(copy: Copy, changes: Changes) -> Written:
    weights = copy.main.with_name(f"{copy.main.name}.h5")
    with zipfile.ZipFile(copy.source) as old, zipfile.ZipFile(copy.main, "w") as new:
        with old.open(_WEIGHTS) as entry, weights.open("wb") as file:
            shutil.copyfileobj(entry, file)
        written = _write(weights, changes)
        new.comment = old.comment
        for info in old.infolist():
            own = zipfile.ZipInfo(info.filename, info.date_time)
            own.compress_type, own.external_attr = info.compress_type, info.external_attr
            own.file_size = info.file_size  # which tells whether it needs ZIP64
            with (
                weights.open("rb") if info.filename == _WEIGHTS else old.open(info) as content,
                new.open(own, "w") as entry,
            ):
                shutil.copyfileobj(content, entry)
    weights.unlink()
    return written


def _write(path: Path, changes: Changes) -> Written:
    written: Written = {}
    with h5py.File(path, "r+", locking=False) as file:
        for place, value in changes.items():
            dataset = file[place]
            kept = written[place] = kept_as(value, dtype_of(dataset))
            dataset[()] = kept.value.view(dataset.dtype)
    return written
