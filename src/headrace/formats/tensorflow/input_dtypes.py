"""The dtypes that TensorFlow's ops demand of their inputs, which tell those of an unknown op.

The table lists the ops whose inputs are not all of the dtype `T`. A key has a word for each input:
the attribute that holds its dtype, `=` and the dtype without that attribute, and `*` for a list.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path

import numpy as np

from headrace.formats.dataflow.definitions import NodeDef
from headrace.formats.tensorflow.ops import CONVERTERS
from headrace.ir.dtypes import DType, as_dtype

TABLE = Path(__file__).with_suffix(".json")
_HANDLES = ("resource", "variant")


@functools.cache
def _words_by_op() -> dict[str, list[str]]:
    groups: dict[str, str] = json.loads(TABLE.read_text())
    return {op: key.split() for key, ops in groups.items() for op in ops.split()}


def input_dtype(node: NodeDef, place: int) -> DType | None:
    """None where the node does not tell. Of an op that is not known, `T` is the first input's."""
    words = _words_by_op().get(node.op) or (["T*"] if node.op in CONVERTERS else ["T", "*"])
    lists = [index for index, word in enumerate(words) if word.endswith("*")] or [len(words)]
    from_end = len(words) - len(node.inputs) + place
    if place < lists[0]:
        word = words[place]
    elif lists[-1] < from_end < len(words):
        word = words[from_end]
    elif len(lists) == 1 and lists[0] < len(words):
        word = words[lists[0]]
    else:
        return None
    attribute, _, default = word.removesuffix("*").partition("=")
    stated = node.attributes.get(attribute)
    if isinstance(stated, tuple):
        stated = dict(enumerate(stated, lists[0])).get(place)
    if isinstance(stated, np.dtype):
        return stated
    return as_dtype(default) if stated is None and default not in ("", *_HANDLES) else None
