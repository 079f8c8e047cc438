"""Numbers from text and from raw bytes, and numbers as text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import INTEGERS, NUMBERS, REALS, STRING, Array, DType, kind_of
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.text.family import PerString, shaped, shown

_FORMAT = re.compile(r"%[-+ 0#]?\d{0,3}(\.\d{1,3})?(?P<kind>[defg])")


@immutable
class ToNumber(PerString):
    dtype: DType
    name = "to_number"
    checks_values = True

    @property
    def result_dtype(self) -> DType:
        return self.dtype

    def infer(self, check: Checker, x: TensorType, *settings: TensorType) -> TensorType:
        result = super().infer(check, x)
        check.kind(result, REALS)
        return result

    def function(self) -> Callable[[bytes], float]:
        return lambda text: parsed(text, self.dtype)


def parsed(text: bytes, dtype: DType) -> float:
    """A number as C reads it, with spaces allowed around it."""
    try:
        if b"_" not in text:  # which Python alone would pass over
            if kind_of(dtype) not in INTEGERS:
                return float.fromhex(text.decode()) if b"0x" in text.lower() else float(text)
            if np.iinfo(dtype).min <= int(text) <= np.iinfo(dtype).max:
                return int(text)
    except (ValueError, OverflowError):
        pass
    raise RunError(f"{shown(text)} is not a number that {dtype.name} can hold.")


@immutable
class FromNumber(Op):
    """Each number as text, by one conversion of C's printf."""

    format: str
    name = "from_number"
    batch_axes = None

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        match = _FORMAT.fullmatch(self.format)
        if match is None:
            check.fail(f"{self.format!r} is no format such as '%d', '%05d', '%.2f', '%e' or '%g'.")
        check.kind(x, INTEGERS if match["kind"] == "d" else REALS)
        return TensorType(STRING, x.dims)

    def evaluate(self, x: Array) -> Array:
        usual = self.format.encode()
        spaced = re.sub(rb"^%0+", b"%", usual)  # C pads no infinity or NaN with zeros
        texts = ((usual if math.isfinite(n) else spaced) % n for n in x.ravel().tolist())
        return shaped(texts, x.shape)


@immutable
class DecodeRaw(Op):
    """The bytes of each string as numbers along a new last axis.

    The strings must be equally long, unless a second input gives the length to cut or pad them to.
    """

    dtype: DType
    little_endian: bool
    name = "decode_raw"
    checks_values = True
    batch_axes = None

    def infer(self, check: Checker, x: TensorType, *length: TensorType) -> TensorType:
        check.kind(x, "O")
        check.kind(TensorType(self.dtype, None), "b" + NUMBERS)
        count: sizes.Dim = sizes.unknown()
        for given in length:
            check.kind(given, INTEGERS)
            check.rank(given, 0, "the length")
            count = given.integers[0] // self.dtype.itemsize if given.integers else count
        return TensorType(self.dtype, None if x.dims is None else (*x.dims, count))

    def evaluate(self, x: Array, *length: Array) -> Array:
        items = x.ravel().tolist()
        width = int(length[0]) if length else len(items[0]) if items else 0
        if width < 0 or width % self.dtype.itemsize:
            raise RunError(f"{width} bytes are no whole number of {self.dtype.name} values.")
        if length:
            items = [item[:width].ljust(width, b"\0") for item in items]
        for place, item in enumerate(items):
            if len(item) != width:
                raise RunError(f"string {place} has {len(item)} bytes, but the first has {width}.")
        numbers = np.frombuffer(b"".join(items), np.uint8 if self.dtype == bool else self.dtype)
        numbers = numbers.astype(self.dtype) if self.little_endian else numbers.byteswap()
        return numbers.reshape(*x.shape, width // self.dtype.itemsize).astype(self.dtype)
