"""SameDiff's FlatBuffers, in which each array keeps its bytes' place, order and strides."""

from __future__ import annotations

import numpy as np

from headrace.formats.common.flatbuffer import Buffer
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Written, kept_as
from headrace.formats.samediff.arrays import overwrite_array, read_array


def write_model(copy: Copy, changes: Changes) -> Written:
    data, written = np.fromfile(copy.main, np.uint8), {}
    for variable in Buffer(data.data, "SameDiff").root().tables(1):  # type: ignore[arg-type]
        if (name := variable.text(1)) in changes and (array := variable.table(4)):
            written[name] = kept_as(changes[name], read_array(array).dtype)
            overwrite_array(array, written[name].value)
    data.tofile(copy.main)
    return written
