"""Special functions, Fourier transforms, einsum and sampling, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import headrace as hr
from comparing import assert_builds, assert_same, computed, floats
from differences import assert_gradients, doubles
from headrace.ops.elementwise.special import SPECIAL, special

UNIT = np.array([0.1, 0.35, 0.8])
PARAMETERS = {"polygamma": [2], "zeta": [2.5], "betainc": [2, 0.7]}
PARAMETERS |= {name: [1.5] for name in ("gammainc", "gammaincc", "gammaincinv")}


@pytest.mark.parametrize("name", hr.special.__all__)
def test_values(name):
    given = PARAMETERS.get(name, [])
    expected = getattr(scipy.special, name)(*given, UNIT)
    assert_builds("numpy", lambda x: getattr(hr.special, name)(*given, x), expected, UNIT)


def test_gammaln_at_its_poles_and_far_out(backend):
    x = np.float32([-2, -1.5, 0, 1e-30, 1e30, 3e38, np.inf, np.nan])
    assert_same(computed(backend, hr.special.gammaln, x), scipy.special.gammaln(x))


@pytest.mark.parametrize("name", SPECIAL)
def test_gradients(name):
    assert_gradients("numpy", lambda x: special(name, *PARAMETERS.get(name, []), x), UNIT + 0.15)


@pytest.mark.parametrize(("name", "x"), [("i1e", 0.0), ("j1", 0.0), ("spence", 1.0)])
def test_gradients_where_the_formula_divides_by_zero(name, x):
    assert_gradients("numpy", lambda x: special(name, x), np.array(x), order=1)


def test_a_gradient_that_is_lacking_is_refused():
    a = hr.Graph().placeholder("a")
    with pytest.raises(hr.UnsupportedError, match="only by its last input"):
        hr.grad(hr.special.gammainc(a, 2), a)


@pytest.mark.parametrize("name", hr.fft.__all__)
@pytest.mark.parametrize("options", [{}, {"n": 7}, {"n": 2, "axis": 0}])
def test_fourier_transforms(name, options):
    x = floats(3, 4)
    expected = getattr(np.fft, name)(x, **options)
    assert_builds(
        "numpy", lambda x: getattr(hr.fft, name)(x, **options), expected, x, needs_rank=True
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 2)]),
        ("ba", [(2, 3)]),
        ("iji", [(3, 2, 3)]),
        ("iii->i", [(2, 2, 2)]),
        ("i,i,i->", [(3,), (3,), (3,)]),
        ("...ij,...jk", [(2, 1, 2, 3), (4, 3, 2)]),
        (",ab,c->cb", [(), (2, 3), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [doubles(*shape) for shape in shapes]
    expected = np.einsum(equation, *arrays)
    assert_builds("numpy", lambda *xs: hr.einsum(equation, *xs), expected, *arrays, needs_rank=True)


@pytest.mark.parametrize(
    ("equation", "message"),
    [("ij,jk", "for 1 operands"), ("i1", "no equation"), ("ij->k", "'k'"), ("ii", "reshape")],
)
def test_a_bad_equation_is_named(equation, message):
    with pytest.raises(hr.Error, match=message):
        computed("numpy", lambda x: hr.einsum(equation, x), floats(2, 3))


def test_linspace_and_isin():
    assert_builds("numpy", lambda x: hr.linspace(x, 2, 5), np.linspace(0.1, 2, 5), np.array(0.1))
    x, members = np.array([[1, np.nan], [-0.0, 4]]), np.array([np.nan, 0, 1, 1])
    assert_builds("numpy", hr.isin, np.isin(x, members), x, members)


def test_categorical_draws_follow_the_softmax(backend):
    logits = np.float32([[0, 1, -np.inf, 2], [500, -np.inf, 500, -np.inf]])
    draws = computed(backend, lambda x: hr.random.categorical(x, 4000, seed=3), logits)
    for row, chances in zip(draws, scipy.special.softmax(logits.astype(float), 1), strict=True):
        counts = np.bincount(row, minlength=4)
        assert not counts[chances == 0].any()
        assert scipy.stats.chisquare(counts[chances > 0], chances[chances > 0] * 4000).pvalue > 0.01


def test_a_shuffle_gives_each_order_equally_often():
    g = hr.Graph(seed=0)
    shuffle = g.function([], hr.random.shuffle(g.constant([[1], [2], [3]])), backend="numpy")
    orders, counts = np.unique([shuffle() for _ in range(300)], axis=0, return_counts=True)
    assert len(orders) == 6 and (np.sort(orders, 1) == [[1], [2], [3]]).all()
    assert scipy.stats.chisquare(counts).pvalue > 0.01
