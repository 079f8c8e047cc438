"""Train and test splits. A row's side is told by its number, so all sources agree."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.errors import DataError


@dataclass(frozen=True)
class Share:
    """One side of a split.

    The smaller side takes one row at random from each run of 1 / fraction rows. So its size is
    right to within a row, and data that is sorted by class is split in proportion.
    """

    fraction: float
    seed: int
    held_out: bool

    def __post_init__(self) -> None:
        if not isinstance(self.fraction, float | np.floating) or not 0 < self.fraction < 1:
            raise DataError(
                f"The fraction to hold out must lie between 0 and 1, not {self.fraction!r}."
            )
        if not isinstance(self.seed, int | np.integer):
            raise DataError(f"The seed of a split must be an integer, not {self.seed!r}.")

    def mask(self, first: int, count: int) -> NDArray[np.bool_]:
        """Which of `count` rows, numbered from `first`, are on this side."""
        smaller = Fraction(float(min(self.fraction, 1 - self.fraction))).limit_denominator(10**7)
        p, q = max(smaller, Fraction(1, 10**7)).as_integer_ratio()
        rows = np.arange(first, first + count)
        run = rows * p // q
        begin, end = -(-run * q // p), -(-(run + 1) * q // p)
        key = _mixed(np.array([int(self.seed) % 2**64], np.uint64))
        drawn = _mixed(run.astype(np.uint64) + key)
        chosen: NDArray[np.bool_] = rows == begin + (drawn >> 1).astype(np.int64) % (end - begin)
        return chosen if self.held_out == (self.fraction <= 0.5) else ~chosen

    def nothing_left(self, rows: int) -> DataError:
        side = "to hold out" if self.held_out else "to train on"
        return DataError(
            f"A split of {rows} rows at {self.fraction} leaves none {side}. "
            "Give more rows, or another fraction."
        )

    def numbers(self, rows: int) -> NDArray[np.intp]:
        """Which of so many rows are on this side. There must be some."""
        numbers = np.flatnonzero(self.mask(0, rows))
        if not numbers.size:
            raise self.nothing_left(rows)
        return numbers


@dataclass(frozen=True, eq=False)
class ChosenShare(Share):
    """One side of a split whose held-out rows were chosen beforehand."""

    chosen: NDArray[np.bool_]

    def mask(self, first: int, count: int) -> NDArray[np.bool_]:
        if first + count > len(self.chosen):
            raise DataError(
                f"The data had {len(self.chosen)} rows when it was split, but has more."
            )
        return np.asarray(self.chosen[first : first + count] == self.held_out)


def stratified(
    strata: NDArray[Any], fraction: float, seed: int, least: int = 0
) -> NDArray[np.bool_]:
    """Chooses the fraction of each stratum, to within a row, but never its last example."""
    sizes = np.bincount(strata)
    wanted = np.diff(np.round(np.cumsum(sizes) * fraction), prepend=0).astype(int)
    return first_of_each(strata, np.minimum(np.maximum(wanted, least), sizes - 1), seed)


def first_of_each(strata: NDArray[Any], counts: NDArray[Any], seed: int) -> NDArray[np.bool_]:
    """Chooses so many rows of each stratum at random."""
    shuffled, sizes = permutation(len(strata), seed), np.bincount(strata)
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    ranks = np.empty(len(strata), np.intp)
    ranks[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.asarray(ranks < counts[strata])


def permutation(count: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(int(seed) % 2**64).permutation(count)


def _mixed(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    x = (x + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> 31), np.uint64)
