"""Arithmetic on sizes is exact, or an error."""

import numpy as np
import pytest

import headrace as hr

ARITHMETIC = {
    "product": (lambda s: s[0] * s[1], 6),
    "halved product": (lambda s: s[0] * s[1] // 2, 3),
    "sum": (lambda s: s[0] + (2**31 - 9), 2**31 - 7),
    "difference": (lambda s: 9 - 2**31 - s[0], 7 - 2**31),
    "count": (hr.prod, 6),
    "strides": (lambda s: hr.cumulative_prod(s)[1], 6),
    "power": (lambda s: s[0] ** 2, 4),
    "after a power": (lambda s: s[0] ** 1 * s[1], 6),
    "shift": (lambda s: s[0] << 20, 2 << 20),
    "narrowed": (lambda s: s[0].astype("int16"), 2),
    "widened too late": (lambda s: (s[0] * s[1]).astype("int64"), 6),
    "narrowed again": (lambda s: hr.prod(s.astype("int64")).astype("int32"), 6),
    "as a shape": (lambda s: hr.sum(hr.broadcast_to(s[0], [s[0] * s[1] % 5])), 2),
}


@pytest.mark.parametrize("case", ARITHMETIC)
def test_what_would_wrap_is_an_error(backend, case):
    g, (build, expected) = hr.Graph(), ARITHMETIC[case]
    x = g.placeholder("x", "uint8", [None, None, None])
    y = build(hr.shape(x)[:2])
    assert g.run({x: np.zeros((2, 3, 0), "uint8")}, y, backend=backend) == expected
    with pytest.raises(hr.ShapeError, match=r"does not fit int\d\d.*int64"):
        g.run({x: np.zeros((70_000, 70_000, 0), "uint8")}, y, backend=backend)


def test_declared_sizes_are_checked_too(backend):
    g = hr.Graph()
    x = g.placeholder("x", "uint8", [70_000, 70_000, 0])
    with pytest.raises(hr.ShapeError, match="4900000000 does not fit int32"):
        g.run({x: np.zeros(x.shape, "uint8")}, hr.prod(hr.shape(x)[:2]), backend=backend)
    with pytest.raises(hr.ShapeError, match="do not fit int32"):
        hr.shape(g.placeholder("long", "uint8", [2**31]))


@pytest.mark.parametrize("shape", [[None, None], None])
def test_a_long_axis_needs_int64(backend, shape):
    g = hr.Graph()
    x = g.placeholder("x", "uint8", shape)
    feeds = {x: np.zeros((2**31, 0), "uint8")}
    with pytest.raises(hr.ShapeError, match="fit int32"):
        g.run(feeds, hr.shape(x), backend=backend)
    assert g.run(feeds, hr.shape(x, dtype="int64")[0] * 2, backend=backend) == 2**32


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_a_sum_that_serves_as_a_size_does_not_wrap(backend, dtype):
    g = hr.Graph()
    x, last = g.placeholder("x", "float32", [None]), g.placeholder("last", dtype, [])
    head = x[: last + 1]
    assert g.run({x: [1, 2, 3], last: 1}, head, backend=backend).tolist() == [1, 2]
    with pytest.raises(hr.ShapeError, match=f"does not fit {dtype}"):
        g.run({x: [1, 2, 3], last: np.iinfo(dtype).max}, head, backend=backend)


def test_other_integers_wrap(backend):
    g = hr.Graph()
    x = g.placeholder("x", "int32", [None])
    y = x * hr.shape(x)[0] + g.constant(2**30, "int32") * 4
    assert g.run({x: [2**30, 1]}, y, backend=backend).tolist() == [-(2**31), 2]
