"""A window with the convolutions around it, done in strips of rows."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree, some_axes
from comparing import floats
from headrace.backends.cpu.passes import strip_fusion as chaining


@pytest.fixture
def small_images(monkeypatch):
    monkeypatch.setattr(chaining, "_LEAST_IMAGE_BYTES", 1)


def windows_of(explanation):
    """For each step that has any, its convolutions and poolings."""
    found = (tuple(x for x in step.ops if "conv" in x or "pool" in x) for step in explanation.steps)
    return [ops for ops in found if ops]


def inverted_residual(x, wide=48):
    narrow = x.shape[-1]
    y = hr.nn.relu6(hr.nn.conv(x, floats(1, 1, narrow, wide)) + floats(wide))
    y = hr.nn.silu(hr.nn.depthwise_conv(y, floats(3, 3, wide, 1), padding="same") + floats(wide))
    return y, hr.nn.conv(y, floats(1, 1, wide, narrow)) + floats(narrow) + x


def test_a_large_block_is_one_step(target):
    image = floats(2, 45, 37, 10)
    plan = assert_backends_agree(lambda x: inverted_residual(x * 2)[1], image, open_axes=(0,))
    assert windows_of(plan) == [("conv", "depthwise_conv", "conv")]


def test_a_small_block_is_not_chained():
    plan = assert_backends_agree(lambda x: inverted_residual(x)[1], floats(1, 7, 7, 10))
    assert len(windows_of(plan)) == 3


def test_a_tensor_that_is_read_elsewhere_ends_the_chain(small_images):
    def build(x):
        middle, end = inverted_residual(x)
        return end * hr.mean(middle)

    plan = assert_backends_agree(build, floats(1, 9, 8, 5))
    assert windows_of(plan) == [("conv", "depthwise_conv"), ("conv",)]


@pytest.mark.parametrize("seed", range(12))
def test_random_chains(small_images, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.integers(1, 5, (2, 2)).tolist()
    wide, dtype = int(rng.integers(1, 40)), "float64" if seed % 6 == 5 else "float32"
    widths = [tuple(rng.integers(0, size, 2).tolist()) for size in second]
    sliding = {
        "strides": rng.integers(1, 5, 2).tolist(),
        "padding": ["same", "valid", widths][seed % 3],
    }

    def weights(*shape):
        return floats(*shape).astype(dtype)

    def build(x):
        y = hr.nn.conv(x, weights(*first, 3, wide), strides=1 + seed % 2, padding="same")
        y = hr.tanh(y * 0.2 + (weights(*y.shape) if y.shape[0] else weights(wide)))
        if seed % 4 < 2:
            gaps = rng.integers(1, 4, 2).tolist()
            y = hr.nn.depthwise_conv(y, weights(*second, wide, 1), dilations=gaps, **sliding)
            y = y * weights(*y.shape) if y.shape[0] else y
        else:
            y = (hr.nn.max_pool, hr.nn.avg_pool)[seed % 2](y, second, **sliding)
        return hr.nn.conv(y, weights(1, 1, wide, int(rng.integers(1, 30)))) if seed % 5 else y

    plan = assert_backends_agree(build, weights(2, 27, 22, 3), open_axes=some_axes(rng, 1))
    assert len(windows_of(plan)) == 1


def test_the_threads_and_the_batch_change_no_bit(small_images):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 31, 9, 4])
    y, images = inverted_residual(x)[1], floats(5, 31, 9, 4)
    whole = g.run({x: images}, y, threads=1)
    for threads, count in [(2, 0), (2, 1), (3, 5), (7, 1), (40, 1)]:
        np.testing.assert_array_equal(g.run({x: images[:count]}, y, threads=threads), whole[:count])
