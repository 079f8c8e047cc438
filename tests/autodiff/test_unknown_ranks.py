"""Gradients of ops whose input has no known rank, against finite differences."""

import numpy as np
import pytest

import headrace as hr

FUNCTIONS = {
    "constant": lambda x, widths, fill: hr.pad(x, widths, value=fill),
    "reflect": lambda x, widths, fill: hr.pad(x, widths, mode="reflect") * fill,
    "symmetric": lambda x, widths, fill: hr.pad(x, widths, mode="symmetric") * fill,
    "top_k": lambda x, widths, fill: hr.top_k(x, 2)[0] * fill + hr.mean(x),
}


@pytest.mark.parametrize("shape", [(4,), (3, 4, 3)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_gradient_is_right_for_each_rank(name, shape):
    g, rng = hr.Graph(), np.random.default_rng(0)
    x, fill = g.placeholder("x", "float64", None), g.placeholder("fill", "float64", [])
    total = hr.sum(hr.sin(FUNCTIONS[name](x, g.placeholder("widths", "int32", [None, 2]), fill)))
    feeds = {"x": rng.random(shape), "fill": 0.7, "widths": [[1, 2], [0, 1], [2, 0]][: len(shape)]}
    for key, gradient in zip(["x", "fill"], hr.grad(total, [x, fill]), strict=True):
        step = rng.standard_normal(np.shape(feeds[key])) * 1e-6
        ahead, behind = (
            g.run({**feeds, key: feeds[key] + s}, total, backend="numpy") for s in (step, -step)
        )
        slope = np.sum(g.run(feeds, gradient, backend="numpy") * step)
        np.testing.assert_allclose(slope, (ahead - behind) / 2, 1e-5)
