"""`hr.special`: special functions, named as in SciPy. All but `gammaln` need the `scipy` extra."""

from __future__ import annotations

from headrace.functional.tensor import Tensor
from headrace.ops.elementwise.special import LGAMMA, special
from headrace.ops.operands import Operand

__all__ = [
    "betainc",
    "digamma",
    "erfinv",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0e",
    "i1e",
    "ndtri",
    "polygamma",
    "zeta",
]
__dir__ = __all__.copy


def gammaln(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the logarithm of the absolute value of the gamma function."""
    return LGAMMA(x, name=name)


def digamma(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the digamma function, which is the derivative of `gammaln`."""
    return special("polygamma", 0, x, name=name)


def polygamma(n: Operand, x: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes the n-th derivative of `digamma`."""
    return special("polygamma", n, x, name=name)


def zeta(s: Operand, q: Operand = 1, /, *, name: str | None = None) -> Tensor:
    """Computes the Hurwitz zeta function, the sum of `(k + q) ** -s` over all k from 0."""
    return special("zeta", s, q, name=name)


def gammainc(a: Operand, x: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes the regularised lower incomplete gamma function."""
    return special("gammainc", a, x, name=name)


def gammaincc(a: Operand, x: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes `1 - gammainc(a, x)` without losing precision."""
    return special("gammaincc", a, x, name=name)


def betainc(a: Operand, b: Operand, x: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes the regularised incomplete beta function."""
    return special("betainc", a, b, x, name=name)


def erfinv(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the inverse of the error function."""
    return special("erfinv", x, name=name)


def ndtri(p: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the quantile function of the standard normal distribution."""
    return special("ndtri", p, name=name)


def i0e(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the modified Bessel function of order 0, scaled by `exp(-abs(x))`."""
    return special("i0e", x, name=name)


def i1e(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the modified Bessel function of order 1, scaled by `exp(-abs(x))`."""
    return special("i1e", x, name=name)
