"""The ops that select by value, against NumPy and plain Python."""

import numpy as np
import pytest

import headrace as hr


def computed(build, backend, *arrays):
    g = hr.Graph()
    inputs = [g.placeholder(f"x{i}", x.dtype, [None] * x.ndim) for i, x in enumerate(arrays)]
    return g.run(dict(zip(inputs, arrays, strict=True)), build(*inputs), backend=backend)


@pytest.mark.parametrize("shape", [(7,), (3, 4), (2, 0, 3)])
def test_positions_and_masks(shape, backend):
    x = np.random.default_rng(0).integers(-1, 2, shape)
    np.testing.assert_array_equal(computed(hr.argwhere, backend, x), np.argwhere(x), strict=True)
    np.testing.assert_array_equal(computed(hr.nonzero, backend, x), np.nonzero(x))
    for mask in (x > 0, np.arange(len(x)) % 2 == 0):
        masked = computed(hr.boolean_mask, backend, x, mask)
        np.testing.assert_array_equal(masked, x[mask], strict=True)


def test_a_mask_must_fit(backend):
    with pytest.raises(hr.ShapeError, match="the mask"):
        computed(hr.boolean_mask, backend, np.zeros(3), np.ones(2, bool))


def test_unique_keeps_the_order_of_first_occurrence(backend):
    results = computed(hr.unique, backend, np.array([5, 2, 5, 9, 2, 5]))
    assert [x.tolist() for x in results] == [[5, 2, 9], [0, 1, 0, 2, 1, 0], [3, 2, 1]]
    assert [x.size for x in computed(hr.unique, backend, np.zeros(0))] == [0, 0, 0]


@pytest.mark.parametrize("k", [0, 1, 7, 50])
@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8"])
def test_top_k_puts_the_earlier_of_equals_first(k, dtype, backend):
    x = np.random.default_rng(k).integers(0, 9, (3, 50)).astype(dtype)
    values, places = computed(lambda x: hr.top_k(x, k), backend, x)
    expected = [sorted(range(50), key=row.__getitem__, reverse=True)[:k] for row in x]
    assert places.tolist() == expected
    np.testing.assert_array_equal(values, np.sort(x)[:, ::-1][:, :k], strict=True)


def test_top_k_needs_enough_elements(backend):
    with pytest.raises(hr.ShapeError, match="fewer than 4"):
        computed(lambda x: hr.top_k(x, 4), backend, np.zeros(3))


BOXES = np.float32([[0, 0, 2, 2], [2, 2, 0, 1], [5, 5, 6, 6], [1, 1, 1, 1]])
SCORES = np.float32([0.9, 0.8, 0.7, 0.1])


@pytest.mark.parametrize(
    ("options", "kept", "scores"),
    [
        ({"iou_threshold": 0.5}, [0, 1, 2, 3], SCORES),
        ({"iou_threshold": 0.4}, [0, 2, 3], [0.9, 0.7, 0.1]),
        ({"score_threshold": 0.75}, [0, 1], [0.9, 0.8]),
        ({"score_threshold": 1.0}, [], []),
        ({"sigma": 0.5}, [0, 2, 1, 3], [0.9, 0.7, 0.8 * np.exp(-0.25), 0.1]),
    ],
)
def test_suppression_of_boxes_that_overlap_by_half(options, kept, scores, backend):
    results = computed(
        lambda *given: hr.image.non_max_suppression(*given, 9, **options), backend, BOXES, SCORES
    )
    assert results[0].tolist() == kept
    np.testing.assert_allclose(results[1], scores, rtol=1e-6)


def test_suppression_refuses_a_threshold_that_is_no_share(backend):
    with pytest.raises(hr.RunError, match=r"0\.\.1"):
        computed(
            lambda *given: hr.image.non_max_suppression(*given, 9, iou_threshold=50),
            backend,
            BOXES,
            SCORES,
        )


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_long_rows_are_sorted_stably_with_their_extremes(dtype, backend):
    edges = [2**31 - 1, -(2**31)]
    edges += [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-45, -1e-45] if dtype == "float32" else []
    values = np.array([*edges, *range(-9, 9)], dtype)
    rows, g = np.random.default_rng(0).choice(values, (2, 5000)), hr.Graph()
    x = g.placeholder("x", dtype, [None, None])
    order = g.run({x: rows}, hr.argsort(x), backend=backend)
    np.testing.assert_array_equal(order, np.argsort(rows, kind="stable"))
