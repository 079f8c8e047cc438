"""`hr.init`: the first values of variables.

An initialiser is a function from a shape and a NumPy random generator to an array. The generator
follows from the graph's seed and the variable's name, unless the initialiser has its own `seed`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from headrace.errors import GraphError, ShapeError
from headrace.ir.dtypes import Array

__all__ = [
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "zeros",
]
__dir__ = __all__.copy

Initialiser: TypeAlias = "Callable[[tuple[int, ...], np.random.Generator], ArrayLike]"

# The standard deviation of a unit normal that is cut off at 2.
_TRUNCATED_STDDEV = 0.87962566103423978


def constant(value: ArrayLike) -> Initialiser:
    """Initialises a variable with one value, or with an array that broadcasts to its shape."""

    def fill(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        try:
            return np.broadcast_to(value, shape)
        except ValueError:
            problem = f"Cannot broadcast a value of shape {list(np.shape(value))} to {list(shape)}."
            raise ShapeError(problem) from None

    return fill


def zeros() -> Initialiser:
    """Initialises a variable with zeros."""
    return constant(False)


def ones() -> Initialiser:
    """Initialises a variable with ones."""
    return constant(True)


def uniform(low: float = -0.05, high: float = 0.05, *, seed: int | None = None) -> Initialiser:
    """Draws initial values uniformly between `low` and `high`."""
    return _seeded(seed, lambda shape, rng: rng.uniform(low, high, shape))


def normal(mean: float = 0.0, stddev: float = 0.05, *, seed: int | None = None) -> Initialiser:
    """Draws initial values from a normal distribution."""
    return _seeded(seed, lambda shape, rng: rng.normal(mean, stddev, shape))


def truncated_normal(
    mean: float = 0.0, stddev: float = 0.05, *, seed: int | None = None
) -> Initialiser:
    """Draws initial values from a normal distribution, truncated at two standard deviations."""
    return _seeded(seed, lambda shape, rng: mean + stddev * _truncated(shape, rng))


def glorot_uniform(*, seed: int | None = None) -> Initialiser:
    """Draws initial values uniformly, with variance `2 / (fan_in + fan_out)`."""
    return _scaled(lambda fan_in, fan_out: 2 / (fan_in + fan_out), "uniform", seed)


def glorot_normal(*, seed: int | None = None) -> Initialiser:
    """Draws initial values from a truncated normal, with variance `2 / (fan_in + fan_out)`."""
    return _scaled(lambda fan_in, fan_out: 2 / (fan_in + fan_out), "normal", seed)


def he_uniform(*, seed: int | None = None) -> Initialiser:
    """Draws initial values uniformly, with variance `2 / fan_in`."""
    return _scaled(lambda fan_in, _: 2 / fan_in, "uniform", seed)


def he_normal(*, seed: int | None = None) -> Initialiser:
    """Draws initial values from a truncated normal, with variance `2 / fan_in`."""
    return _scaled(lambda fan_in, _: 2 / fan_in, "normal", seed)


def lecun_uniform(*, seed: int | None = None) -> Initialiser:
    """Draws initial values uniformly, with variance `1 / fan_in`."""
    return _scaled(lambda fan_in, _: 1 / fan_in, "uniform", seed)


def lecun_normal(*, seed: int | None = None) -> Initialiser:
    """Draws initial values from a truncated normal, with variance `1 / fan_in`."""
    return _scaled(lambda fan_in, _: 1 / fan_in, "normal", seed)


def orthogonal(gain: float = 1.0, *, seed: int | None = None) -> Initialiser:
    """Initialises a variable with a random orthogonal matrix, multiplied by `gain`.

    The leading axes count as rows. The rows or the columns are orthonormal, whichever are fewer.
    """

    def draw(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if len(shape) < 2:
            raise GraphError(f"An orthogonal variable needs two axes or more, not {list(shape)}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diagonal(r))  # without this, QR favours some directions
        return np.reshape(gain * (q if rows >= columns else q.T), shape)

    return _seeded(seed, draw)


def _seeded(seed: int | None, draw: Initialiser) -> Initialiser:
    return draw if seed is None else lambda shape, _: draw(shape, np.random.default_rng(seed))


def _truncated(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    values = np.asarray(rng.standard_normal(shape))
    while (far := np.abs(values) > 2).any():
        values[far] = rng.standard_normal(far.sum())
    return values


def _scaled(
    variance: Callable[[int, int], float], form: Literal["uniform", "normal"], seed: int | None
) -> Initialiser:
    def draw(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        *window, inputs, outputs = shape if len(shape) > 1 else (shape or (1,)) * 2
        fans = (max(size * math.prod(window), 1) for size in (inputs, outputs))
        stddev = math.sqrt(variance(*fans))
        if form == "uniform":
            return rng.uniform(-1, 1, shape) * math.sqrt(3) * stddev
        return _truncated(shape, rng) * stddev / _TRUNCATED_STDDEV

    return _seeded(seed, draw)
