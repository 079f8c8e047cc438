"""The products of quantised models, in integers."""

import dataclasses

import numpy as np
import pytest

import headrace as hr
from headrace.backends.cpu import backend as native
from headrace.backends.cpu.llvm.target import current_target


def random_bytes(dtype, *shape):
    """With many of the extremes, which would show a sum that saturates."""
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min - 200, limits.max + 200, shape)
    return values.clip(limits.min, limits.max).astype(dtype)


def ops_of_exact_product(dtype, zero_shape, weights, *, variable=False):
    g, depth = hr.Graph(), len(weights)
    a, zero = g.placeholder("a", dtype, [2, None, depth]), g.placeholder("z", dtype, zero_shape)
    b = g.variable("b", weights * 1.0) if variable else g.constant(weights * 1.0)
    y = ((a.astype("float64") - zero.astype("float64")) @ b).astype("int32") + 1
    for rows in (1, 29):
        left, zeros = random_bytes(dtype, 2, rows, depth), random_bytes(dtype, *zero_shape)
        expected = ((left.astype(int) - zeros) @ weights).astype(np.int32) + 1
        np.testing.assert_array_equal(g.run({a: left, zero: zeros}, y), expected, strict=True)
    return [op for step in g.explain(None, y).steps for op in step.ops]


@pytest.mark.parametrize("features", [None, ""])
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_each_instruction_set_is_exact(vector_bytes, features, monkeypatch):
    host = current_target()
    features = host.features if features is None and vector_bytes <= host.vector_bytes else ""
    target = dataclasses.replace(host, vector_bytes=vector_bytes, features=features)
    monkeypatch.setattr(native, "current_target", lambda: target)
    assert "byte_matmul" in ops_of_exact_product("uint8", (), random_bytes("int8", 72, 70))


def test_signed_inputs_zeros_by_row_and_by_column_and_an_odd_depth():
    weights = random_bytes("uint8", 7, 5).astype(int) - [0, 255, 3, 128, 200]
    assert "byte_matmul" in ops_of_exact_product("int8", (2, 1, 1), weights)


@pytest.mark.parametrize(
    ("zero_shape", "factor", "variable"),
    [((4,), 1, False), ((), 2, False), ((), 0.5, False), ((), 1, True)],
)
def test_what_may_not_fit_bytes_stays_in_floats(zero_shape, factor, variable):
    weights = random_bytes("int8", 4, 3).astype(int) * factor
    assert "matmul" in ops_of_exact_product("uint8", zero_shape, weights, variable=variable)


def test_an_odd_depth_with_more_columns_than_a_plan_would_pad():
    g, weights = hr.Graph(), random_bytes("int8", 1, 360_000)
    a = g.placeholder("a", "uint8", [1, 1])
    y = (a.astype("float64") @ (weights * 1.0)).astype("int32")
    np.testing.assert_array_equal(g.run({a: [[200]]}, y), weights.astype(np.int32) * 200)
