"""Sums of products in Einstein's notation, as matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence

from headrace.errors import GraphError
from headrace.functional.array import creation, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    concat,
    ensure_shape,
    identity,
    moveaxis,
    permute_dims,
    reshape,
)
from headrace.functional.array.matrices import diagonal, from_diagonal
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.operands import rank_of

_TERM = re.compile(r"[^\W\d_]*(\.\.\.)?[^\W\d_]*")


def einsum(equation: str, /, *operands: Tensor, name: str | None = None) -> Tensor:
    """Evaluates an Einstein summation as in NumPy, multiplying the operands from left to right."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    parts = given.split(",")
    if len(parts) != len(operands) or not all(map(_TERM.fullmatch, [*parts, wanted])):
        raise GraphError(f"'{equation}' is no equation for {len(operands)} operands.")
    terms = [_letters(term, x) for term, x in zip(parts, operands, strict=True)]
    every = "".join(terms)
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in every if c.isalpha() and every.count(c) == 1))
    dots = sorted({letter for letter in every if not letter.isalpha()}, reverse=True)
    result = wanted.replace("...", "".join(dots))
    if missing := set(result) - set(every):
        raise GraphError(f"In '{equation}', no operand has the axis '{min(missing)}'.")
    (x, held), *others = map(_diagonals, operands, terms)
    for index, (other, term) in enumerate(others):
        needed = result + "".join(terms[index + 2 :])
        x, held = _product(x, held, other, term, [c for c in _distinct(needed) if c in held + term])
    return identity(_onto_diagonals(_arranged(x, held, _distinct(result)), result), name=name)


def _distinct(term: str) -> str:
    return "".join(dict.fromkeys(term))


def _diagonals(x: Tensor, term: str) -> tuple[Tensor, str]:
    """x without the repeats of a letter, and its letters."""
    x = ensure_shape(x, [None] * len(term))
    while letter := next((c for c in term if term.count(c) > 1), None):
        pair = moveaxis(x, [term.index(letter), term.rindex(letter)], [-2, -1])
        sizes = creation.shape(pair, dtype=INT64)
        # The reshape refuses two sizes that differ.
        x = diagonal(reshape(pair, concat([sizes[:-2], sizes[-1:], sizes[-1:]])))
        term = "".join(term.replace(letter, "", 1).rsplit(letter, 1)) + letter
    return x, term


def _onto_diagonals(x: Tensor, term: str) -> Tensor:
    """The reverse, for a result that repeats a letter. All else is zero."""
    for axis, letter in enumerate(term):
        if (first := term.index(letter)) < axis:
            x = moveaxis(from_diagonal(moveaxis(x, first, -1)), [-2, -1], [first, axis])
    return x


def _product(
    a: Tensor, first: str, b: Tensor, second: str, kept: Sequence[str]
) -> tuple[Tensor, str]:
    batch = [letter for letter in kept if letter in first and letter in second]
    summed = [letter for letter in first if letter in second and letter not in kept]
    rows = [letter for letter in kept if letter not in second]
    columns = [letter for letter in kept if letter not in first]
    a = _arranged(a, first, batch + rows + summed)
    b = _arranged(b, second, batch + summed + columns)
    product = _as_matrices(a, len(batch), len(rows)) @ _as_matrices(b, len(batch), len(summed))
    sizes = [
        creation.shape(product, dtype=INT64)[: len(batch)],
        creation.shape(a, dtype=INT64)[len(batch) : len(batch + rows)],
        creation.shape(b, dtype=INT64)[len(batch + summed) :],
    ]
    return reshape(product, concat(sizes)), "".join(batch + rows + columns)


def _letters(term: str, x: Tensor) -> str:
    """The term with a sign that is no letter for each axis of its dots, counted from the last."""
    if "..." not in term:
        return term
    count = rank_of(x, "Einsum with '...'") - (len(term) - 3)
    return term.replace("...", "".join(chr(i) for i in reversed(range(count))))


def _arranged(x: Tensor, held: Sequence[str], wanted: Sequence[str]) -> Tensor:
    """x with the wanted axes in their order, summed over its others."""
    if dropped := [axis for axis, letter in enumerate(held) if letter not in wanted]:
        x = reductions.sum(x, dropped)
    kept = [letter for letter in held if letter in wanted]
    return permute_dims(x, [kept.index(letter) for letter in wanted])


def _as_matrices(x: Tensor, batch: int, rows: int) -> Tensor:
    sizes = creation.shape(x, dtype=INT64)
    groups = (range(batch, batch + rows), range(batch + rows, rank_of(x, "Einsum")))
    sides = [reductions.prod(take(sizes, list(axes)), keepdims=True) for axes in groups]
    return reshape(x, concat([sizes[:batch], *sides]))
