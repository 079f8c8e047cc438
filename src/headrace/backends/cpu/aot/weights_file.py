"""The file that a library maps: arrays as the kernels read them, and then the mark of the build."""

from __future__ import annotations

import hashlib
from typing import IO

import numpy as np

from headrace.backends.cpu.vm.memory import ALIGNMENT, BYTE
from headrace.compiler.weights import Weight
from headrace.ir.dtypes import Array

NAME = "weights.bin"


class WeightsFile:
    """Appends arrays to a file, one at a time. Equal ones are stored once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._by_digest: dict[bytes, int] = {}
        self._by_weight: dict[Weight, int] = {}

    def add_weight(self, weight: Weight) -> int:
        if weight not in self._by_weight:
            self._by_weight[weight] = self.add(weight.computed())
        return self._by_weight[weight]

    def add(self, array: Array) -> int:
        """Gives the array's offset."""
        data = np.ascontiguousarray(array).reshape(-1).view(BYTE).data
        if (digest := hashlib.sha256(data).digest()) not in self._by_digest:
            self._by_digest[digest] = self._file.tell()
            self._file.write(data)
            self._file.write(bytes(-len(data) % ALIGNMENT))
        return self._by_digest[digest]

    def finish(self, code: bytes) -> tuple[str, int]:
        """Writes a mark that depends on the arrays and the code. Gives it, and the file's size."""
        mark = hashlib.sha256(b"".join([*self._by_digest, code])).hexdigest()
        self._file.write(mark.encode())
        return mark, self._file.tell()
