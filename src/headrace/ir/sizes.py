"""Symbolic sizes: integer polynomials over unknowns, kept in one canonical form.

Two sizes that compare equal are equal in every run. Sizes that differ may still be.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

_serials = itertools.count()


class Atom:
    """A factor of a polynomial: an unknown, or a function that is no polynomial."""

    __slots__ = ("__weakref__", "arguments", "function", "low", "name", "serial")

    def __init__(
        self, low: float, name: str = "?", function: str = "", arguments: tuple[Dim, ...] = ()
    ) -> None:
        self.serial = next(_serials)  # larger than those of all atoms in `arguments`
        self.low = low
        self.name = name
        self.function = function
        self.arguments = arguments


Monomial: TypeAlias = tuple[Atom, ...]


class Size:
    """A size that is not known until a run. Known ones are plain ints."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if type(other) is int:  # by far the commonest case, as in strides and counts of bytes
            return Size({atoms: a * other for atoms, a in self.terms.items()}) if other else 0
        return _collect(
            (tuple(sorted(left + right, key=lambda atom: atom.serial)), a * b)
            for left, a in self.terms.items()
            for right, b in _terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __repr__(self) -> str:
        if any(atom.name == "?" for monomial in self.terms for atom in monomial):
            return "?"
        terms = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.name for atom in atoms])
            for atoms, factor in self.terms.items()
        )
        return "+".join(terms).replace("+-", "-")


Dim: TypeAlias = int | Size

FUNCTIONS: Mapping[str, Callable[..., int]] = {
    "floor_divide": lambda a, b: a // b if b else 0,
    "maximum": max,
    "if_negative": lambda test, a, b: a if test < 0 else b,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
}
_calls: weakref.WeakValueDictionary[tuple[str, tuple[Dim, ...]], Atom] = (
    weakref.WeakValueDictionary()
)


def unknown(name: str = "?", *, signed: bool = False) -> Size:
    """A new unknown. Sizes are never negative; integers read from data are `signed`."""
    return Size({(Atom(-math.inf if signed else 0, name),): 1})


def next_serial() -> int:
    """A number above the serials of all atoms so far, and below those of all later ones."""
    return next(_serials)


def as_atom(size: Dim) -> Atom | None:
    """The atom that `size` consists of, if it is nothing more."""
    if isinstance(size, Size) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def lower_bound(size: Dim) -> float:
    total = 0.0
    for monomial, factor in _terms(size).items():
        if monomial and (factor < 0 or any(atom.low < 0 for atom in monomial)):
            return -math.inf
        total += factor * math.prod(atom.low for atom in monomial)
    return total


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def floor_divide(a: Dim, b: Dim) -> Dim:
    """a // b, and 0 where b is 0."""
    if isinstance(b, Size):
        return _call("floor_divide", a, b, low=0 if min(map(lower_bound, (a, b))) >= 0 else None)
    if isinstance(a, int) or b == 0:
        return a // b if b else 0
    if b < 0:
        return floor_divide(-a, -b)
    whole = _collect((monomial, factor // b) for monomial, factor in a.terms.items())
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    inner = as_atom(rest - offset)
    if inner and inner.function == "floor_divide":
        numerator, divisor = inner.arguments
        if isinstance(divisor, int):  # so that a chain of strides has one form
            return whole + floor_divide(numerator + offset * divisor, divisor * b)
    return whole + _call("floor_divide", rest, b, low=0 if lower_bound(rest) >= 0 else None)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return floor_divide(a + b - 1, b)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b, if b is one term that divides every term of a."""
    if len(_terms(b)) != 1:
        return None
    ((atoms, divisor),) = _terms(b).items()
    quotient = []
    for monomial, factor in _terms(a).items():
        rest = list(monomial)
        for atom in atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor:
            return None
        quotient.append((tuple(rest), factor // divisor))
    return _collect(quotient)


def maximum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    if lower_bound(a - b) >= 0:
        return a
    if lower_bound(b - a) >= 0:
        return b
    return _call("maximum", a, b, low=max(lower_bound(a), lower_bound(b)))


def minimum(a: Dim, b: Dim) -> Dim:
    return if_negative(a - b, a, b)


def if_negative(test: Dim, a: Dim, b: Dim) -> Dim:
    """a where test < 0, else b."""
    if a == b or lower_bound(test) >= 0:
        return b
    if lower_bound(-test) > 0 or (test == a - b and lower_bound(-test) >= 0):
        return a
    return _call("if_negative", test, a, b, low=min(lower_bound(a), lower_bound(b)))


def if_equal(a: Dim, b: Dim) -> Dim:
    """1 if the two are equal, and else 0."""
    return if_negative(a - b, 0, 1) * if_negative(b - a, 0, 1)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that a and b broadcast to, if they do."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    members = {member for size in (a, b) for member in broadcast_members(size)}
    return _call("broadcast", *sorted(members, key=_order), low=0)


def broadcast_members(size: Dim) -> tuple[Dim, ...]:
    atom = as_atom(size)
    return atom.arguments if atom and atom.function == "broadcast" else (size,)


def atoms_in(sizes: Iterable[Dim], known: Callable[[Atom], bool] = lambda _: False) -> list[Atom]:
    """The atoms under `sizes`, each after its arguments, leaving out what lies under known ones."""
    found: set[Atom] = set()
    pending = list(sizes)
    while pending:
        for atom in itertools.chain.from_iterable(_terms(pending.pop())):
            if atom not in found and not known(atom):
                found.add(atom)
                pending.extend(atom.arguments)
    return sorted(found, key=lambda atom: atom.serial)


def evaluate(size: Dim, value_of: Callable[[Atom], int]) -> int:
    """The value of `size`, given those of its unknowns."""
    values: dict[Atom, int] = {}

    def total(polynomial: Dim) -> int:
        terms = _terms(polynomial).items()
        return sum(factor * math.prod(values[atom] for atom in atoms) for atoms, factor in terms)

    for atom in atoms_in([size]):
        function = FUNCTIONS.get(atom.function)
        values[atom] = function(*map(total, atom.arguments)) if function else value_of(atom)
    return total(size)


def _order(size: Dim) -> list[tuple[list[int], int]]:
    """Unlike the hash, it is the same in each process, as the keys of cached code must be."""
    return sorted(([atom.serial for atom in atoms], n) for atoms, n in _terms(size).items())


def _terms(size: Dim) -> dict[Monomial, int]:
    if isinstance(size, Size):
        return size.terms
    return {(): size} if size else {}


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    sums = {monomial: factor for monomial, factor in sums.items() if factor}
    return Size(sums) if any(sums) else sums.get((), 0)


def _call(function: str, *arguments: Dim, low: float | None) -> Size:
    fresh = Atom(-math.inf if low is None else low, "?", function, arguments)
    return Size({(_calls.setdefault((function, arguments), fresh),): 1})
