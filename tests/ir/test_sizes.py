"""Seeded property tests of symbolic sizes, against the same arithmetic on integers."""

import functools
import operator
import random

import pytest

from headrace.ir import sizes

# Each pairs a function of sizes with its meaning.
FUNCTIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.floor_divide, lambda a, b: a // b if b else 0),
    (sizes.maximum, max),
    (sizes.minimum, min),
    (lambda a, b: sizes.if_negative(a, b, a + 1), lambda a, b: b if a < 0 else a + 1),
    (lambda a, b: sizes.ceil_divide(a + b, 3), lambda a, b: -((a + b) // -3)),
    (lambda a, b: sizes.floor_divide(a - 1, 2), lambda a, b: (a - 1) // 2),
]


def value_of(size, values):
    return sizes.evaluate(size, lambda atom: values[atom.name])


def random_formulas(rng, runs):
    """Sizes, each with the values that it must have in the runs."""
    unknowns = [sizes.unknown("m"), sizes.unknown("n"), sizes.unknown("i", signed=True)]
    pool = [(size, [run[name] for run in runs]) for size, name in zip(unknowns, "mni", strict=True)]
    pool += [(number, [number] * len(runs)) for number in rng.sample(range(-3, 5), 3)]
    for _ in range(12):
        symbolic, plain = rng.choice(FUNCTIONS)
        (a, left), (b, right) = rng.choices(pool, k=2)
        pool.append((symbolic(a, b), list(map(plain, left, right))))
    return pool


@pytest.mark.parametrize("seed", range(10))
def test_formulas_and_their_bounds_hold_in_every_run(seed):
    rng = random.Random(seed)
    for _ in range(30):
        runs = [
            {"m": rng.randint(0, 3), "n": rng.randint(0, 20), "i": rng.randint(-9, 9)}
            for _ in range(10)
        ]
        pool = random_formulas(rng, runs)
        for size, expected in pool:
            assert [value_of(size, run) for run in runs] == expected
            assert sizes.lower_bound(size) <= min(expected)
            divisor, divisors = rng.choice(pool)
            if (quotient := sizes.exact_quotient(size, divisor)) is not None:
                products = [value_of(quotient, r) * d for r, d in zip(runs, divisors, strict=True)]
                assert products == expected


def test_equal_polynomials_compare_equal():
    m, n = sizes.unknown(), sizes.unknown()
    assert (m + n) * (m - n) == m * m - n * n
    assert hash(m * n + 1) == hash(1 + n * m)
    assert (m + 2) - m == 2
    assert (6 * m + 4) // 2 == 3 * m + 2
    assert m != n


def test_a_chain_of_strides_has_one_form():
    n = sizes.unknown()
    assert sizes.ceil_divide(sizes.ceil_divide(n, 2), 2) == sizes.ceil_divide(n, 4)


def test_broadcasting_does_not_depend_on_the_order():
    a, b, c = (sizes.unknown(name) for name in "abc")
    merged = sizes.broadcast(sizes.broadcast(a, b), c)
    assert merged == sizes.broadcast(a, sizes.broadcast(c, sizes.broadcast(b, a)))
    assert value_of(merged, {"a": 1, "b": 0, "c": 1}) == 0
    assert value_of(merged, {"a": 4, "b": 1, "c": 4}) == 4


def test_the_members_of_a_broadcast_keep_the_order_in_which_they_were_made():
    made = [sizes.unknown() for _ in range(12)]
    merged = functools.reduce(sizes.broadcast, reversed(made))
    assert sizes.broadcast_members(merged) == tuple(made)
