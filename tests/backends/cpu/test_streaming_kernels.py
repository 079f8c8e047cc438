"""The kernels that pass over their data once, at the edges of their vectors and tasks."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import around, assert_backends_agree, some_axes
from comparing import floats, integers


def lengths(target):
    return [*around(target.vector_bytes // 4), 4 * target.vector_bytes // 4 + 3, 4099]


def test_formulas_over_rows_of_any_length(target):
    def build(x, row, column):
        return hr.where(x > row, hr.exp(x) * column, -row)

    for length in lengths(target):
        feeds = floats(70, length), floats(length), floats(70, 1)
        assert_backends_agree(build, *feeds)
        assert_backends_agree(build, *feeds, open_axes=(0, 1))


def test_an_unknown_size_may_turn_out_to_broadcast(target):
    g = hr.Graph()
    a, b = (g.placeholder(name, "float32", [None, None]) for name in "ab")
    f = g.function([a, b], a - b)
    shapes = [(1, 1), (1, 37), (20, 1), (20, 37)]
    for left in shapes:
        for right in shapes:
            x, y = floats(*left), floats(*right) * 2
            np.testing.assert_array_equal(f(x, y), x - y)


@pytest.mark.parametrize("reduce", [hr.sum, hr.mean, hr.max, hr.argmin])
@pytest.mark.parametrize("axis", [1, 2])
def test_reductions_of_any_length(target, reduce, axis):
    for length in lengths(target):
        assert_backends_agree(lambda x: reduce(x, axis), floats(3, 11, length), open_axes=(1, 2))
    for length in lengths(target)[-3:]:
        assert_backends_agree(lambda x: reduce(x, axis), floats(3, 11, length))


def test_softmax_of_any_length(target):
    for length in lengths(target):
        x = floats(40, length) * 30
        assert_backends_agree(hr.nn.softmax, x)
        assert_backends_agree(hr.nn.softmax, x, open_axes=(0, 1))


def random_move(rng, x):
    axis = int(rng.integers(4))
    moves = [
        lambda: hr.permute_dims(x, rng.permutation(4).tolist()),
        lambda: hr.pad(x, rng.integers(0, 3, (4, 2)), value=7),
        lambda: hr.pad(x, rng.integers(0, 2, (4, 2)), mode="symmetric"),
        lambda: hr.concat([x, hr.flip(x, axis=axis), x], axis=axis),
        lambda: hr.tile(x, rng.integers(1, 3, 4).tolist()),
        lambda: x[:, ::-2, :, -1:],
        lambda: hr.take(x, [0, -1, 0], axis=axis),
        lambda: hr.image.resize(x, rng.integers(1, 30, 2).tolist(), method="nearest"),
    ]
    return moves[rng.integers(len(moves))]()


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_of_moves(target, seed):
    rng = np.random.default_rng([seed, target.vector_bytes])
    dtype = rng.choice(["uint8", "int16", "float32", "int64"])
    x = integers(2, *rng.integers(1, 40, 2), rng.choice(lengths(target)[:-1]), dtype=dtype)
    assert_backends_agree(
        lambda x: random_move(rng, random_move(rng, x)), x, open_axes=some_axes(rng, 4)
    )


@pytest.mark.parametrize("alignment", ["half_pixel", "align_corners", "asymmetric"])
def test_bilinear_resizing(target, alignment):
    def build(x, size):
        return hr.image.resize(x, size, alignment=alignment)

    for size in ([1, 1], [3, 20], [90, 70]):
        x = floats(2, 7, 9, target.vector_bytes // 4 + 3)
        assert_backends_agree(build, x, np.array(size), open_axes=(1, 2))


def test_a_bad_index_in_any_threads_share_is_named():
    g = hr.Graph()
    indices = g.placeholder("indices", "int64", [None])
    rows = hr.take(g.constant(floats(50, 64)), indices)
    for position in (0, 9_999):
        feed = np.zeros(10_000, np.int64)
        feed[position] = 2**40
        with pytest.raises(hr.RunError, match=rf"{2**40}, at position \[{position}\]"):
            g.run({indices: feed}, rows, threads=2)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((67, 131), (1, 0), "float32"),
        ((33, 20, 3, 3), (2, 3, 1, 0), "float32"),
        ((3, 3, 20, 33), (3, 2, 0, 1), "int64"),
        ((33, 20, 3, 3), (2, 3, 0, 1), "float32"),
        ((2, 9, 3, 80), (0, 2, 3, 1), "float64"),
    ],
)
def test_transposes_turn_squares(shape, order, dtype):
    x = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    report = assert_backends_agree(lambda x: hr.permute_dims(x, order), x, open_axes=[0])
    assert report.steps[0].kernels == (f"TransposeSquares({dtype})",)
