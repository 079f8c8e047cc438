"""Graphs that dequantise, compute in floats and quantise again, run in integers.

The scales are powers of two, so the NumPy back end's floats are exact, and ties abound.
"""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from headrace.functional.quantization import dequantize, quantize, quantize_dynamically, requantize

rng = np.random.default_rng(0)


def levels(dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def rounded(x, scale, zero):
    return dequantize(quantize(x, scale, zero), scale, zero)


def weights(g, *shape, largest=127, channel=-1):
    """With a scale for each channel, stored with that axis first. Gives those scales too."""
    values = np.moveaxis(rng.integers(-largest, largest + 1, shape).astype(np.int8), channel, 0)
    scales = 2 ** -rng.integers(7, 9, len(values)).astype(np.float32)
    real = dequantize(g.constant(values), scales.reshape(-1, *[1] * (len(shape) - 1)))
    return hr.moveaxis(real, 0, channel), scales


def bias(g, scales):
    return dequantize(g.constant(rng.integers(-999, 999, len(scales), np.int32)), scales)


def ops_of(plan):
    return [op for step in plan.steps for op in step.ops]


@pytest.mark.parametrize("largest", [64, 127])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_an_inverted_residual_block_is_one_step(dtype, largest):
    lowest = np.iinfo(dtype).min

    def block(q):
        g, x = q.graph, dequantize(q, 1 / 16, dtype(lowest + 120))
        filter, scales = weights(g, 1, 1, 10, 70, largest=largest)
        y = hr.nn.relu6(hr.nn.conv(x, filter) + bias(g, scales / 16))
        y = hr.pad(rounded(y, 1 / 32, dtype(lowest + 3)), [(0, 0), (1, 1), (1, 1), (0, 0)])
        filter, scales = weights(g, 3, 3, 70, 1, channel=2)
        y = hr.nn.depthwise_conv(rounded(y, 1 / 32, dtype(lowest + 3)), filter)
        y = rounded(hr.nn.relu(y + bias(g, scales / 32)), 1 / 32, dtype(lowest))
        filter, scales = weights(g, 1, 1, 70, 10, largest=largest)
        y = rounded(hr.nn.conv(y, filter) + bias(g, scales / 32), 1 / 8, dtype(lowest + 131))
        return quantize(x + y, 1 / 4, dtype(lowest + 127))

    plan = assert_backends_agree(block, levels(dtype, 1, 33, 31, 10))
    assert ops_of(plan).count("integer_conv") == 2
    assert [len(step.ops) > 1 for step in plan.steps].count(True) <= 2


def test_levels_pass_through_moves_pools_and_joins():
    def net(q):
        x = dequantize(q, 1 / 16, np.uint8(9))
        padded = hr.pad(hr.nn.relu(x), [(0, 0), (1, 0), (0, 2), (0, 0)])
        pooled = hr.nn.max_pool(padded, (2, 2))[:, :3, :3]
        both = hr.concat([pooled, hr.permute_dims(x, (0, 2, 1, 3))[:, 1:4, :3]], axis=-1)
        rows = hr.reshape(rounded(both, 1 / 16, np.uint8(9)), (2, -1))
        return quantize(rows @ weights(q.graph, 90, 7)[0], 1 / 4, np.uint8(99))

    plan = assert_backends_agree(net, levels(np.uint8, 2, 6, 5, 5))
    assert all(step.results[0].startswith("uint8") for step in plan.steps)


def test_a_bias_between_the_steps_and_a_float_result():
    def layer(q):
        y = dequantize(q, 1 / 16, np.int8(-5)) @ weights(q.graph, 13, 19)[0]
        return hr.tanh(y / 64 + rng.standard_normal(19, np.float32))

    assert "integer_matmul" in ops_of(assert_backends_agree(layer, levels(np.int8, 3, 5, 13)))


def test_scales_along_the_depth_stay_in_floats():
    def layer(q):
        return dequantize(q, 1 / 16, np.int8(-5)) @ weights(q.graph, 13, 19, channel=0)[0]

    assert "matmul" in ops_of(assert_backends_agree(layer, levels(np.int8, 5, 13)))


def test_a_scale_that_only_the_run_knows():
    def layer(x):
        return dequantize(*quantize_dynamically(x)) @ weights(x.graph, 40, 19)[0]

    plan = assert_backends_agree(layer, rng.standard_normal((5, 40), np.float32), open_axes=[0])
    assert "integer_matmul" in ops_of(plan)


@pytest.mark.parametrize(
    ("zero", "bits"),
    [(np.uint8(7), None), (np.int8(-7), None), (np.int16(9), None), (np.int8(1), 4)],
)
def test_ties_and_what_is_not_finite(zero, bits):
    x = np.array([*np.arange(-300, 300, 0.25), np.nan, np.inf, -np.inf, 1e30, -1e30], np.float32)
    assert_backends_agree(lambda x: quantize(x, 0.5, zero, bits), x)
    assert_backends_agree(lambda x: rounded(x, 0.5, zero) + x, x)


@pytest.mark.parametrize("scale", [4.0, 0.0])
def test_extreme_sums_are_requantised(scale):
    sums = np.array([*range(-999, 999), -(2**31), 2**31 - 1], np.int32)
    assert_backends_agree(lambda x: requantize(x, 1, scale, np.int8(-3)), sums)


@pytest.mark.parametrize("open_axes", [(), (0, 1, 2)])
def test_windows_and_a_gate_read_shared_levels_as_bytes(open_axes):
    def net(q):
        x, zero = dequantize(q, 1 / 16, np.int8(-9)), np.int8(4)
        mean = quantize(hr.nn.avg_pool(x, (2, 2), strides=1, padding="same"), 1 / 8, zero)
        filter, _ = weights(q.graph, 3, 3, 19, 1, channel=2)
        y = rounded(hr.nn.depthwise_conv(x, filter, padding="same"), 1 / 4, zero)
        return hr.concat([mean, quantize(y * x, 1, zero)], axis=-1)

    plan = assert_backends_agree(net, levels(np.int8, 2, 5, 11, 19), open_axes=open_axes)
    assert all(step.results[0].startswith("int8") for step in plan.steps)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bounds_on_levels_join_the_rounding(dtype):
    def clipped(sums):
        return hr.minimum(hr.maximum(requantize(sums, 1, 2, dtype(7)), 20), 90)

    plan = assert_backends_agree(clipped, np.arange(-600, 600, dtype=np.int32))
    assert "maximum" not in ops_of(plan)
