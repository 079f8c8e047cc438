"""A feature depends on its own row alone, and a missing cell never becomes a number."""

import numpy as np
import pytest

import headrace as hr
from headrace import prep

DATA = {
    "x": [10.0, 30.0, 20.0],
    "n": [2, 0, 1],
    "v": [[1.0, 5.0], [3.0, 2.0], [0.0, 4.0]],
    "ids": [[1, 1], [0, 2], [2, 1]],
    "r": [[1.0], [], [2.0, 4.0]],
    "s": ["a b", "b", "c a a"],
}


def fitted(function, data=DATA):
    return prep.analyze(lambda row: {"y": function(row)}, data)


def words(row):
    return hr.strings.split(row["s"])


def on_values(function, feature=lambda row: row["r"]):
    return lambda row: (x := feature(row))._replace(values=function(x.values))


MIXING = {
    "padded lag": lambda r: hr.pad(r["x"], [(1, 0)])[:-1],
    "ragged reverse": on_values(hr.flip),
    "ragged roll": on_values(lambda v: hr.roll(v, 1)),
    "ragged lag": on_values(lambda v: hr.concat([v[:1], v[:-1]])),
    "ragged first": on_values(lambda v: v - v[0]),
    "ragged product": on_values(lambda v: v / (v @ v)),
    "ragged codes": on_values(lambda v: hr.unique(v)[1]),
    "ragged integer sum": on_values(lambda v: hr.cumulative_sum(v.astype("int64"))),
    "ragged integer sort": on_values(lambda v: hr.sort(v.astype("int64"))),
    "reversed words": on_values(hr.flip, words),
    "mean": lambda r: r["x"] - hr.mean(r["x"]),
    "all axes": lambda r: r["v"] / hr.max(r["v"]),
    "integers": lambda r: r["n"] - hr.min(r["n"]),
    "deviation": lambda r: r["x"] / hr.std(r["x"]),
    "softmax": lambda r: hr.nn.softmax(r["x"]),
    "sort": lambda r: hr.sort(r["x"]),
    "rank": lambda r: hr.argsort(r["n"]),
    "running sum": lambda r: hr.cumulative_sum(r["x"]),
    "sum so far": lambda r: hr.cumulative_sum(r["x"], include_initial=True)[:-1],
    "running count": lambda r: hr.cumulative_sum(r["n"]),
    "reverse": lambda r: hr.flip(r["x"]),
    "roll": lambda r: hr.roll(r["n"], 1),
    "lag": lambda r: hr.concat([r["x"][:1], r["x"][:-1]]),
    "first row": lambda r: r["x"] - r["x"][0],
    "another row": lambda r: hr.take(r["x"], r["n"]),
    "batch size": lambda r: r["x"] / hr.shape(r["x"])[0].astype("float64"),
    "batch size in integers": lambda r: r["n"] * hr.shape(r["n"], dtype="int64")[0],
    "row number": lambda r: hr.arange(hr.shape(r["x"])[0]),
    "pairs": lambda r: hr.min(abs(r["x"][:, None] - r["x"][None]), 1),
    "product": lambda r: r["v"] @ (r["v"].T @ r["v"]),
    "codes": lambda r: hr.unique(r["s"])[1],
    "groups": lambda r: hr.take(hr.segment_sum(r["x"], r["n"], 3), r["n"]),
    "branch": lambda r: hr.cond(hr.any(r["x"] > 25), lambda: r["x"], lambda: -r["x"]),
    "ragged": lambda r: r["r"]._replace(values=r["r"].values - hr.mean(r["r"].values)),
    "ragged sum": lambda r: r["r"]._replace(values=hr.cumulative_sum(r["r"].values)),
    "ragged sort": lambda r: r["r"]._replace(values=hr.sort(r["r"].values)),
    "lengths": lambda r: (n := prep.word_count(words(r))) - hr.max(n),
    "ragged lengths": lambda r: (n := r["r"].row_lengths()) - hr.max(n),
    "analyzer": lambda r: prep.mean(abs(r["x"] - hr.mean(r["x"]))),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_feature_that_mixes_rows_is_refused(name):
    with pytest.raises(hr.GraphError, match=r"other rows of its batch.*hr\.prep\.mean"):
        fitted(MIXING[name])


def test_the_error_names_the_fitting_analyzer():
    with pytest.raises(hr.GraphError, match=r"feature 'y'.*hr\.prep\.max"):
        fitted(MIXING["all axes"])


SEPARATE = {
    "first of each": lambda r: r["r"].to_dense(width=2).T[0],
    "pad a row": lambda r: hr.pad(r["v"], [(0, 0), (1, 0)])[:, :-1],
    "along a row": lambda r: hr.roll(hr.sort(r["v"]), 1, axis=1) - hr.mean(r["v"], 1)[:, None],
    "running sum": lambda r: hr.cumulative_sum(hr.flip(r["v"], axis=1), axis=1),
    "own element": lambda r: hr.take_along_axis(r["v"], r["n"][:, None] % 2, axis=1),
    "by coordinates": lambda r: hr.gather_nd(
        r["v"], hr.stack([hr.arange(hr.shape(r["n"], dtype="int64")[0]), r["n"] % 2], axis=1)
    ),
    "reshape": lambda r: hr.reshape(hr.reshape(r["v"], [-1]) * 2, [hr.shape(r["v"])[0], 2]),
    "stack": lambda r: hr.sum(hr.stack([r["x"], r["x"]]), 0),
    "ones": lambda r: hr.ones_like(r["x"]) + hr.nn.one_hot(r["n"], 3)[:, 0].astype("float64"),
    "padded": lambda r: hr.sum(r["r"].to_dense(), 1),
    "cut": lambda r: r["r"].filter(r["r"].values > 1).to_dense(width=2),
    "row sums": lambda r: hr.segment_sum(r["r"].values, r["r"].row_ids(), hr.shape(r["x"])[0]),
    "sparse": lambda r: hr.sum(hr.Sparse.from_dense(r["v"]).sorted().to_dense(), 1),
    "words": lambda r: prep.bag_of_words(words(r), (1, 2), " ").to_dense(width=3),
    "weights": lambda r: prep.tfidf(r["ids"], 3)[1].to_dense(width=2),
    "shared statistic": lambda r: r["x"] - prep.mean(hr.concat([r["x"], r["v"][:, 0]])),
    "statistic of some": lambda r: r["x"] - prep.mean(hr.boolean_mask(r["x"], r["n"] > 0)),
    "reduced statistic": lambda r: r["v"] - hr.mean(prep.max(r["v"], reduce_instance_dims=False)),
}


@pytest.mark.parametrize("name", SEPARATE)
def test_a_feature_of_its_own_row_is_the_same_alone(name):
    g = fitted(SEPARATE[name])
    alone = [{key: cells[row : row + 1] for key, cells in DATA.items()} for row in range(3)]
    rows = [g.run(record, "y", backend="numpy") for record in alone]
    np.testing.assert_array_equal(g.run(DATA, "y", backend="numpy"), np.concatenate(rows))


@pytest.mark.parametrize(
    "cells",
    [np.array(["1970-01-01T05:00", "NaT"], "M8[s]"), [18000.0, None]],
    ids=["time", "float"],
)
def test_a_missing_float_stays_missing_as_an_integer(cells, backend):
    def features(row):
        hour = (row["when"] // 3600 % 24).astype("int64")
        return {
            "hour": hour,
            "flag": row["when"].astype("bool"),
            "filled": prep.fill_missing(hour, -1),
            "least": prep.min(hour),
        }

    data = {"when": cells}
    g = prep.analyze(features, data)
    filled, least = g.run(data, ["filled", "least"], backend=backend)
    assert (filled.tolist(), least) == ([5, -1], 5)
    assert g.run({"when": cells[:1]}, "hour", backend=backend).tolist() == [5]
    for name in ("hour", "flag"):
        with pytest.raises(hr.RunError, match="a cell of 'when' is missing"):
            g.run(data, name, backend=backend)
