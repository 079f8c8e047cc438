"""The kernels on packed weights, against the weights unpacked by a plain loop."""

import numpy as np
import pytest

import headrace as hr
from comparing import floats
from headrace.functional.nn.nbits import matmul_nbits, unpack_bits


def packed(levels, bits):
    each = 8 // bits
    whole = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % each)])
    return sum(whole[..., i::each] << (i * bits) for i in range(each)).astype(np.uint8)


def weights(bits, block, depth, columns, zeros):
    """The op's operands, and the matrix that they stand for."""
    rng, blocks = np.random.default_rng(0), -(-depth // block)
    levels = rng.integers(0, 2**bits, (columns, blocks, block))
    scales = rng.standard_normal((columns, blocks)).astype("f")
    zero = rng.integers(0, 2**bits, (columns, blocks))
    zero = {"packed": zero, "float": np.float32(zero + 0.3)}.get(zeros, zero * 0 + 2 ** (bits - 1))
    matrix = ((levels - zero[..., None]) * scales[..., None]).reshape(columns, -1)[:, :depth].T
    stored = {"packed": packed(zero.astype(int), bits), "float": zero}.get(zeros)
    return (packed(levels, bits), scales, stored), matrix


def rounded(x, block):
    result = x.copy()
    for start in range(0, x.shape[1], block):
        part = x[:, start : start + block]
        step = abs(part).max(1, keepdims=True, initial=0) / np.float32(127)
        result[:, start : start + block] = np.rint(part / step) * step
    return result


def assert_product(got, x, matrix, bias=0):
    assert got.shape == (len(x), matrix.shape[1])
    assert (abs(got - (x @ matrix + bias)) <= 2e-6 * (abs(x) @ abs(matrix) + abs(bias))).all()


@pytest.mark.parametrize(
    ("target", "bits", "block", "depth", "columns", "zeros", "int8"),
    [
        ("host", 4, 32, 64, 32, None, True),
        ("host", 4, 128, 300, 71, "packed", True),
        ("host", 8, 16, 17, 7, "float", True),
        ("host", 2, 64, 130, 33, "packed", True),
        ("wide", 4, 32, 70, 31, "packed", True),
        ("narrow", 4, 16, 40, 7, None, True),
        ("host", 4, 32, 290, 65, "packed", False),
        ("host", 2, 16, 31, 1, "float", False),
        ("wide", 8, 531, 531, 33, None, False),
        ("narrow", 4, 64, 320, 9, None, False),
    ],
    indirect=["target"],
)
def test_products_around_the_tiles(target, bits, block, depth, columns, zeros, int8):
    operands, matrix = weights(bits, block, depth, columns, zeros)
    g, bias = hr.Graph(), floats(columns)
    x = g.placeholder("x", "float32", [None, depth])
    y = matmul_nbits(x, *operands, bits=bits, depth=depth, int8_activations=int8) + bias
    assert [step.ops for step in g.explain({x: floats(1, depth)}, y).steps] == [
        ("matmul_nbits", "add")
    ]
    for rows in (0, 1, 2, 3, 4, 5, 13, 65, 271):
        fed = floats(rows, depth)
        got = g.run({x: fed}, y, threads=2)
        assert_product(got, rounded(fed, block) if int8 else fed, matrix, bias)
    np.testing.assert_array_equal(g.run({x: fed}, y, threads=1), got)


@pytest.mark.parametrize("bits", [4, 8])
def test_extreme_levels_do_not_saturate(isa, bits):
    g, top = hr.Graph(), 2**bits - 1
    x = g.placeholder("x", "float32", [2, 256])
    operands = np.full((1, 1, 32 * bits), 255, np.uint8), [[1.0]], [[0.0]]
    y = matmul_nbits(x, *operands, bits=bits, depth=256, int8_activations=True)
    got = g.run({x: np.float32([[127], [-127]]).repeat(256, 1)}, y)
    assert got.tolist() == [[127 * top * 256], [-127 * top * 256]]


def test_rounded_activations_keep_zeros_and_nans_in_their_rows(backend):
    operands, _ = weights(4, 32, 64, 32, None)
    g, fed = hr.Graph(), np.zeros((4, 64), "f")
    fed[1, 5], fed[2, 40], fed[3, 0] = np.nan, np.inf, 1e-44
    x = g.placeholder("x", "float32", [None, 64])
    y = matmul_nbits(x, *operands, bits=4, depth=64, int8_activations=True)
    got = g.run({x: fed}, y + floats(32) * 0, backend=backend)
    assert (got[0] == 0).all() and np.isnan(got[1:3]).all() and (abs(got[3]) < 1e-40).all()


@pytest.mark.parametrize(
    ("target", "bits", "block", "depth", "columns"),
    [("host", 4, 32, 75, 275), ("wide", 8, 9, 9, 3), ("narrow", 2, 16, 19, 5)],
    indirect=["target"],
)
def test_the_gradient_reads_the_packed_weights(target, bits, block, depth, columns):
    operands, matrix = weights(bits, block, depth, columns, "packed")
    g, dy = hr.Graph(), floats(7, columns)
    x = g.placeholder("x", "float32", [None, depth])
    seed = g.placeholder("dy", "float32", [None, columns])
    (dx,) = hr.grad(hr.sum(matmul_nbits(x, *operands, bits=bits, depth=depth) * seed), [x])
    feeds = {x: floats(7, depth), seed: dy}
    assert not g.explain(feeds, dx).fallbacks
    assert_product(g.run(feeds, dx), dy, matrix.T)


def test_weights_come_back_from_their_panels():
    operands, matrix = weights(8, 531, 531, 15, None)
    g, fed = hr.Graph(), floats(1, 531)
    x, held = g.placeholder("x", "float32", [None, 531]), g.constant(operands[0].copy())
    y = matmul_nbits(x, held, operands[1], bits=8, depth=531)
    assert_product(g.run({x: fed}, y), fed, matrix)
    np.testing.assert_array_equal(held.value, operands[0], strict=True)


def test_scales_that_change_are_packed_in_each_run():
    (levels, scales, _), matrix = weights(4, 32, 64, 32, None)
    g, fed = hr.Graph(), floats(3, 64)
    x, given = g.placeholder("x", "float32", [None, 64]), g.placeholder("s", "float32", [32, 2])
    y = matmul_nbits(x, levels, given, bits=4, depth=64)
    for factor in (1, 2):
        assert_product(g.run({x: fed, given: scales * factor}, y), fed, matrix * factor)


@pytest.mark.parametrize(("dtype", "fields"), [("uint8", [1, 15, 8, 7]), ("int8", [1, -1, -8, 7])])
def test_unpacking(backend, dtype, fields):
    g = hr.Graph()
    x = g.placeholder("x", dtype, [None])
    fed = np.uint8([0xF1, 0x78]).view(dtype)
    assert g.run({x: fed}, unpack_bits(x, 4), backend=backend).tolist() == fields
