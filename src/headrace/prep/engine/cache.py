"""The summaries of whole files, kept on disk for as long as the file and the pass stay the same."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.errors import DataError
from headrace.model import hr_pieces
from headrace.ops.foreign import NumpyCall
from headrace.prep.engine.chunks import Chunk
from headrace.prep.engine.digests import digest
from headrace.prep.engine.replacing import replacing
from headrace.prep.engine.tasks import AnalysisTask, ChunkSummary
from headrace.version import __version__

# All that an entry may name, so that reading one runs no code of the file's choosing.
_PLAIN = {
    "builtins": {"bytearray", "complex", "dict", "float", "frozenset", "int", "list", "set"},
    "collections": {"Counter", "OrderedDict", "defaultdict"},
    "headrace.ir.packed": {"Packed"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


class _PlainData(pickle.Unpickler):
    """An unpickler that makes only plain data and arrays."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is no plain data")
        return super().find_class(module, name)


class Cache:
    """The summaries of files, on disk. Without a folder it keeps nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None, task: AnalysisTask) -> None:
        self._folder = None if folder is None else Path(folder)
        if self._folder:
            graph = task.evaluation.graph
            calls = [node.op.function for node in graph.nodes if isinstance(node.op, NumpyCall)]
            self._task = digest([__version__, b"".join(hr_pieces(graph)), calls, task.jobs])

    def entry(self, chunks: Sequence[Chunk]) -> Path | None:
        """Where the summary of one file's chunks is kept. Ask before they are read."""
        if self._folder is None or chunks[0].path is None:
            return None
        file = os.stat(chunks[0].path)
        state = file.st_size, file.st_mtime_ns, file.st_ctime_ns
        return self._folder / f"{digest([self._task, state, chunks]).hex()}.summary"

    def read(self, entry: Path | None) -> ChunkSummary | None:
        """A damaged entry counts as none."""
        with contextlib.suppress(OSError, pickle.UnpicklingError):
            if entry and (data := entry.read_bytes())[:32] == _checksum(entry, data[32:]):
                return ChunkSummary(*_PlainData(io.BytesIO(data[32:])).load())
        return None

    def write(self, entry: Path, summary: ChunkSummary) -> None:
        try:
            data = pickle.dumps(tuple(summary))
            _PlainData(io.BytesIO(data)).load()
        except (pickle.PickleError, AttributeError, TypeError) as error:
            raise DataError(
                "With cache=, a summary must be made of arrays, numbers, strings and Python's own "
                f"containers: {error}."
            ) from None
        with contextlib.suppress(OSError):  # `replacing` will name the trouble
            entry.parent.mkdir(parents=True, exist_ok=True)
        with replacing(entry) as temporary:
            temporary.write_bytes(_checksum(entry, data) + data)


def _checksum(entry: Path, data: bytes) -> bytes:
    """Covers the name too, so that one entry cannot pass for another."""
    return hashlib.sha256(entry.name.encode() + data).digest()
