"""`hr.linalg` against NumPy and SciPy, and its gradients against finite differences."""

import numpy as np
import pytest
import scipy.linalg

import headrace as hr
from comparing import assert_builds, assert_same, computed
from differences import assert_gradients, doubles
from headrace.ops.linalg.lapack import Lu
from headrace.ops.operands import apply_many

SQUARES, TALL, WIDE = doubles(2, 3, 3), doubles(2, 4, 3), doubles(3, 5)
DEFINITE = SQUARES @ SQUARES.mT + np.eye(3)
COMPLEX = SQUARES + 1j * DEFINITE

CALLS = [
    ("solve", [SQUARES, WIDE], {}),
    ("inv", [COMPLEX], {}),
    ("inv", [doubles(0, 2, 2)], {}),
    ("pinv", [TALL[..., [0, 1, 1]]], {}),
    ("pinv", [COMPLEX[..., :2]], {"rtol": 0.5}),
    ("det", [SQUARES.astype("float32") * 1e6], {}),
    ("det", [COMPLEX], {}),
    ("det", [np.ones((2, 2))], {}),
    ("slogdet", [COMPLEX], {}),
    ("cholesky", [DEFINITE], {}),
    ("cholesky", [COMPLEX @ COMPLEX.conj().mT], {"upper": True}),
    ("eigh", [DEFINITE], {}),
    ("eigvalsh", [COMPLEX], {}),
    ("eig", [COMPLEX], {}),
    ("svd", [TALL], {}),
    ("svd", [WIDE], {"full_matrices": False}),
    ("svdvals", [COMPLEX], {}),
    ("qr", [TALL], {}),
    ("qr", [TALL], {"mode": "complete"}),
    ("diagonal", [TALL], {"offset": -2}),
    ("diagonal", [WIDE], {"offset": 7}),
    ("trace", [WIDE], {"offset": 1}),
    ("outer", [WIDE[0], TALL[0, 0]], {}),
    ("cross", [SQUARES, DEFINITE[0]], {"axis": -2}),
    *[("vector_norm", [COMPLEX], {"axis": 1, "ord": n}) for n in (0, 1, 2, 3, -np.inf)],
]


@pytest.mark.parametrize(("name", "arrays", "options"), CALLS)
def test_values_and_shapes(name, arrays, options):
    expected = getattr(np.linalg, name)(*arrays, **options)
    assert_builds("numpy", lambda *xs: getattr(hr.linalg, name)(*xs, **options), expected, *arrays)


@pytest.mark.parametrize("upper", [False, True])
def test_a_triangular_solve_reads_one_triangle(upper):
    a, b = doubles(2, 70, 70) + 20 * np.eye(70), doubles(70, 3)
    expected = np.stack([scipy.linalg.solve_triangular(one, b, lower=not upper) for one in a])
    assert_builds("numpy", lambda *xs: hr.linalg.solve_triangular(*xs, upper=upper), expected, a, b)


@pytest.mark.parametrize("x", [doubles(5, 5), doubles(2, 3, 4, 4)])
def test_lu_pivots_as_lapack_does(x):
    packed, order = computed("numpy", lambda x: list(apply_many(Lu(), x)), x)
    places, lower, upper = scipy.linalg.lu(x, p_indices=True)
    assert_same(packed, np.tril(lower, -1) + upper)
    assert_same(order, np.argsort(places))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_keeps_its_dtype(dtype):
    inverse = computed("numpy", lambda x: hr.linalg.inv(x.astype(dtype)), np.diag([2.0, 4.0]))
    assert (inverse.dtype.name, inverse.tolist()) == (dtype, [[0.5, 0], [0, 0.25]])


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (hr.linalg.inv, np.ones((2, 2)), "singular"),
        (hr.linalg.cholesky, -DEFINITE, "not positive definite"),
        (hr.linalg.det, WIDE, "not square"),
        (hr.linalg.svdvals, WIDE[0], "no matrix"),
        (hr.linalg.det, np.ones((2, 2), int), "takes float or complex"),
        (lambda x: hr.grad(hr.linalg.svd(x)[0], x), WIDE, "full_matrices=False"),
    ],
)
def test_bad_input_is_named(backend, function, x, message):
    with pytest.raises(hr.Error, match=message):
        computed(backend, function, x)


def mixed(outputs):
    """Every output counts, and a sign that LAPACK chooses does not."""
    return hr.concat([hr.reshape(y * y, [-1]) for y in outputs])


GRADIENTS = {
    "solve": (hr.linalg.solve, DEFINITE, WIDE),
    "solve_triangular": (hr.linalg.solve_triangular, DEFINITE, WIDE),
    "inv": (hr.linalg.inv, DEFINITE),
    "det": (hr.linalg.det, SQUARES),
    "pinv": (hr.linalg.pinv, TALL),
    "cholesky": (lambda x: hr.linalg.cholesky(x @ x.mT), WIDE),
    "eigh": (lambda x: mixed(hr.linalg.eigh(x + x.mT)), SQUARES),
    "tall svd": (lambda x: mixed(hr.linalg.svd(x, full_matrices=False)), TALL),
    "wide svd": (lambda x: mixed(hr.linalg.svd(x, full_matrices=False)), WIDE),
    "tall qr": (lambda x: mixed(hr.linalg.qr(x)), TALL),
    "wide qr": (lambda x: mixed(hr.linalg.qr(x)), WIDE),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    assert_gradients("numpy", *GRADIENTS[name], declared="nothing")
