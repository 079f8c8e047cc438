"""The linear models, SVMs and trees of `ai.onnx.ml`, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import headrace as hr
from formats.onnx.read.runtime import agrees, in_onnx_runtime, one_node
from formats.onnx.read.texts import loaded

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = [f"BRANCH_{x}" for x in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
X = np.random.default_rng(0).standard_normal((20, 4), np.float32)
# Few values, so that many lie exactly on a threshold.
LEVELS = np.array([-np.inf, -1, 0, 0.1, 2, np.inf, np.nan], np.float32)
GRID = np.random.default_rng(1).choice(LEVELS, (530, 4))


def floats(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count).tolist()


def ml(op, x, outputs=1, **attributes):
    return one_node(f"ai.onnx.ml.{op}", [x], outputs, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    options = {"coefficients": floats(12), "intercepts": floats(3), "post_transform": transform}
    agrees(*ml("LinearRegressor", X, targets=3, **options))
    agrees(*ml("LinearClassifier", X, 2, classlabels_strings=["a", "b", "é"], **options))


def test_one_linear_score_serves_two_classes():
    options = {"coefficients": floats(4), "intercepts": [0.1], "classlabels_ints": [7, 3]}
    agrees(*ml("LinearClassifier", (X * 3).astype(np.int64), 2, **options))


def test_probit():
    options = {"coefficients": [0.05, 0.02, 0.0, 0.03], "intercepts": [0.3]}
    agrees(*ml("LinearRegressor", X, post_transform="PROBIT", **options))


def vectors(kernel):
    return {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": floats(32)}


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel, one_class):
    options = {"coefficients": floats(8), "rho": [0.2], "n_supports": 8, "one_class": one_class}
    agrees(*ml("SVMRegressor", X, **vectors(kernel), **options))


@pytest.mark.parametrize("counts", [[5, 3], [1, 3, 2, 2]])
@pytest.mark.parametrize("probabilities", [False, True])
def test_svm_classifier(counts, probabilities, backend):
    n, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
    options = {"coefficients": floats(8 * (n - 1)), "rho": [x / 9 for x in floats(pairs, 1)]}
    options |= {"vectors_per_class": counts, "classlabels_ints": [9, 4, 6, 1][:n]}
    if probabilities:
        options |= {"prob_a": floats(pairs, 2), "prob_b": floats(pairs, 3)}
    agrees(*ml("SVMClassifier", X, 2, **vectors("RBF"), **options), backend)


def forest(prefix, targets_of, *, modes=MODES, trees=11, weight=lambda r: r.normal()):
    """Random trees, of which the first is a lone leaf."""
    r, nodes, votes = np.random.default_rng(2), [], []
    for tree in range(trees):
        depths = [0]
        for own, depth in enumerate(depths):
            if tree and depth < 4 and r.random() < 0.85:
                test = str(r.choice(modes)), int(r.integers(4)), float(r.choice(LEVELS[:-1]))
                nodes.append((tree, own, *test, int(r.integers(2)), len(depths), len(depths) + 1))
                depths += [depth + 1] * 2
            else:
                nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
                votes += [(tree, own, int(target), weight(r)) for target in targets_of(r)]
    fields = (
        "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    )
    names = [f"nodes_{x}" for x in fields.split()]
    names += [f"{prefix}_{x}" for x in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, (*zip(*nodes, strict=True), *zip(*votes, strict=True)), strict=True))


def regressor(x=GRID, targets=3, **options):
    trees = forest("target", lambda r: r.choice(targets, min(2, targets), replace=False))
    return ml("TreeEnsembleRegressor", x, n_targets=targets, **{**trees, **options})


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 19])
def test_tree_regressor(aggregate, targets, backend):
    base = {"base_values": [0.5]} if targets == 1 else {}
    agrees(*regressor(targets=targets, aggregate_function=aggregate, **base), backend)


def test_a_target_without_votes_gets_its_base_value():
    model, feeds = regressor(targets=19, base_values=floats(19))
    expected = in_onnx_runtime(*regressor(targets=19))[0] + floats(19)
    np.testing.assert_allclose(
        loaded(model).run(feeds, "y0", backend="numpy"), expected, 1e-5, 1e-6
    )


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_alone(mode, backend):
    trees = forest("target", lambda r: [0], modes=[mode], trees=3)
    agrees(*ml("TreeEnsembleRegressor", GRID, n_targets=1, **trees), backend)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifier(transform):
    options = {"classlabels_strings": ["a", "b", "c"], "base_values": floats(3)}
    trees = forest("class", lambda r: [r.integers(3)])
    agrees(*ml("TreeEnsembleClassifier", GRID, 2, post_transform=transform, **trees, **options))


@pytest.mark.parametrize("base", [{}, {"base_values": [0.2]}])
@pytest.mark.parametrize(
    ("transform", "weight"),
    [
        ("NONE", lambda r: r.random() / 11),
        ("NONE", lambda r: r.normal()),
        ("LOGISTIC", lambda r: r.normal()),
    ],
)
def test_one_tree_score_serves_two_classes(transform, weight, base):
    options = {"classlabels_int64s": [5, 2], "post_transform": transform, **base}
    agrees(
        *ml(
            "TreeEnsembleClassifier",
            GRID,
            2,
            **forest("class", lambda r: [0], weight=weight),
            **options,
        )
    )


def test_votes_for_the_second_class_alone():
    trees = forest("class", lambda r: [1], weight=lambda r: r.random() / 11)
    agrees(*ml("TreeEnsembleClassifier", GRID, 2, classlabels_int64s=[5, 2], **trees))


def test_a_lone_score_is_transformed_too():
    plain = in_onnx_runtime(*regressor(targets=1))[0]
    model, feeds = regressor(targets=1, post_transform="LOGISTIC")
    got = loaded(model).run(feeds, "y0", backend="numpy")
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-plain)), 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_newer_encoding_with_sets(dtype, backend):
    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    model, feeds = ml(
        "TreeEnsemble",
        GRID.astype(dtype),
        opsets={"": 21, "ai.onnx.ml": 5},
        n_targets=2,
        aggregate_function=0,
        post_transform=3,
        tree_roots=[0, 3],
        nodes_modes=tensor([1, 6, 6, 3], np.uint8),
        nodes_featureids=[0, 1, 2, 3],
        nodes_splits=tensor([0.1, 0, 0, -1]),
        nodes_missing_value_tracks_true=[1, 0, 1, 0],
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 5],
        nodes_falseleafs=[0, 1, 1, 1],
        membership_values=tensor([-1, 7, 2, np.nan, 0, np.nan]),
        leaf_targetids=[0, 1, 0, 1, 1, 0],
        leaf_weights=tensor(floats(6)),
    )
    agrees(model, feeds, backend)


def test_trees_are_generated_saved_and_exported(tmp_path):
    model, feeds = regressor()
    g, (expected,) = loaded(model), in_onnx_runtime(model, feeds)
    assert not g.explain(feeds, "y0").fallbacks
    g.save(tmp_path / "m.hr")
    g.save(tmp_path / "m.onnx")
    (exported,) = in_onnx_runtime(onnx.load(tmp_path / "m.onnx"), feeds)
    np.testing.assert_allclose(exported, expected, 1e-5, 1e-6)
    again = hr.load(tmp_path / "m.hr")
    for rows in (0, 1, len(GRID)):
        np.testing.assert_allclose(
            again.run({"x0": GRID[:rows]}, "y0"), expected[:rows], 1e-5, 1e-6
        )


def test_trees_have_no_slope():
    g = loaded(regressor()[0])
    loss = hr.sum(g["y0"]) + hr.sum(g["x0"])
    assert (g.run({"x0": X}, hr.grad(loss, g["x0"]), backend="numpy") == 1).all()


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 99, "has no node 99"),
        ("nodes_featureids", 4, "read 5 features"),
        ("nodes_featureids", -1, "negative feature"),
        ("nodes_modes", "BRANCH_NEAR", "BRANCH_NEAR"),
        ("target_ids", 3, "not among the 3"),
    ],
)
def test_damaged_trees_are_refused(field, value, reason):
    column = list(forest("target", lambda r: r.choice(3, 2, replace=False))[field])
    column[1] = value
    model, feeds = regressor(**{field: column})
    with pytest.raises(hr.Error, match=reason):
        loaded(model).run(feeds)


def test_zip_map_gives_the_scores_and_names_the_classes():
    model, feeds = ml("ZipMap", X, classlabels_int64s=[7, 1, 3, 2])
    g, (maps,) = loaded(model), in_onnx_runtime(model, feeds)
    rows = g.run(feeds, "y0", backend="numpy").tolist()
    assert [dict(zip(map(int, g.classes), row, strict=True)) for row in rows] == maps


def test_feature_vectorizer():
    agrees(*one_node("ai.onnx.ml.FeatureVectorizer", [X, X], inputdimensions=[3, 6]))
