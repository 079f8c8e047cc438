"""The base class and helpers of the string ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from headrace.ir.dtypes import STRING, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType


class PerString(Op):
    """An op that maps each string by itself. Any further input is a single string."""

    batch_axes = None

    @property
    def result_dtype(self) -> DType:
        return STRING

    def function(self, *args: Any) -> Callable[[bytes], Any]:
        """What is applied to each string, given the further inputs."""
        raise NotImplementedError

    def infer(self, check: Checker, x: TensorType, *settings: TensorType) -> TensorType:
        check.kind(x, "O")
        require_settings(check, *settings)
        return TensorType(self.result_dtype, x.dims)

    def evaluate(self, x: Array, *settings: Array) -> Array:
        function = self.function(*(setting.item() for setting in settings))
        return shaped(map(function, x.ravel().tolist()), x.shape, self.result_dtype)


def require_settings(check: Checker, *settings: TensorType) -> None:
    for setting in settings:
        check.kind(setting, "O")
        check.rank(setting, 0, "a separator or a pattern")


def shaped(items: Iterable[Any], shape: tuple[int, ...], dtype: DType = STRING) -> Array:
    return np.fromiter(items, dtype).reshape(shape)


def shown(text: bytes) -> str:
    """A string as an error quotes it."""
    return repr(text[:60].decode(errors="replace")) + "..." * (len(text) > 60)
