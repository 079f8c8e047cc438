"""Running totals, scatters, segments, sorting, rearranging and bits, against NumPy and loops."""

import numpy as np
import pytest

import headrace as hr
from comparing import assert_builds, assert_same, computed, floats, integers
from differences import assert_gradients, doubles
from headrace.ops.operands import apply
from headrace.ops.reduce.cumulative import Cumulative

X, CUBE, N = floats(3, 4), floats(2, 3, 4), integers(3, 5)
IDS = np.array([2, 0, 2])
COMBINE = {"add": np.add, "multiply": np.multiply, "minimum": min, "maximum": max}


def like_numpy(name, x, *args, **options):
    return (
        lambda x: getattr(hr, name)(x, *args, **options),
        getattr(np, name)(x, *args, **options),
        x,
    )


ANY_RANK = {
    "cumulative_sum": like_numpy("cumulative_sum", CUBE, axis=1),
    "with initial": like_numpy("cumulative_prod", CUBE, axis=-1, include_initial=True),
    "of nothing": like_numpy("cumulative_sum", floats(0), include_initial=True),
    "complex total": like_numpy("cumulative_prod", X + 1j * X[::-1], axis=0),
    "sort": like_numpy("sort", np.where(X > 1, np.nan, X)),
    "roll": like_numpy("roll", CUBE, (5, -1), axis=(-1, 1)),
    "roll flat": like_numpy("roll", X, 5),
    "roll nothing": like_numpy("roll", floats(0, 2), 1, axis=0),
    "repeat": like_numpy("repeat", X, 2),
    "tril": like_numpy("tril", CUBE, k=1),
    "triu": like_numpy("triu", N > 0, k=-1),
    "conj": like_numpy("conj", X + 1j * X[::-1]),
    "bitcast to parts": (lambda x: hr.bitcast(x, "uint8"), X[..., None].view(np.uint8), X),
    "bitcast to whole": (
        lambda x: hr.bitcast(x, "int64"),
        X[:, :2].view("int64")[:, 0],
        X[:, :2],
    ),
    "segment_sum": (lambda x: hr.segment_sum(x, IDS), [X[1], X[1] * 0, X[0] + X[2]], X),
    "segment_mean": (lambda x: hr.segment_mean(x, IDS, 3), [X[1], X[1] * 0, X[::2].mean(0)], X),
    "segment_prod": (lambda x: hr.segment_prod(x, IDS), [N[1], N[1] ** 0, N[0] * N[2]], N),
    "segment_max": (lambda x: hr.segment_max(x, IDS), [X[1], X[1] - np.inf, X[::2].max(0)], X),
    "ids of two axes": (lambda x: hr.segment_min(x, [[0] * 3, [1] * 3]), CUBE.min(1), CUBE),
    "searchsorted": (
        lambda x: hr.searchsorted([-3, 0, 0, 4], x, side="right"),
        np.searchsorted([-3, 0, 0, 4], N, "right"),
        N,
    ),
}
KNOWN_RANK = {
    "argsort": (lambda x: hr.argsort(x // 4, axis=0), np.argsort(N // 4, 0, stable=True), N),
    "descending": (
        lambda x: hr.argsort(x // 4, descending=True),
        np.argsort(-(N // 4), stable=True),
        N,
    ),
    "take_along_axis": like_numpy("take_along_axis", CUBE, np.array([[[0], [-1]]]), axis=1),
}


@pytest.mark.parametrize("name", [*ANY_RANK, *KNOWN_RANK])
def test_values_and_shapes(name):
    build, expected, x = {**ANY_RANK, **KNOWN_RANK}[name]
    assert_builds("numpy", build, np.asarray(expected), x, needs_rank=name in KNOWN_RANK)


def test_sizes_that_the_data_decides(backend):
    counts = np.array([2, 0, 3])
    repeated = computed(backend, lambda x, n: hr.repeat(x, n, axis=0), X, counts)
    assert_same(repeated, np.repeat(X, counts, 0))
    assert_same(computed(backend, hr.bincount, counts), np.bincount(counts))
    weighted = computed(backend, lambda x, w: hr.bincount(x, w, minlength=6), counts, doubles(3))
    assert_same(weighted, np.bincount(counts, doubles(3), 6))
    assert computed(backend, hr.segment_sum, X[:0], counts[:0]).shape == (0, 4)
    shifted = computed(backend, lambda n: hr.eye(n, 4, k=1), np.array(3))
    assert_same(shifted, np.eye(3, 4, 1, "float32"))


@pytest.mark.parametrize("mode", ["assign", *COMBINE])
def test_a_scatter_applies_its_updates_in_order(backend, mode):
    places, updates, expected = np.array([[0, 1], [2, 3], [0, 1]]), floats(3), X.copy()
    for place, update in zip(map(tuple, places), updates, strict=True):
        expected[place] = update if mode == "assign" else COMBINE[mode](expected[place], update)
    assert_builds(backend, lambda x: hr.scatter_nd(x, places, updates, mode=mode), expected, X)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: hr.scatter_nd(x, [[3]], X[:1]), "index 3.* size 3"),
        (lambda x: hr.segment_max(x, [0, -1, 1], 2), "index -1"),
        (lambda x: hr.segment_sum(x, [0, 1]), "must be"),
        (lambda x: hr.scatter_nd(x, [[0]], X[:1], mode="sum"), "mode must be"),
        (lambda x: hr.repeat(x, [1, -1, 1], axis=0), "negative"),
        (lambda x: hr.cumulative_sum(x), "give an axis"),
        (lambda x: hr.bitcast(x, "int64"), "last size of .* must be 2"),
        (lambda x: x & x, "takes integer values"),
    ],
)
def test_bad_input_is_named(backend, build, message):
    with pytest.raises(hr.Error, match=message):
        computed(backend, build, X)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_bit_operators(backend, dtype):
    def every(a, b):
        return [a & b, a | b, a ^ b, ~a, a << b, a >> b, 1 << b]

    a = np.array([0, 1, -1, 77, -128, 5, -6, -7, 9]).astype(dtype)
    b = np.array([0, 1, 7, 8, 16, 32, 64, -1, 3]).astype(dtype)
    assert_same(computed(backend, lambda a, b: hr.stack(every(a, b)), a, b), np.stack(every(a, b)))


def test_a_long_running_sum_loses_no_digits(backend):
    x = np.full(100_000, 0.1, np.float32)
    assert_same(computed(backend, hr.cumulative_sum, x), np.cumsum(x, dtype=float).astype(x.dtype))


WITH_ZEROS = doubles(4, 5) * [[1, 1, 1, 1, 1], [1, 0, 1, 1, 1], [0, 1, 0, 1, 1], [1, 0, 0, 0, 1]]


@pytest.mark.parametrize("total", ["sum", "prod"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, False), (True, True)])
def test_gradients_of_running_totals(total, exclusive, reverse):
    op = Cumulative(total, 1, exclusive, reverse)
    assert_gradients("numpy", lambda x: apply(op, x), WITH_ZEROS, declared="nothing")


@pytest.mark.parametrize("mode", ["assign", *COMBINE])
def test_gradients_of_scatters(mode):
    rows = WITH_ZEROS if mode == "multiply" else doubles(4, 5)

    def build(x, rows):
        return hr.scatter_nd(x, [[2], [0], [2], [2]], rows, mode=mode)

    assert_gradients("numpy", build, doubles(3, 5), rows, declared="nothing")


def test_the_gradient_of_sorting():
    assert_gradients("numpy", lambda x: hr.sort(x, axis=0), doubles(4, 3), declared="rank")
