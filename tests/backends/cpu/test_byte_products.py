"""The products of quantised models, in integers."""

import dataclasses
import itertools

import numpy as np
import pytest

import headrace as hr
from headrace.backends.cpu import backend as native
from headrace.backends.cpu.llvm.target import current_target
from headrace.ir.dtypes import INT32
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply


def random_bytes(dtype, *shape):
    """With many of the extremes, which would show a sum that saturates."""
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min - 200, limits.max + 200, shape)
    return values.clip(limits.min, limits.max).astype(dtype)


def ops_of_exact_product(dtype, zero_shape, weights, zero=0, *, variable=False, open_depth=False):
    g, depth = hr.Graph(), len(weights)
    shape = [2, None, None if open_depth else depth]
    a, a_zero = g.placeholder("a", dtype, shape), g.placeholder("z", dtype, zero_shape)
    b = g.variable("b", weights, trainable=False) if variable else g.constant(weights)
    y = apply(MatMul(INT32), a, b, a_zero, g.constant(np.array(zero, weights.dtype))) + 1
    for rows, backend in itertools.product((1, 29), ("native", "numpy")):
        left, zeros = random_bytes(dtype, 2, rows, depth), random_bytes(dtype, *zero_shape)
        expected = ((left.astype(int) - zeros) @ (weights.astype(int) - zero)).astype(np.int32) + 1
        result = g.run({a: left, a_zero: zeros}, y, backend=backend)
        np.testing.assert_array_equal(result, expected, strict=True)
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
    weights, zero = random_bytes("uint8", 7, 5), [0, 255, 3, 128, 200]
    assert "byte_matmul" in ops_of_exact_product("int8", (2, 1, 1), weights, zero)


@pytest.mark.parametrize(
    ("zero_shape", "zero", "variable"),
    [((4,), 0, False), ((), [[-128], [127], [127], [-128]], False), ((), 0, True)],
)
def test_what_may_not_fit_bytes_runs_in_floats(zero_shape, zero, variable):
    weights = random_bytes("int8", 4, 3)
    assert "matmul" in ops_of_exact_product("uint8", zero_shape, weights, zero, variable=variable)


def test_an_odd_depth_with_more_columns_than_a_plan_would_pad():
    assert "byte_matmul" in ops_of_exact_product("uint8", (), random_bytes("int8", 1, 360_000))


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_sum_beyond_int32_wraps(backend):
    g, full = hr.Graph(), np.full((1, 40_000), 255, np.uint8)
    a, zero = g.placeholder("a", "uint8", full.shape), g.constant(np.uint8(0))
    y = apply(MatMul(INT32), a, g.constant(full.T), zero, zero)
    assert g.run({a: full}, y, backend=backend).item() == 40_000 * 255**2 - 2**32


def test_a_depth_that_only_the_weights_declare():
    assert "byte_matmul" in ops_of_exact_product(
        "uint8", (), random_bytes("int8", 7, 5), open_depth=True
    )
