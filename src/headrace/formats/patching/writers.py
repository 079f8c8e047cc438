"""The writer of each format, and how its models are named."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import NamedTuple

from headrace.errors import FormatError
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Written


class Writer(NamedTuple):
    """`function` is `module.name` in this package. It is imported only when it is needed."""

    function: str
    suffixes: tuple[str, ...]  # of the model's own file. Without any, the model is its folder

    def write(self, copy: Copy, changes: Changes) -> Written:
        module, name = self.function.split(".")
        written: Written = getattr(importlib.import_module(f"{__package__}.{module}"), name)(
            copy, changes
        )
        if written.keys() != changes.keys():
            raise FormatError("the source has changed while it was read.")
        return written


WRITERS = {  # by `Provenance.format`
    "Keras HDF5": Writer("keras.write_h5", (".h5", ".hdf5")),
    "Keras archive": Writer("keras.write_archive", (".keras",)),
    "Keras JSON and HDF5": Writer("keras.write_beside_json", (".json",)),
    "ONNX model": Writer("onnx.write_model", (".onnx",)),
    "SameDiff": Writer("samediff.write_model", (".fb",)),
    "TF.js graph model": Writer("tfjs.write_model", (".json",)),
    "TF.js layers model": Writer("tfjs.write_model", (".json",)),
    "TFLite model": Writer("tflite.write_model", (".tflite",)),
    "TensorFlow GraphDef": Writer("graphdef.write_graph", (".pb",)),
    "TensorFlow GraphDef (text)": Writer("graphdef.write_text", (".pbtxt",)),
    "TensorFlow SavedModel": Writer("saved_model.write_model", ()),
    "TensorFlow meta graph": Writer("saved_model.write_meta_graph", (".meta",)),
}
_SUFFIXES = {".hr", *(suffix for writer in WRITERS.values() for suffix in writer.suffixes)}


def main_file(format: str, source: Path, like: Path, path: Path) -> Path:
    """Where the copy of the model's own file goes, if the user has said `path`.

    `source` is that file of the model that the user has named as `like`.
    """
    suffixes, suffix = WRITERS[format].suffixes, path.suffix.lower()
    if path.is_dir():
        return path / source.name
    own = (*suffixes, source.suffix.lower()) if suffixes and source.suffix else suffixes
    if path.name == source.name or suffix in own:
        return path
    if suffix in _SUFFIXES:
        remedy = f"End its name in '{suffixes[0]}'" if suffixes else "Name a folder"
        raise FormatError(
            f"the copy has the format of '{like}': {format}. {remedy}, or leave out `like` to "
            "write a .hr or an .onnx file."
        )
    if like.is_dir() or suffixes in ((), (".json",)):
        return path / source.name
    return path.with_name(f"{path.name}.meta") if suffixes == (".meta",) else path
