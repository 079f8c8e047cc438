"""The kernels of non-max suppression against NumPy's, which are held to TensorFlow's answers."""

import numpy as np
import pytest

import headrace as hr


def both(g, outputs):
    assert not g.explain(fetches=outputs).fallbacks
    return [g.function(outputs=list(outputs), backend=x) for x in ("native", "numpy")]


def boxes_and_scores(rng, boxes, scores):
    """With corners in any order, tied scores, and some of each that are NaN."""
    corners = rng.integers(0, 12, (*boxes, 4)).astype(np.float32)
    corners[rng.random(corners.shape) < 0.01] = np.nan
    values = rng.integers(0, 40, scores).astype(np.float32) / 40
    values[rng.random(scores) < 0.02] = np.nan
    return corners, values


def test_hard_and_soft():
    g, rng = hr.Graph(), np.random.default_rng(0)
    boxes, scores = g.placeholder("b", "float32", [None, 4]), g.placeholder("s", "float32", [None])
    most = g.placeholder("most", "int64", [])
    limits = {
        x: g.placeholder(x, "float32", []) for x in ("iou_threshold", "score_threshold", "sigma")
    }
    native, reference = both(g, hr.image.non_max_suppression(boxes, scores, most, **limits))
    for count in (0, 1, 9, 150):
        for options in [(5, 0.5, 0.2, 0), (2**40, 0.25, -1, 0), (0, 0, 0, 0), (12, 0.5, 0.3, 0.4)]:
            feeds = *boxes_and_scores(rng, [count], [count]), *options
            (positions, kept), expected = native(*feeds), reference(*feeds)
            np.testing.assert_array_equal(positions, expected[0], strict=True)
            np.testing.assert_allclose(kept, expected[1], rtol=1e-5)
    with pytest.raises(hr.RunError, match=r"threshold of overlap \(1.5\) must lie in 0..1"):
        native(*feeds[:2], 3, 1.5, 0, 0)


def test_by_class():
    g, rng = hr.Graph(), np.random.default_rng(1)
    boxes = g.placeholder("boxes", "float32", [None, None, None, 4])
    scores = g.placeholder("scores", "float32", [None, None, None])
    most, each = (g.placeholder(x, "int32", []) for x in ("most", "each"))
    outputs = hr.image.combined_non_max_suppression(
        boxes, scores, most, max_per_class=each, iou_threshold=0.3, score_threshold=0.1
    )
    native, reference = both(g, outputs)
    for batch, count, box_classes, classes in [(1, 2, 1, 1), (3, 60, 1, 4), (2, 30, 5, 5)]:
        arrays = boxes_and_scores(rng, [batch, count, box_classes], [batch, count, classes])
        for limits in [(7, 2), (50, 100), (4, 0)]:
            for pair in zip(native(*arrays, *limits), reference(*arrays, *limits), strict=True):
                np.testing.assert_array_equal(*pair, strict=True)
    with pytest.raises(hr.RunError, match=r"of a class \(-1\) cannot be negative"):
        native(*arrays, 3, -1)
