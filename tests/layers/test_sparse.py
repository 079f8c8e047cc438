"""Layers over ragged ids and sparse matrices, against plain loops and dense products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as hr
from headrace import prep

NUMPY = {"backend": "numpy"}
IDS, WEIGHTS = [[3, 1, 3], [], [0]], [[0.5, 2, 1], [], [4]]


def ragged(g, rows, dtype):
    values = g.constant(np.array([x for row in rows for x in row], dtype))
    return hr.Ragged.from_lengths(values, list(map(len, rows)))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_a_bag_combines_the_embeddings_of_each_row(combiner):
    g = hr.Graph(seed=0)
    ids, weights = ragged(g, IDS, "int64"), ragged(g, WEIGHTS, "float32")
    ones = [[1] * len(row) for row in IDS]
    cases = [(ids, None, ones), (ids, weights, WEIGHTS)]
    for n, (x, w, factors) in enumerate([*cases, (ids.to_sparse(), weights.to_sparse(), WEIGHTS)]):
        y = hr.layers.embedding_bag(x, 4, 2, weights=w, combiner=combiner, name=f"bag{n}")
        result, table = g.run({}, [y, f"bag{n}/embeddings"], **NUMPY)
        for row, own, got in zip(IDS, factors, result, strict=True):
            divisor = {"sum": 1, "mean": sum(own), "sqrtn": np.linalg.norm(own)}[combiner]
            assert_allclose(got, np.array(own) @ table[row] / (divisor or 1), 1e-5)


def test_ragged_ids_give_ragged_embeddings_and_a_matrix_is_a_bag():
    g = hr.Graph(seed=0)
    y = hr.layers.embedding(ragged(g, IDS, "int64"), 4, 2, name="e")
    (values, splits), table = g.run({}, y, **NUMPY), g.run({}, "e/embeddings", **NUMPY)
    assert (values.tolist(), splits.tolist()) == (table[[3, 1, 3, 0]].tolist(), [0, 3, 3, 4])
    y = hr.layers.embedding_bag(g.constant([[1, 2]]), 4, 2, name="b")
    result, table = g.run({}, [y, "b/embeddings"], **NUMPY)
    assert_allclose(result, table[None, 1:3].mean(1), 1e-5)


def test_tfidf_trains_a_dense_layer(backend):
    data = {"text": ["good good film", "bad film", "", "good"], "label": [1.0, 0.0, 0.5, 1.0]}

    def features(row):
        words = hr.strings.split(row["text"])
        ids, weights = prep.tfidf(prep.compute_and_apply_vocabulary(words), 3)
        return {"x": weights.to_sparse(columns=ids, width=3), "label": row["label"]}

    g = prep.analyze(features, data)
    x, label = (
        hr.Sparse(*(g.outputs[f"x/{part}"] for part in hr.Sparse._fields)),
        g.outputs["label"],
    )
    y = hr.layers.dense(x, 1, name="d")
    loss = hr.loss.squared_error(label.astype("float32"), y[:, 0])
    dense, kernel, got, gradient = g.run(
        data, [x.to_dense(), "d/kernel", y, hr.grad(loss, g["d/kernel"])], backend=backend
    )
    assert np.count_nonzero(dense, 1).tolist() == [2, 2, 0, 1]
    assert_allclose(got, dense @ kernel, 1e-5)
    assert_allclose(gradient, dense.T @ (got - np.array(data["label"])[:, None]) / 2, 1e-5)
    history = hr.fit(g, data, optimizer=hr.optim.SGD(0.3), epochs=20, progress=False, **NUMPY)
    assert history["loss"][-1] < history["loss"][0] / 5


def test_what_a_layer_cannot_take_is_named_and_the_advice_works():
    g = hr.Graph(seed=0)
    x = ragged(g, WEIGHTS, "float32")
    with pytest.raises(hr.GraphError, match="dense takes no Ragged"):
        hr.layers.dense(x, 2)
    with pytest.raises(hr.ShapeError, match=r"hr.stack\(\[x.dense_shape\[0\], 1000\]\)"):
        hr.layers.dense(x := x.to_sparse(), 2)
    y = hr.layers.dense(x._replace(dense_shape=hr.stack([x.dense_shape[0], 1000])), 2)
    assert g.run({}, y, **NUMPY).shape == (3, 2)


def test_an_unseen_category_names_its_column(backend):
    def model(buckets):
        def features(row):
            return {"id": prep.compute_and_apply_vocabulary(row["city"], num_oov_buckets=buckets)}

        g = prep.analyze(features, {"city": ["Oslo", "Rome"]})
        y = hr.layers.embedding(g.outputs["id"], 2 + buckets, 3)
        return g.run({"city": "Lima"}, y, backend=backend)

    with pytest.raises(hr.RunError, match=r"'city'.*num_oov_buckets=1"):
        model(0)
    assert model(1).shape == (1, 3)


def test_an_unseen_word_names_its_column_behind_padding():
    def features(row):
        ids = prep.compute_and_apply_vocabulary(hr.strings.split(row["text"]))
        return {"ids": ids.to_dense(width=3).astype("int32")}

    g = prep.analyze(features, {"text": ["a b"]})
    with pytest.raises(hr.RunError, match=r"'text'.*num_oov_buckets=1"):
        g.run({"text": "a c"}, hr.layers.embedding(g.outputs["ids"], 2, 3), **NUMPY)
