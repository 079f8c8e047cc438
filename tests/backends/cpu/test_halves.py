"""float16 and bfloat16 in generated code, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import headrace as hr
from comparing import floats
from headrace.backends.cpu.llvm.target import current_target
from headrace.ir.dtypes import significant_bits


@pytest.fixture(params=[np.float16, ml_dtypes.bfloat16], ids=["float16", "bfloat16"])
def dtype(request):
    return np.dtype(request.param)


def natively(build, *feeds):
    """The results of generated code and of the NumPy back end, and the former's steps."""
    g = hr.Graph()
    inputs = [g.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(feeds)]
    output, fed = build(*inputs), dict(zip(inputs, feeds, strict=True))
    plan = g.explain(fed, output)
    assert not plan.fallbacks
    return g.run(fed, output), g.run(fed, output, backend="numpy"), plan.steps


def assert_same_numbers(got, expected):
    """Also in the sign of a zero."""
    assert got.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all()


def test_every_number_widens_exactly(isa, dtype):
    x = np.arange(2**16 + 3).astype(np.uint16).view(dtype)
    got, _, _ = natively(lambda x: x.astype("float32"), x)
    assert_same_numbers(got, x.astype(np.float32))


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_rounding_at_and_beside_every_tie(isa, dtype, wide):
    with np.errstate(all="ignore"):
        every = np.arange(2**16).astype(np.uint16).view(dtype).astype(wide)
        ties = np.append(every[:-1] + np.diff(every) / 2, wide([65520, -65520, 3.4e38, 1e-45]))
        x = np.concatenate([every, ties, *(np.nextafter(ties, wide(to)) for to in (0, np.inf))])
        expected = x.astype(dtype)
    assert_same_numbers(natively(lambda x: x.astype(dtype), x)[0], expected)


def test_each_fused_op_rounds_as_numpy_does(isa, dtype):
    x, y = (floats(3, 37) * 200).astype(dtype), floats(37).astype(dtype)
    got, _, _ = natively(lambda x, y: hr.where(y > 0, x * x / y, (y + 1024) - 1024), x, y)
    with np.errstate(over="ignore"):
        large = np.array(1024, dtype)
        assert_same_numbers(got, np.where(y > 0, x * x / y, (y + large) - large))


def test_a_quotient_is_rounded_before_its_floor(dtype):
    x = np.array([-7.5, -1, 0.5, 1, 2.5], dtype)
    assert natively(lambda x: x // 0.1, x)[0].tolist() == [-75, -10, 5, 10, 25]


def test_moving_keeps_every_bit(dtype):
    x = np.arange(2**16).astype(np.uint16).reshape(256, 256)
    rows = np.arange(256)[::-1]
    got, _, _ = natively(lambda x: hr.concat([hr.take(x, rows, axis=0), x.T]), x.view(dtype))
    np.testing.assert_array_equal(got.view(np.uint16), np.concatenate([x[rows], x.T]))


def test_sums_are_in_float32(dtype):
    x = np.ones((2, 3, 4096), dtype)
    got, _, _ = natively(lambda x: hr.sum(x, (0, 2)) + (x[0] @ x[1].T)[0] + hr.mean(x * 32) * 32, x)
    assert got.astype(float).tolist() == [8192 + 4096 + 1024] * 3


def layer_norm(x):
    centred = x - hr.mean(x, -1, keepdims=True)
    return centred / hr.sqrt(hr.mean(centred * centred, -1, keepdims=True) + 1e-3)


def network(x):
    kernel, depthwise = floats(3, 3, 9, 9) / 9, floats(3, 3, 9, 1) / 3
    y = hr.nn.relu(hr.nn.conv(x, kernel.astype(x.dtype), padding="same"))
    y = hr.nn.depthwise_conv(y, depthwise.astype(x.dtype), padding="same")
    return hr.nn.avg_pool(y, [2, 2]) + hr.nn.max_pool(y, [2, 2])


CASES = {
    "softmax": hr.nn.softmax,
    "layer norm": layer_norm,
    "network": network,
    "its gradient": lambda x: hr.grad(hr.sum(hr.nn.conv(x, x[0, :2, :2, :, None], strides=2)), [x])[
        0
    ],
    "selection": lambda x: hr.top_k(x, 3)[0] + hr.argmax(x, -1)[..., None].astype(x.dtype),
    "cumulative": lambda x: hr.cumulative_sum(hr.pad(x, [(0, 0)] * 3 + [(1, 2)], value=1), axis=1),
    "scatter": lambda x: hr.grad(hr.sum(hr.take(x, [1, 0, 1], axis=1) * x[:, :3]), [x])[0],
}


@pytest.mark.parametrize("name", CASES)
def test_ops_agree_with_the_reference(dtype, name):
    got, expected, _ = natively(CASES[name], floats(2, 6, 6, 9).astype(dtype))
    assert got.dtype == dtype
    got, expected = got.astype(float), expected.astype(float)
    assert abs(got - expected).max() <= 2.0 ** (1 - significant_bits(dtype)) * abs(expected).max()


def attention(q, k, v, mask):
    """As PyTorch exports it."""
    probabilities = hr.nn.softmax(q @ k.mT * 0.25 + mask)
    return hr.where(hr.isnan(probabilities), 0, probabilities) @ v


def test_attention_is_one_kernel(dtype):
    q, k, v, mask = (floats(2, n, m).astype(dtype) for n, m in [(5, 8), (7, 8), (7, 9), (1, 7)])
    got, _, steps = natively(attention, q, k, v, mask)
    assert any("attention" in step.ops for step in steps)
    q, k, v, mask = (x.astype(float) for x in (q, k, v, mask))
    powers = np.exp(q @ k.swapaxes(1, 2) * 0.25 + mask)
    expected = powers / powers.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(got.astype(float), expected, 2.0 ** -significant_bits(dtype), 1e-6)


@pytest.mark.parametrize("columns", [1, 75])
def test_weights_behind_a_cast_are_packed_as_they_are(dtype, columns):
    x, w = floats(7, 4200), floats(columns, 4200).astype(dtype)
    got, _, (step,) = natively(lambda x: x @ x.graph.constant(w).astype("float32").T, x)
    np.testing.assert_allclose(got, x.astype(float) @ w.astype(float).T, atol=1e-3)
    converts = dtype != np.float16 or current_target().converts_float16
    assert step.kernels == (f"Gemm(float32 x {dtype if converts else 'float32'} in float32)",)
