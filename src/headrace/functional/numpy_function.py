"""`hr.numpy_function`: a function over NumPy arrays as one over tensors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import as_dtype
from headrace.ops.foreign import NumpyCall
from headrace.ops.operands import apply_many, first_tensor

Declared: TypeAlias = Sequence[tuple[DTypeLike, Sequence[int | None] | None]]


class NumpyFunction:
    """A NumPy function wrapped by `numpy_function`: calling it on tensors adds a node."""

    def __init__(
        self,
        function: Callable[..., Any],
        outputs: Declared | Callable[..., Declared] | None,
        label: str,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.outputs = outputs
        self.label = label

    def __call__(self, /, *inputs: Tensor, **options: Any) -> Tensor | tuple[Tensor, ...]:
        declared = self.outputs(*inputs) if callable(self.outputs) else self.outputs
        results = tuple(
            (as_dtype(dtype), None if shape is None else tuple(shape))
            for dtype, shape in declared or [(first_tensor(*inputs).dtype, None)]
        )
        tensors = apply_many(NumpyCall(self.function, results, self.label, options), *inputs)
        return tensors[0] if len(tensors) == 1 else tensors

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        # As a decorator it takes the name under which pickle would look for the function.
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            path = f"{self.function.__module__}:{self.function.__qualname__}"
            found = pkgutil.resolve_name(path)
            if isinstance(found, NumpyFunction) and found.function is self.function:
                return pkgutil.resolve_name, (path,)
        return NumpyFunction, (self.function, self.outputs, self.label)


def numpy_function(
    function: Callable[..., Any],
    *,
    outputs: Declared | Callable[..., Declared] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Turns a function over NumPy arrays into one over tensors, for the builder or `custom=`.

    `outputs` lists a (dtype, shape) for each result, or is a function from the input tensors to
    that list. By default there is one result, of the first input's dtype and of unknown shape.
    Keyword arguments are passed on to `function`. A saved graph asks for it by `name`, which is
    the function's own by default.
    """
    return NumpyFunction(function, outputs, name or str(getattr(function, "__name__", "function")))
