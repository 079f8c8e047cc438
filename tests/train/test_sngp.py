"""The SNGP head, against an exact Gaussian process, SciPy's optimiser and NumPy's SVD."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist
from scipy.special import log_softmax, softmax

import headrace as hr

EXAMPLES = Path(__file__).parents[2] / "examples/uncertainty"
rng = np.random.default_rng(0)
LABEL = np.arange(60) % 3
X = (rng.normal(size=(60, 3)) + 2 * np.eye(3)[LABEL]).astype("f")
DATA = {"x": X, "label": LABEL}
QUERIES = np.concatenate([X[:5] + 0.3, X[:5] * 2, X[:5] + 50])
QUIET = {"progress": False, "backend": "numpy"}


def model(*, backbone=False, random_features=100, **options):
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", [None, 3])
    features = hr.layers.dense(x, 8, name="body") if backbone else x
    head = hr.sngp.head(features, 3, random_features=random_features, **options)
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), head.logits)
    return g, head


def value(g, name, x=X):
    return g.run({"x": x}, name, backend="numpy").astype(float)


def laplace_variance(g):
    seen, asked = value(g, "sngp/basis"), value(g, "sngp/basis", QUERIES)
    precision = np.eye(seen.shape[1]) + 0.5 * seen.T @ seen
    return np.diag(asked @ np.linalg.solve(precision, asked.T))


def test_the_variance_is_close_to_an_exact_gaussian_processes():
    g, head = model(random_features=1500)
    hr.sngp.solve(g, DATA, backend="numpy")
    scale = np.median(pdist(X)) / 2
    assert value(g, "sngp/length_scale") == pytest.approx(scale)

    def kernel(a, b):
        return 100 * np.exp(-cdist(a, b, "sqeuclidean") / (2 * scale**2))

    cross = kernel(QUERIES, X)
    exact = 100 - np.diag(cross @ np.linalg.solve(kernel(X, X) + 2 * np.eye(60), cross.T))
    assert exact.min() < 5 and exact.max() == 100
    np.testing.assert_allclose(value(g, head.variance, QUERIES), exact, rtol=0.15)


def test_solve_finds_the_most_probable_weights(backend):
    g, head = model()
    hr.sngp.solve(g, DATA, backend=backend)
    basis, truth = value(g, "sngp/basis"), np.eye(3)[LABEL]

    def objective(flat):
        logs = log_softmax(basis @ flat.reshape(-1, 3), 1)
        gradient = (basis.T @ (np.exp(logs) - truth)).ravel() + flat
        return flat @ flat / 2 - (logs * truth).sum(), gradient

    best = minimize(objective, np.zeros(300), jac=True, method="L-BFGS-B", tol=1e-14).x
    np.testing.assert_allclose(value(g, "sngp/kernel").ravel(), best, atol=5e-3)
    logits, variance, probabilities = g.run({"x": QUERIES}, list(head), backend=backend)
    np.testing.assert_allclose(variance, laplace_variance(g), rtol=1e-3)
    excess = np.maximum(variance - value(g, "sngp/familiar"), 0)
    damped = logits / np.sqrt(value(g, "sngp/temperature") ** 2 + np.pi / 8 * excess)[:, None]
    np.testing.assert_allclose(probabilities, softmax(damped, 1), rtol=1e-4)


def test_the_familiar_variance_is_that_of_rows_that_are_left_out():
    g, _ = model()
    hr.sngp.solve(g, DATA, backend="numpy")
    basis = value(g, "sngp/basis")
    others = (np.delete(basis, n, 0) for n in range(len(basis)))
    precisions = (np.eye(100) + 0.5 * x.T @ x for x in others)
    left_out = [x @ np.linalg.solve(p, x) for x, p in zip(basis, precisions, strict=True)]
    assert value(g, "sngp/familiar") == pytest.approx(np.quantile(left_out, 0.9), rel=1e-3)


@pytest.mark.parametrize(
    ("classes", "rows", "signal"), [(3, 180, 0.3), (3, 180, 0.12), (8, 80, 0.4)]
)
def test_wide_embeddings_are_calibrated(classes, rows, signal):
    random, label = np.random.default_rng(0), np.arange(rows + 600) % classes
    x = signal * random.normal(size=(classes, 384))[label] + random.normal(size=(len(label), 384))
    g = hr.Graph(seed=0)
    head = hr.sngp.head(g.placeholder("x", "float32", [None, 384]), classes, random_features=512)
    hr.sngp.solve(g, {"x": x[:rows], "label": label[:rows]}, backend="numpy")
    near, far = (value(g, head.probabilities, y) for y in (x[rows:], 10 * x[rows:]))
    assert near.max(1).mean() == pytest.approx((near.argmax(1) == label[rows:]).mean(), abs=0.1)
    assert far.max(1).mean() < 1 / classes + 0.2


@pytest.mark.parametrize("column", ["label", "animal"])
def test_labels_may_be_the_names_of_the_classes(column):
    (g, _), (numbered, _) = model(), model()
    g.classes = ["owl", "cat", "dog"]
    names = np.array(g.classes)[LABEL]
    hr.sngp.solve(g, {"x": X, column: names}, labels=column, backend="numpy")
    hr.sngp.solve(numbered, DATA, backend="numpy")
    np.testing.assert_array_equal(value(g, "sngp/kernel"), value(numbered, "sngp/kernel"))
    with pytest.raises(hr.DataError, match="'owl', 'cat', 'dog'"):
        hr.sngp.solve(g, {"x": X, column: ["ox"] * 60}, labels=column, backend="numpy")


def test_each_fit_builds_the_precision_anew_with_its_final_weights():
    g, head = model(backbone=True)
    scales = []
    for _ in range(2):
        hr.fit(g, DATA, optimizer=hr.optim.Adam(0.02), epochs=3, **QUIET)
        scales.append(value(g, "sngp/length_scale"))
        np.testing.assert_allclose(value(g, head.variance, QUERIES), laplace_variance(g), rtol=1e-3)
    assert scales[0] == scales[1] != 1
    assert hr.evaluate(g, DATA, "accuracy", backend="numpy")["accuracy"] > 0.8


def test_a_stated_length_scale_is_kept():
    g, _ = model(length_scale=0.25)
    hr.sngp.solve(g, [DATA], backend="numpy")
    assert value(g, "sngp/length_scale") == 0.25


def test_a_saved_head_answers_and_trains_as_the_original(tmp_path):
    g, _ = model(backbone=True)
    hr.sngp.bound_norms(g, bound=0.9)
    for _ in range(2):  # before it has a length scale, and after
        g.save(tmp_path / "m.hr")
        loaded = hr.load(tmp_path / "m.hr")
        for graph in (g, loaded):
            hr.fit(graph, DATA, optimizer=hr.optim.SGD(0.01), shuffle=False, **QUIET)
        for name in ("sngp/variance", "sngp/probabilities"):
            np.testing.assert_array_equal(value(loaded, name, QUERIES), value(g, name, QUERIES))


@pytest.mark.parametrize("bound", [0.5, None])
def test_a_kernel_stays_within_its_bound(bound):
    def largest(g):
        return np.linalg.norm(value(g, "body/kernel"), 2)

    (free, _), (g, _) = model(backbone=True, length_scale=9), model(backbone=True, length_scale=9)
    limit, before = bound or largest(g), value(g, "body")
    hr.sngp.bound_norms(g, bound=bound)
    np.testing.assert_array_equal(value(g, "body"), before)
    for graph in (free, g):
        hr.fit(graph, DATA, optimizer=hr.optim.Adam(0.002), batch_size=6, epochs=10, **QUIET)
    assert largest(free) > 1.1 * limit
    assert largest(g) == pytest.approx(limit, abs=0.002 * np.sqrt(24))  # one step of Adam


def test_a_frozen_kernel_is_left_alone():
    g, _ = model(backbone=True)
    hr.sngp.bound_norms(g, bound=0.1)
    before = value(g, "body/kernel")
    hr.fit(g, DATA, optimizer=hr.optim.Adam(), variables="sngp", **QUIET)
    np.testing.assert_array_equal(value(g, "body/kernel"), before)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X, "label": LABEL + 1}, "Row 2 of the column 'label' is 3, but .* 0 to 2"),
        ({"x": X}, "no column 'label'"),
        ({"x": X[[0, 0]], "label": [0, 1]}, "the same in all 2 rows"),
        ({"x": X * [1, 1, np.nan], "label": LABEL}, "NaN or infinite"),
        (iter([DATA]), "only once"),
    ],
)
def test_bad_data_changes_nothing(data, message):
    g, _ = model()
    before = [value(g, x) for x in g.variables]
    with pytest.raises(hr.DataError, match=message):
        hr.sngp.solve(g, data, backend="numpy")
    assert all((value(g, x) == old).all() for x, old in zip(g.variables, before, strict=True))


def test_bad_requests():
    g, _ = model()
    with pytest.raises(hr.ShapeError, match="Pool or reshape"):
        hr.sngp.head(g.placeholder("image", "float32", [None, 7, 7, 8]), 2, name="b")
    with pytest.raises(hr.GraphError, match="classes must be an integer from 2"):
        hr.sngp.head(g["x"], 1, name="b")
    with pytest.raises(hr.GraphError, match="no trainable kernel"):
        hr.sngp.bound_norms(g)
    with pytest.raises(hr.GraphError, match="no SNGP head"):
        hr.sngp.solve(hr.Graph(), DATA)
    second = hr.sngp.head(g["x"], 3, random_features=10, name="b")
    with pytest.raises(hr.GraphError, match="heads are 'sngp', 'b'"):
        hr.sngp.solve(g, DATA)
    hr.sngp.solve(g, DATA, head=second, backend="numpy")
    assert value(g, "b/kernel").any() and not value(g, "sngp/kernel").any()


def test_the_moons_example():
    example, rng = runpy.run_path(str(EXAMPLES / "moons.py")), np.random.default_rng(1)
    data, held_out = example["moons"](320, rng), example["moons"](64, rng)
    g = example["trained"](data, sngp=True)
    accuracy, auroc = example["scores"](g, held_out, example["far_points"](data, rng))
    assert accuracy > 0.98 and auroc >= 0.95


def test_the_example_of_an_unseen_digit(tmp_path):
    result = runpy.run_path(str(EXAMPLES / "unseen_digit.py"))["main"](tmp_path / "digit.png")
    (accuracy, error, auroc), (*_, plain) = result["SNGP"], result["softmax"]
    assert accuracy > 0.9 and error < 0.05 and auroc > max(0.9, plain)
