"""A whole tensor as one string, laid out as TensorFlow's messages show it."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import REALS, STRING, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.text.family import shaped

_SPECIAL = re.compile(rb"""[\0-\x1f\x7f"'\\]""")
_ESCAPES = {b"\n": b"n", b"\r": b"r", b"\t": b"t", b'"': b'"', b"'": b"'", b"\\": b"\\"}


@immutable
class Printed(Op):
    """A tensor as text, with `edge` elements at both ends of each axis, or all if that is None."""

    edge: int | None
    name = "printed"
    no_vjp = "it gives a string"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, "bO" + REALS)
        return TensorType(STRING, ())

    def evaluate(self, x: Array) -> Array:
        edge = x.size if self.edge is None else min(self.edge, x.size)
        return shaped([_nested(x, edge, 1)], ())


def _nested(x: Array, edge: int, depth: int) -> bytes:
    if not x.ndim:
        return _element(x.item(), x.itemsize)
    count = len(x)
    places = [*range(edge), None, *range(count - edge, count)] if count > 2 * edge else range(count)
    gap = b"\n" * (x.ndim - 1) + b" " * depth if x.ndim > 1 else b" "
    parts = (b"..." if i is None else _nested(x[i, ...], edge, depth + 1) for i in places)
    lead = gap if count and not edge else b""  # an inner axis is empty
    return b"[" + lead + gap.join(parts) + b"]"


def _element(item: Any, width: int) -> bytes:
    if isinstance(item, bytes):
        return b'"%s"' % _SPECIAL.sub(_escaped, item)
    if isinstance(item, int):
        return b"%d" % item
    # The digits that are always right if they tell the number, or else those that always tell it.
    kind, few, many = (np.float64, 15, 17) if width == 8 else (np.float32, 6, 9)
    short = b"%.*g" % (few, item)
    return short if kind(short) == item else b"%.*g" % (many, item)


def _escaped(match: re.Match[bytes]) -> bytes:
    return b"\\" + _ESCAPES.get(match[0], b"%03o" % ord(match[0]))
