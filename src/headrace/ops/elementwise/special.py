"""Special functions. The C library has the logarithm of gamma, and SciPy computes the others."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import UnsupportedError, extra
from headrace.ir.dtypes import FLOAT64, FLOATS, Array, DType
from headrace.ir.op import Checker
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import Elementwise, Function, where
from headrace.ops.elementwise.functions import COS, EQUAL, EXP, LOG, SIGN, SIN
from headrace.ops.operands import Operand, alike, apply

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor

Derivative: TypeAlias = "Callable[..., Tensor]"  # of (y, *inputs), by the last input


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):  # at the poles too
        return math.inf


LGAMMA = Function(
    "lgamma",
    lambda x: np.frompyfunc(_log_gamma, 1, 1)(x.astype(FLOAT64)),
    lambda x: x.call("lgamma"),
    vjps=(lambda dy, y, x: dy * special("polygamma", 0, x),),
)


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    """The logarithm of x ** exponent, with 0 ** 0 as 1."""
    return exponent * LOG(where(EQUAL(exponent, 0), 1, x))


def _gamma_density(y: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return EXP(_power(x, a - 1) - x - LGAMMA(a))


def _beta_density(y: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    scale = LGAMMA(a + b) - LGAMMA(a) - LGAMMA(b)
    return EXP(_power(x, a - 1) + _power(1 - x, b - 1) + scale)


def _over_x(y: Tensor, x: Tensor, at_zero: float) -> Tensor:
    zero = EQUAL(x, 0)
    return where(zero, at_zero, y / where(zero, 1, x))


# By SciPy's names: the number of inputs, and the derivative by the last.
SPECIAL: dict[str, tuple[int, Derivative]] = {
    "polygamma": (2, lambda y, n, x: special("polygamma", n + 1, x)),
    "zeta": (2, lambda y, s, q: -s * special("zeta", s + 1, q)),
    "gammainc": (2, _gamma_density),
    "gammaincc": (2, lambda y, a, x: -_gamma_density(y, a, x)),
    "gammaincinv": (2, lambda y, a, p: 1 / _gamma_density(p, a, y)),
    "betainc": (3, _beta_density),
    "erfinv": (1, lambda y, x: EXP(y * y) * (math.sqrt(math.pi) / 2)),
    "ndtri": (1, lambda y, x: EXP(y * y / 2) * math.sqrt(2 * math.pi)),
    "i0e": (1, lambda y, x: special("i1e", x) - SIGN(x) * y),
    "i1e": (1, lambda y, x: special("i0e", x) - SIGN(x) * y - _over_x(y, x, 0.5)),
    "j0": (1, lambda y, x: -special("j1", x)),
    "j1": (1, lambda y, x: special("j0", x) - _over_x(y, x, 0.5)),
    "k0e": (1, lambda y, x: y - special("k1e", x)),
    "k1e": (1, lambda y, x: y - special("k0e", x) - y / x),
    "y0": (1, lambda y, x: -special("y1", x)),
    "y1": (1, lambda y, x: special("y0", x) - y / x),
    "dawsn": (1, lambda y, x: 1 - 2 * x * y),
    "expi": (1, lambda y, x: EXP(x) / x),
    "spence": (1, lambda y, x: -_over_x(LOG(x), x - 1, 1)),
    "fresnel_sin": (1, lambda y, x: SIN(x * x * (math.pi / 2))),
    "fresnel_cos": (1, lambda y, x: COS(x * x * (math.pi / 2))),
}


@immutable
class Special(Elementwise):
    function: str
    name = "special"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        count = SPECIAL[self.function][0]
        check.equal(len(inputs), count, lambda: f"{self.function} takes {count} inputs.")
        check.same_dtype(*inputs)
        check.kind(inputs[0], FLOATS)
        return inputs[0].dtype

    def has_formula(self, dtype: DType) -> bool:
        return False

    def evaluate(self, *arrays: Array) -> Array:
        with extra("scipy", f"the function {self.function}"):
            import scipy.special
        wide: list[Any] = [x.astype(FLOAT64) for x in arrays]
        if self.function.startswith("fresnel"):
            result = scipy.special.fresnel(*wide)[self.function == "fresnel_cos"]
        else:
            result = getattr(scipy.special, self.function)(*wide)
        return np.asarray(result).astype(arrays[0].dtype)

    def pointwise_vjp(self, index: int, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
        if index != len(inputs) - 1:
            raise UnsupportedError(
                f"{self.function} has a gradient only by its last input. "
                "Put the others through hr.stop_gradient."
            )
        return dy * SPECIAL[self.function][1](y, *inputs)


def special(function: str, *operands: Operand, name: str | None = None) -> Tensor:
    return apply(Special(function), *alike(*operands), name=name)
