"""The example's map, against what small changes of each pixel do to the logit."""

import runpy
from pathlib import Path

import numpy as np
from PIL import Image

import headrace as hr

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_map_is_the_gradient_and_is_drawn(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "saliency/saliency.py"))
    # With noise, since a blank area has ties in its pooling, where there is no one gradient.
    noise = np.random.default_rng(0).uniform(-0.05, 0.05, (8, 8))
    pixels = np.asarray(Image.open(EXAMPLES / "digits/sample.png")) / 255 + noise
    graph = hr.load(EXAMPLES / "digits/digits.pb")
    hr.edit.set_precision(graph, "float64")
    chosen, evidence = example["saliency"](graph, pixels)

    nudges = 1e-7 * np.eye(64).reshape(64, 8, 8, 1)
    logits = graph.function("image", "sequential/dense/BiasAdd", backend="numpy")
    darker, lighter = (logits(pixels[..., None] + step)[:, chosen] for step in (-nudges, nudges))
    assert chosen == 7
    np.testing.assert_allclose(evidence.ravel(), (darker - lighter) / 2e-7, atol=1e-5)

    example["main"](tmp_path / "map.png")
    assert np.asarray(Image.open(tmp_path / "map.png")).shape == (8 * 32, 17 * 32, 3)
