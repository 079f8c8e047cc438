"""Finds the model's own file, in a folder or in an archive as the hubs ship them."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from headrace.errors import FormatError, quoted
from headrace.formats.common.swapping import require_no_unfinished_swap

_ARCHIVE = re.compile(rb"PK\x03\x04|\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ\0|.{257}ustar[\0 ]", re.S)
_START_BYTES = 265
_MOST_LEVELS = 6  # of folders within folders

# In order of preference. A folder often holds the graph of training beside the frozen one.
_KINDS = (
    *(re.escape(x) for x in ("model.json", "saved_model.pb", "saved_model.pbtxt", "model.onnx")),
    r"(?i)(?!.*[._]weights\.|fingerprint|keras_metadata).*\.(hr|keras|h5|hdf5|onnx|pb|fb|tflite)",
    r"config\.json",
    r".*\.meta",
    r".*\.pbtxt",
)


@contextlib.contextmanager
def located(source: Path | bytes) -> Iterator[Path | bytes]:
    """What was unpacked is deleted afterwards."""
    with contextlib.ExitStack() as stack:
        source = _model_at(source) if isinstance(source, Path) else source
        if file := _archive(source, stack):
            from headrace.formats import archives

            archives.refuse_pytorch(file)
            if not archives.is_one_model(file):
                source = _model_in(stack.enter_context(archives.unpacked(file)), "archive")
        yield source


def _archive(source: Path | bytes, stack: contextlib.ExitStack) -> IO[bytes] | None:
    if isinstance(source, bytes):
        return io.BytesIO(source) if _ARCHIVE.match(source) else None
    if not os.path.isfile(source):  # a look at the start of a pipe would use it up
        return None
    with contextlib.suppress(OSError):  # reading the model will report it
        file = stack.enter_context(source.open("rb"))
        if _ARCHIVE.match(file.read(_START_BYTES)):
            return file
    return None


def _model_at(path: Path) -> Path:
    """`path` may also be the prefix of a checkpoint."""
    require_no_unfinished_swap(path)
    if os.path.isdir(path):
        return _model_in(path, "folder")
    meta = Path(f"{path}.meta")
    return meta if not os.path.exists(path) and os.path.exists(meta) else path


def _model_in(root: Path, what: str) -> Path:
    """The one model that lies least deep, or else the only file."""
    level, files = [root], []
    for _ in range(_MOST_LEVELS):
        entries = [entry for folder in level for entry in _listed(folder)]
        files += (listed := [entry for entry in entries if not os.path.isdir(entry)])
        for kind in _KINDS:
            found = [x for x in listed if re.fullmatch(kind, x.name) and not _is_settings(x)]
            if len(found) > 1:
                names = quoted(str(x.relative_to(root)) for x in found)
                remedy = "Unpack it, and give" if what == "archive" else "Give"
                raise FormatError(f"the {what} holds several models: {names}. {remedy} one's path.")
            if found:
                return found[0]
        level = [entry for entry in entries if os.path.isdir(entry) and not entry.is_symlink()]
    if len(files) == 1:
        return files[0]
    raise FormatError(
        f"the {what} holds no model.json, saved_model.pb or file with a model's extension, such "
        "as .onnx. Give the path of the model file itself."
    )


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(x for x in folder.iterdir() if not x.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise FormatError(f"the folder '{folder.name}' cannot be read: {error.strerror}.") from None


def _is_settings(file: Path) -> bool:
    """Many kinds of model have a config.json, but only in Keras is it the model."""
    return file.name == "config.json" and not any(file.parent.glob("*.h5"))
