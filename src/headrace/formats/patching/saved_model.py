"""SavedModels and meta graphs: the constants in their graphs, and their checkpoints."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from headrace.formats.dataflow.definitions import InNode
from headrace.formats.patching.graphdef import write_constants
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Written, kept_as
from headrace.formats.tensorflow.graphdef import parse_binary
from headrace.formats.tensorflow.saved.checkpoint import Checkpoint
from headrace.formats.tensorflow.saved.models import (
    CHECKPOINT,
    assets_beside,
    checkpoint_beside,
    is_text,
)


def write_model(copy: Copy, changes: Changes) -> Written:
    copy.include_folder()
    written = _write(copy, changes, "SavedModel", CHECKPOINT, CHECKPOINT)
    if changes and (path := copy.main.with_name("fingerprint.pb")).exists():
        _renew_fingerprint(path, has_new_graph=any(isinstance(x, InNode) for x in changes))
    return written


def write_meta_graph(copy: Copy, changes: Changes) -> Written:
    prefix = checkpoint_beside(copy.source)
    renamed = prefix if copy.main.name == copy.source.name else copy.main.stem
    if renamed != copy.main.name.removesuffix(".meta"):
        copy.beside("checkpoint", renames=False)  # which names it
    for name in assets_beside(copy.source):
        copy.beside(name, renames=False)
    return _write(copy, changes, "MetaGraphDef", prefix, renamed)


def _write(copy: Copy, changes: Changes, kind: str, prefix: str, renamed: str) -> Written:
    constants = {place: x for place, x in changes.items() if isinstance(place, InNode)}
    variables = {place: x for place, x in changes.items() if place not in constants}
    written = write_constants(copy, constants, kind, is_text=is_text(copy.main.read_bytes()))
    if (copy.source.parent / f"{prefix}.index").exists():
        for ending in Checkpoint(copy.source, prefix).endings:
            copy.beside(prefix + ending, ending)
    if variables:
        Checkpoint(copy.main, renamed).overwrite(variables)
    return written | {place: kept_as(x, x.dtype) for place, x in variables.items()}


def _renew_fingerprint(path: Path, *, has_new_graph: bool) -> None:
    """The hashes of a graph take TensorFlow to compute. It loads a model without the file too."""
    import farmhash

    message: Any = parse_binary(path.read_bytes(), "Fingerprint")
    if message is None or has_new_graph:
        path.unlink()
        return
    message.checkpoint_hash = farmhash.Fingerprint64(
        (path.parent / f"{CHECKPOINT}.index").read_bytes()
    )
    path.write_bytes(message.SerializeToString())
