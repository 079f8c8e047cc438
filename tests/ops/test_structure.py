"""The functions that move, join, make and pick elements, against NumPy."""

import numpy as np
import pytest

import headrace as hr
from comparing import assert_builds, assert_same, computed, floats, integers

WIDTHS = [(1, 0), (0, 2), (2, 1)]

# Each is written once for both libraries, over one array of the shape [2, 3, 4].
AS_IN_NUMPY = {
    "reshape": lambda xp, x: xp.reshape(x, [4, 6]),
    "reshape with -1": lambda xp, x: xp.reshape(x, [-1, 2, 2]),
    "expand_dims": lambda xp, x: xp.expand_dims(x, (0, -1)),
    "squeeze some": lambda xp, x: xp.squeeze(x[:1, :, :1], 2),
    "squeeze all": lambda xp, x: xp.squeeze(x[:1, :, :1]),
    "permute_dims": lambda xp, x: xp.permute_dims(x, (2, 0, -2)),
    "matrix_transpose": lambda xp, x: xp.matrix_transpose(x),
    "mT": lambda xp, x: x.mT,
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[:, :1], [5, 2, 3, 4]),
    "tile": lambda xp, x: xp.tile(x, [2, 1, 3]),
    "tile to nothing": lambda xp, x: xp.tile(x, [1, 0, 1]),
    "pad": lambda xp, x: xp.pad(x, WIDTHS),
    "pad by reflection": lambda xp, x: xp.pad(x, WIDTHS, mode="reflect"),
    "pad by symmetry": lambda xp, x: xp.pad(x, WIDTHS, mode="symmetric"),
    "concat": lambda xp, x: xp.concat([x, x[:, :0], x[:, 1:]], axis=-2),
    "stack": lambda xp, x: xp.stack([x, x[::-1]], axis=-1),
    "split": lambda xp, x: tuple(xp.split(x, 2, axis=2)),
    "flip some": lambda xp, x: xp.flip(x, axis=(0, -1)),
    "take": lambda xp, x: xp.take(x, [[2, -1], [0, 0]], axis=1),
    "take a scalar": lambda xp, x: xp.take(x, 3, axis=-1),
    "zeros_like": lambda xp, x: xp.zeros_like(x),
    "ones_like": lambda xp, x: xp.ones_like(x, dtype="int8"),
    "full_like": lambda xp, x: xp.full_like(x, 7),
}
NEEDING_THE_RANK = {
    "T": lambda xp, x: x.T,
    "moveaxis": lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)),
    "flip all": lambda xp, x: xp.flip(x),
}
ON_NO_ELEMENTS = {
    "reshape": lambda xp, x: xp.reshape(x, [-1, 6]),
    "permute_dims": lambda xp, x: xp.permute_dims(x, (2, 0, 1)),
    "pad": lambda xp, x: xp.pad(x, WIDTHS),
    "tile": lambda xp, x: xp.tile(x, [2, 2, 2]),
    "concat": lambda xp, x: xp.concat([x, x], axis=1),
    "split": lambda xp, x: tuple(xp.split(x, 3, axis=2)),
    "take": lambda xp, x: xp.take(x, [1, 1, 0], axis=2),
    "flip": lambda xp, x: xp.flip(x, axis=1),
}


@pytest.mark.parametrize("name", AS_IN_NUMPY | NEEDING_THE_RANK)
def test_moves(backend, name):
    move, x = (AS_IN_NUMPY | NEEDING_THE_RANK)[name], floats(2, 3, 4)
    needs_rank = name in NEEDING_THE_RANK
    assert_builds(backend, lambda x: move(hr, x), move(np, x), x, needs_rank=needs_rank)


@pytest.mark.parametrize("name", ON_NO_ELEMENTS)
def test_moves_of_empty_tensors(backend, name):
    move, x = ON_NO_ELEMENTS[name], floats(2, 0, 3)
    assert_builds(backend, lambda x: move(hr, x), move(np, x), x)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "int64", "complex128", "object"])
def test_moves_of_each_width_of_element(backend, dtype):
    def moves(xp, x):
        return xp.take(xp.concat([x.mT, x[::-1].mT], axis=1), [2, 0], axis=0)

    x = abs(integers(2, 3))
    x = x.astype("S").astype(object) if dtype == "object" else x.astype(dtype)
    assert_same(computed(backend, lambda x: moves(hr, x), x), moves(np, x))


def test_pad_with_a_value(backend):
    x = integers(2, 3)
    expected = np.pad(x, [(1, 0), (0, 2)], constant_values=-5)
    assert_builds(backend, lambda x: hr.pad(x, [(1, 0), (0, 2)], value=-5), expected, x)


def test_split_into_listed_sizes(backend):
    x = floats(2, 7)
    expected = np.split(x, [2, 2, 6], axis=1)
    assert_builds(backend, lambda x: hr.split(x, [2, 0, -1, 1], axis=1), expected, x)


def test_unstack_and_iteration(backend):
    def parts(x):
        x = hr.ensure_shape(x, [2, 3])
        return *hr.unstack(x, axis=1), *x

    x = floats(2, 3)
    assert_builds(backend, parts, [*x.T, *x], x)


def test_gather_nd(backend):
    x, places = floats(3, 4, 2), np.array([[[2, 3], [0, 1]]], np.int32)
    assert_builds(backend, hr.gather_nd, x[places[..., 0], places[..., 1]], x, places)


def test_sizes_are_followed_through_arithmetic(backend):
    def build(x):
        rows, columns = hr.shape(x)[0], hr.shape(x)[1]
        return (
            hr.shape(x),
            hr.reshape(x, [columns // 2, rows * 2]),
            hr.full([rows + 1, 2], 1.5),
            hr.arange(columns),
            hr.identity(x)[: rows - 1],
        )

    x = floats(3, 4)
    expected = np.int32([3, 4]), x.reshape(2, 6), np.full((4, 2), 1.5, "f"), np.int32(range(4))
    assert_builds(backend, build, [*expected, x[:2]], x)


@pytest.mark.parametrize(
    "bounds", [(0, 5, 1), (2, 11, 3), (5, -4, -2), (3, 3, 1), (5, 0, 1), (0.5, 2.0, 0.25)]
)
def test_arange_with_bounds_that_are_data(backend, bounds):
    dtype = np.float32 if isinstance(bounds[0], float) else np.int32
    result = computed(backend, hr.arange, *(np.array(bound, dtype) for bound in bounds))
    assert_same(result, np.arange(*bounds, dtype=dtype))


def test_sizes_that_are_data(backend):
    g = hr.Graph()
    x, sizes = g.placeholder("x", shape=[None]), g.placeholder("sizes", "int32", [2])
    table = hr.reshape(x, sizes)
    fetches = [table, hr.tile(table, hr.abs(sizes)), hr.full(hr.abs(sizes), 2.0)]
    for given in ([2, 3], [6, 1], [-1, 2]):
        expected, counts = floats(6).reshape(given), np.abs(given)
        results = g.run({x: floats(6), sizes: given}, fetches, backend=backend)
        assert_same(results[0], expected)
        assert_same(results[1], np.tile(expected, counts))
        assert_same(results[2], np.full(counts, 2, "f"))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x, i: hr.take(x, i), hr.RunError, r"index 3, at position \[1\], is outside"),
        (lambda x, i: hr.take(x, -i - 1), hr.RunError, r"index -4, .* size 3"),
        (lambda x, i: hr.take(x, i * 700_000_000), hr.RunError, "index 2100000000"),
        (lambda x, i: hr.gather_nd(x, i), hr.RunError, r"index 3, .* size 2"),
        (lambda x, i: x[i[1]], hr.ShapeError, "index 3 is outside axis 0"),
        (lambda x, i: x[:, -i[1]], hr.ShapeError, "index -3 is outside axis 1"),
        (lambda x, i: hr.reshape(x, i), hr.ShapeError, r"reshape float32\[3, 2\] to \[0, 3\]"),
        (lambda x, i: hr.full(-i, 1.0), hr.ShapeError, "cannot be negative"),
        (lambda x, i: hr.squeeze(x, 0), hr.ShapeError, "must have size 1"),
        (lambda x, i: hr.split(x, 2)[0], hr.ShapeError, "cannot split a size of 3"),
        (lambda x, i: hr.concat([x, x.mT]), hr.ShapeError, "cannot join"),
        (lambda x, i: hr.ensure_shape(x, [None, 3]), hr.ShapeError, r"the shape \[\?, 3\]"),
        (lambda x, i: hr.pad(x, [(3, 0), (0, 0)], mode="reflect"), hr.ShapeError, "too small"),
        (lambda x, i: x @ x, hr.ShapeError, "2 != 3"),
        (lambda x, i: hr.argmax(x[:0], 0), hr.ShapeError, "is empty"),
    ],
)
def test_what_only_a_run_can_tell_fails_in_the_run(backend, build, error, message):
    with pytest.raises(error, match=f"^Node '.*{message}"):
        computed(backend, build, floats(3, 2), np.int32([0, 3]))
