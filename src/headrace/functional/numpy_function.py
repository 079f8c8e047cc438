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
    """Wraps a function of NumPy arrays as an op, for use in a graph or in `hr.load(custom=...)`.

    A run returns to Python each time it reaches the op.

    Args:
        function: Takes arrays, and returns an array or a tuple of arrays.
        outputs: A (dtype, shape) pair for each result, or a function that returns such a list
            from the input tensors. The default is one result, with the first input's dtype and an
            unknown shape.
        name: The name under which a saved graph refers to the function, which you must supply
            again when you load it. The default is the function's own name.

    Returns:
        A function that takes tensors, adds a node and returns its outputs. It passes any keyword
        arguments on to `function`.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [None])
        >>> median = hr.numpy_function(np.median, outputs=[("float32", [])])
        >>> g.run({x: [1, 2, 9]}, median(x))
        array(2., dtype=float32)
    """
    return NumpyFunction(function, outputs, name or str(getattr(function, "__name__", "function")))
