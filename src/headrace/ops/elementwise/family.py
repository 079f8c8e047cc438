"""The elementwise op classes. Each op has a formula, from which code is generated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from headrace._immutable import immutable, immutable_by_identity
from headrace.ir import sizes
from headrace.ir.dtypes import ANY, FLOATS, INT32, INT64, INTEGERS, STRING, Array, DType, kind_of
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import Contents, TensorType
from headrace.ops.elementwise.formula import Lanes
from headrace.ops.operands import Operand, alike, apply

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

Vjp: TypeAlias = "Callable[..., Tensor]"


class Elementwise(Op):
    """An op whose inputs broadcast, and whose result needs one element of each at a time."""

    batch_axes = None

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        raise NotImplementedError

    def emit(self, *args: Any, **kwargs: Any) -> Lanes:
        """The formula, over one `Lanes` for each input."""
        raise NotImplementedError

    def has_formula(self, dtype: DType) -> bool:
        return True

    def on_sizes(self, *items: Dim) -> Dim | None:
        """The op on elements of which some are symbolic, where it can be stated."""
        return None

    def pointwise_vjp(self, *args: Any, **kwargs: Any) -> Tensor | None:
        """(index, dy, y, *inputs) to the gradient of one input, before broadcasting is undone."""
        raise NotImplementedError

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor | None:
        dx = self.pointwise_vjp(b.index, dy, y, *inputs)
        return None if dx is None else b.sum_like(dx, inputs[b.index], y)

    def infer(self, check: Checker, *inputs: TensorType) -> TensorType:
        dtype = self.result_dtype(check, *inputs)
        shapes = [x.dims for x in inputs if x.dims is not None]
        return TensorType(dtype, check.broadcast(*shapes) if len(shapes) == len(inputs) else None)

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        if any(x.contents is None for x in inputs):
            return None

        def one(items: tuple[Dim | None, ...]) -> Dim | None:
            known = [item for item in items if item is not None]
            if len(known) < len(items):
                return None
            if not all(isinstance(item, int) for item in known):
                return self.on_sizes(*known)
            arrays = [np.array(item, x.dtype) for item, x in zip(known, inputs, strict=True)]
            try:
                with np.errstate(all="ignore"):
                    return int(self.evaluate(*arrays))
            except ValueError:  # the run will report it, if it gets here
                return None

        tables = np.broadcast_arrays(*map(contents_array, inputs))
        return tuple(map(one, zip(*(table.flat for table in tables), strict=True)))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return result.count


def contents_array(x: TensorType) -> Array:
    """What is known of a small tensor, as an array of ints, symbolic sizes and Nones."""
    table = np.empty(x.static_count or 0, object)
    table[:] = x.contents
    return table.reshape([size or 0 for size in x.shape or ()])


@immutable_by_identity
class Function(Elementwise):
    """An elementwise function of inputs of one dtype: its NumPy kernel, formula and VJPs."""

    name: str
    kernel: Callable[..., Any] = field(repr=False)
    formula: Callable[..., Lanes] | None = field(repr=False)
    accepts: str = field(default=FLOATS, repr=False)
    yields: Callable[[DType], DType] = field(default=lambda dtype: dtype, repr=False)
    symbolic: Callable[..., Dim | None] = field(default=lambda *_: None, repr=False)
    compiles: str = field(default=ANY, repr=False)
    # For each input, (dy, y, *inputs) to its gradient, or None where that is 0.
    vjps: tuple[Vjp | None, ...] = field(default=(), repr=False)

    def __call__(self, *operands: Operand, name: str | None = None) -> Tensor:
        """A new node. Plain numbers take the dtype of the first tensor."""
        return apply(self, *alike(*operands), name=name)

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        check.same_dtype(*inputs)
        check.kind(inputs[0], self.accepts)
        return self.yields(inputs[0].dtype)

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(self.kernel(*arrays), self.yields(arrays[0].dtype))

    def emit(self, *operands: Lanes) -> Lanes:
        assert self.formula
        return self.formula(*operands)

    def has_formula(self, dtype: DType) -> bool:
        return self.formula is not None and kind_of(dtype) in self.compiles

    def on_sizes(self, *items: Dim) -> Dim | None:
        return self.symbolic(*items)

    def pointwise_vjp(self, index: int, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor | None:
        rule = self.vjps[index]
        return rule(dy, y, *inputs) if rule else None


@immutable
class Where(Elementwise):
    name = "where"

    def result_dtype(self, check: Checker, test: TensorType, *both: TensorType) -> DType:  # type: ignore[override]
        check.kind(test, "b")
        check.same_dtype(*both)
        return both[0].dtype

    def evaluate(self, test: Array, a: Array, b: Array) -> Array:
        return np.where(test, a, b)

    def emit(self, test: Lanes, a: Lanes, b: Lanes) -> Lanes:
        return test.select(a, b)

    def on_sizes(self, *items: Dim) -> Dim:
        return sizes.if_negative(-items[0], items[1], items[2])

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        if inputs[0].integers is None or any(x.static_count is None for x in inputs):
            return super().infer_values(result, *inputs)
        # A known condition needs only the element that it chooses.
        test, a, b = map(contents_array, inputs)
        return tuple(np.where(test.astype(bool), a, b).flat)

    def pointwise_vjp(self, index: int, dy: Tensor, y: Tensor, test: Tensor, *_: Tensor) -> Tensor:
        return where(test, dy, 0) if index == 1 else where(test, 0, dy)


@immutable
class Cast(Elementwise):
    """A change of dtype. Floats go to integers toward zero, and out of range as on x86."""

    dtype: DType
    name = "astype"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        if (inputs[0].dtype == STRING) != (self.dtype == STRING):
            check.fail("a cast does not convert between strings and numbers.")
        return self.dtype

    def evaluate(self, x: Array) -> Array:
        if kind_of(x.dtype) == "c" and kind_of(self.dtype) not in "bc":
            x = x.real
        if kind_of(x.dtype) == "f" and kind_of(self.dtype) in INTEGERS:
            via = cast_route(self.dtype)
            limits, wide = np.iinfo(via), x.astype(np.float64)
            fits = (wide >= limits.min) & (wide < float(limits.max + 1))
            x = np.where(fits, wide, limits.min).astype(via)
        return x.astype(self.dtype)

    def emit(self, x: Lanes) -> Lanes:
        return x.cast(self.dtype)

    def on_sizes(self, *items: Dim) -> Dim | None:
        return items[0] if self.dtype in (INT32, INT64) else None

    def pointwise_vjp(self, index: int, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return dy.astype(x.dtype)


@immutable
class Carry(Cast):
    """A cast to or from float16, around arithmetic that is done in float32.

    Where it widens what was just narrowed, a plan reads the value from before that rounding. So a
    tensor is float16 to whoever feeds or fetches it, and float32 from one op to the next.
    """

    name = "carry"

    def pointwise_vjp(self, index: int, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return apply(Carry(x.dtype), dy)


def cast_route(dtype: DType) -> DType:
    """The integer type that a float is first converted to, on its way to `dtype`."""
    return dtype if dtype.itemsize == 8 else INT64 if dtype == np.uint32 else INT32


def where(test: Tensor, a: Operand, b: Operand) -> Tensor:
    return apply(Where(), test, *alike(a, b))
