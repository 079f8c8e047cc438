"""Transposes move through a plan until they cancel."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats


def conv(x, outputs):
    """With channels first."""
    filter = floats(3, 3, x.shape[1], outputs)
    y = hr.nn.conv(hr.permute_dims(x, (0, 2, 3, 1)), filter, padding="same")
    return hr.permute_dims(y, (0, 3, 1, 2))


def transposes_in(plan):
    return sum(step.ops.count("transpose") for step in plan.steps)


@pytest.mark.parametrize(
    "between",
    [
        lambda x, y: hr.nn.relu(y * floats(4, 1, 1) + x),
        lambda x, y: y * hr.nn.sigmoid(hr.mean(y, (2, 3), keepdims=True)),
        lambda x, y: hr.concat([y, x], axis=1)[:, 1:7, ::2],
        lambda x, y: hr.take(hr.pad(y, [(0, 0), (0, 1), (1, 2), (0, 0)]), [0, 0, 3], axis=2),
        lambda x, y: hr.reshape(hr.nn.softmax(hr.reshape(y, [2, 2, 2, 30]), 2), [2, 4, 5, 6]),
    ],
)
def test_only_those_at_the_edges_stay(between):
    plan = assert_backends_agree(lambda x: conv(between(x, conv(x, 4)), 3), floats(2, 4, 5, 6))
    assert transposes_in(plan) == 2


def test_patches_become_tokens_without_a_copy():
    def build(x):
        return hr.reshape(conv(x, 8), [hr.shape(x)[0], 8, -1]).mT + 1

    plan = assert_backends_agree(build, floats(2, 3, 4, 5), open_axes=(0, 2, 3))
    assert transposes_in(plan) == 1


def test_none_is_moved_where_that_would_add_one():
    plan = assert_backends_agree(lambda x, y: x.T + y, floats(3, 4), floats(4, 3))
    assert transposes_in(plan) == 1


def test_one_stays_behind_a_tensor_of_unknown_rank():
    g = hr.Graph()
    x, sizes = g.placeholder("x", "float32", [6]), g.placeholder("sizes", "int64", [None])
    y = hr.reshape(hr.permute_dims(hr.reshape(x, sizes), (1, 0)), [6])
    assert g.run({x: range(6), sizes: [2, 3]}, y).tolist() == [0, 3, 1, 4, 2, 5]


def random_step(x, random):
    rank, axis = x.ndim, int(random.integers(x.ndim))
    match random.integers(8) if rank > 1 else 0:
        case 0:
            return hr.expand_dims(x, axis)
        case 1:
            return hr.sum(x, axis, keepdims=random.random() < 0.5)
        case 2:
            return x[(*[slice(None)] * axis, [0, slice(None, None, -2)][random.integers(2)])]
        case 3:
            return hr.concat([x, -x], axis=axis - rank)
        case 4:
            return hr.take(x, [[[0, -1]], 0][random.integers(2)], axis=axis)
        case 5:
            return hr.reshape(x, [*x.shape[: max(axis - 1, 0)], -1, *x.shape[axis + 1 :]])
        case 6:
            return hr.argmax(x, axis).astype(x.dtype)
    return x * floats(*x.shape[axis:])


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_keep_their_values(seed):
    random = np.random.default_rng(seed)

    def build(x):
        for _ in range(2):
            x = hr.permute_dims(x, random.permutation(x.ndim))
            x = random_step(random_step(x, random), random)
        return x

    assert_backends_agree(build, floats(2, 3, 1, 4))
