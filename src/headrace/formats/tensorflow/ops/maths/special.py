"""Special functions."""

from __future__ import annotations

import math

from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import maths
from headrace.functional.special import gammaln
from headrace.functional.tensor import Tensor
from headrace.ops.elementwise.special import special

_NAMES = {
    "BesselI0e": "i0e",
    "BesselI1e": "i1e",
    "BesselJ0": "j0",
    "BesselJ1": "j1",
    "BesselK0e": "k0e",
    "BesselK1e": "k1e",
    "BesselY0": "y0",
    "BesselY1": "y1",
    "Betainc": "betainc",
    "Dawsn": "dawsn",
    "Erfinv": "erfinv",
    "FresnelCos": "fresnel_cos",
    "FresnelSin": "fresnel_sin",
    "Igamma": "gammainc",
    "Igammac": "gammaincc",
    "Ndtri": "ndtri",
    "Spence": "spence",
    "Zeta": "zeta",
}


@converts(*_NAMES)
def by_name(x: Tensor, *others: Tensor, site: Site) -> Tensor:
    return special(_NAMES[site.node.op], x, *others)


@converts("BesselI0", "BesselI1", "BesselK0", "BesselK1")
def unscaled_bessel(x: Tensor, *, site: Site) -> Tensor:
    scale = maths.exp(abs(x) if "I" in site.node.op else -x)
    return special(_NAMES[f"{site.node.op}e"], x) * scale


@converts("Expint")
def exponential_integral(x: Tensor) -> Tensor:
    return maths.where(x < 0, math.nan, special("expi", x))


@converts("Lgamma")
def log_gamma(x: Tensor) -> Tensor:
    return gammaln(x)


@converts("Digamma")
def digamma(x: Tensor) -> Tensor:
    return special("polygamma", 0, x)


@converts("Polygamma")
def polygamma(n: Tensor, x: Tensor) -> Tensor:
    undefined = (n < 0) | (n > maths.floor(n))
    return maths.where(undefined, math.nan, special("polygamma", n, x))
