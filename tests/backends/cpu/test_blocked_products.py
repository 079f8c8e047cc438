"""Products whose right operand is large and fed, at the edges of their runs, tiles and blocks."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats


def swapped(x):
    return hr.matrix_transpose(x)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_plan_serves_every_size_on_any_number_of_threads(target, dtype, transposed):
    g = hr.Graph()
    a, b = (g.placeholder(name, dtype, [None, None]) for name in "ab")
    y = a @ (swapped(b) if transposed else b)
    functions = [g.function([a, b], y, threads=threads) for threads in (1, 2, 5)]
    for depth, columns in [(0, 200), (9, 7), (129, 4200), (256, 576), (771, 193), (2051, 97)]:
        right = floats(depth, columns).astype(dtype)
        for rows in (0, 1, 6, 7, 12, 271 if columns < 200 else 13):
            left = floats(rows, depth).astype(dtype)
            first, *others = (f(left, right.T.copy() if transposed else right) for f in functions)
            expected = left.astype("float64") @ right
            np.testing.assert_allclose(first, expected, atol=2e-4 if dtype == "float32" else 1e-11)
            for other in others:
                np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "open_axes"), [(2, ()), (20, ()), (20, (1, 2, 3))])
def test_batches_broadcast_and_end_in_an_epilogue(rows, open_axes, transposed):
    a, b, bias = floats(2, 1, rows, 701), floats(1, 3, 701, 203), floats(203)

    def build(b, a, residual):
        product = a @ (swapped(b) if transposed else b)
        return hr.nn.relu(product + bias + hr.cumulative_sum(residual, axis=0))

    stored = b.swapaxes(2, 3).copy() if transposed else b
    assert_backends_agree(build, stored, a, floats(2, 3, rows, 203), open_axes=open_axes)


def test_a_transposed_operand_is_no_step_of_its_own():
    a, b = floats(3, 400), floats(500, 400)
    alone = assert_backends_agree(lambda a, b: a @ b.T, a, b)
    assert len(alone.steps) == 1


def test_a_transposed_operand_is_not_overwritten_by_the_output():
    def build(x):
        w = hr.cumulative_sum(x, axis=0)
        return x @ w.T + w

    assert_backends_agree(build, floats(400, 400))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 7])
def test_a_long_depth_loses_no_digits(rows, transposed):
    g, depth = hr.Graph(), 40_000
    a, b = (g.placeholder(name, "float32", [None, None]) for name in "ab")
    right = np.ones((96, depth) if transposed else (depth, 96), "f")
    y = g.run({a: np.full((rows, depth), 0.1, "f"), b: right}, a @ (b.T if transposed else b))
    np.testing.assert_allclose(y, depth * 0.1, rtol=5e-6)  # one float32 sum is off by 4e-4
