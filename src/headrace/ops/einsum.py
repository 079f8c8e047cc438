"""Sums of products in Einstein's notation, as matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import UnsupportedError
from headrace.graph.dtypes import INT64
from headrace.ops import creation, reductions
from headrace.ops.gathering import take
from headrace.ops.joining import concat
from headrace.ops.layout import permute_dims
from headrace.ops.operands import rank_of
from headrace.ops.tensor import Tensor
from headrace.ops.views import ensure_shape, reshape


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """One or two operands, of which none repeats a letter."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [_letters(term, x) for term, x in zip(given.split(","), operands, strict=True)]
    dots = sorted({letter for term in terms for letter in term if not letter.isalpha()})
    result = wanted.replace("...", "".join(reversed(dots)))
    repeats = any(len(set(term)) < len(term) for term in (*terms, result))
    if len(terms) > 2 or repeats or not arrow:
        raise UnsupportedError(f"the equation '{equation}' is not supported.")
    if len(terms) == 1:
        return _arranged(operands[0], terms[0], result)
    first, second = terms
    batch = [letter for letter in result if letter in first and letter in second]
    summed = [letter for letter in first if letter in second and letter not in result]
    rows = [letter for letter in result if letter not in second]
    columns = [letter for letter in result if letter not in first]
    a = _arranged(operands[0], first, batch + rows + summed)
    b = _arranged(operands[1], second, batch + summed + columns)
    product = _as_matrices(a, len(batch), len(rows)) @ _as_matrices(b, len(batch), len(summed))
    sizes = [
        creation.shape(product, dtype=INT64)[: len(batch)],
        creation.shape(a, dtype=INT64)[len(batch) : len(batch + rows)],
        creation.shape(b, dtype=INT64)[len(batch + summed) :],
    ]
    return _arranged(reshape(product, concat(sizes)), batch + rows + columns, result)


def _letters(term: str, x: Tensor) -> str:
    """The term with a sign that is no letter for each axis of its dots, counted from the last."""
    if "..." not in term:
        return term
    count = rank_of(x, "Einsum with '...'") - (len(term) - 3)
    return term.replace("...", "".join(chr(i) for i in reversed(range(count))))


def _arranged(x: Tensor, held: Sequence[str], wanted: Sequence[str]) -> Tensor:
    """x with the wanted axes in their order, summed over its others."""
    x = ensure_shape(x, [None] * len(held))
    if dropped := [axis for axis, letter in enumerate(held) if letter not in wanted]:
        x = reductions.sum(x, dropped)
    kept = [letter for letter in held if letter in wanted]
    return permute_dims(x, [kept.index(letter) for letter in wanted])


def _as_matrices(x: Tensor, batch: int, rows: int) -> Tensor:
    sizes = creation.shape(x, dtype=INT64)
    groups = (range(batch, batch + rows), range(batch + rows, rank_of(x, "Einsum")))
    sides = [reductions.prod(take(sizes, list(axes)), keepdims=True) for axes in groups]
    return reshape(x, concat([sizes[:batch], *sides]))
