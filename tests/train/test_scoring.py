"""Scoring a table: kept columns, ragged results, slices, and the default batch size."""

import csv
import datetime
import decimal
import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_equal

import headrace as hr
from headrace import prep
from headrace.train.inference.loop import InferenceLoop

NUMPY = {"backend": "numpy"}
STORED = pa.table(
    {
        "x": [1.0, 2.0, 3.0],
        "big": [2**62 + 1, None, -(2**63)],
        "code": ["007", None, "NA"],
        "money": [decimal.Decimal("12345678901234567890.10"), None, decimal.Decimal("1.00")],
        "at": pa.array([1, 2, None], pa.timestamp("ns", "Asia/Tokyo")),
        "tags": [[1, None], [], None],
        "flag": [True, None, False],
    }
)
OTHERS = STORED.column_names[1:]


@pytest.fixture(scope="module")
def fitted():
    return prep.analyze(lambda row: {"y": row["x"] * 2}, {"x": [1.0]})


def test_kept_columns_keep_their_types_and_values(fitted, tmp_path):
    pq.write_table(STORED, source := tmp_path / "in.parquet", row_group_size=2)
    for data in (source, STORED):
        prep.apply(fitted, data, tmp_path / "out.parquet", keep=STORED.column_names)
        written = pq.read_table(tmp_path / "out.parquet")
        assert written.drop_columns("y").equals(pq.read_table(source))
        assert written["y"].to_pylist() == [2, 4, 6]
        scores = hr.predict(fitted, data, keep=OTHERS, batch_size=1, **NUMPY)
        assert list(scores) == [*OTHERS, "y"]
        for name in ("big", "code", "money", "tags", "flag"):
            assert scores[name].tolist() == STORED[name].to_pylist()
        assert_equal(scores["at"], np.array([1, 2, "NaT"], "M8[ns]"))


def test_a_csv_file_keeps_its_spelling_and_its_text_stays_text(fitted, tmp_path):
    rows = [
        ["id", "zip", "price", "day", "note", "x"],
        ["9007199254740993", "007", "1.50", "01/02/2024", "NA", "1"],
        ["", "10", "NA", "2024-03-01T00:00+05:30", "=1+1", "2.0"],
    ]
    (source := tmp_path / "in.csv").write_text("\n".join(map(",".join, rows)))
    prep.apply(fitted, source, tmp_path / "out.csv", keep=rows[0])
    with open(tmp_path / "out.csv", newline="") as file:
        written = [row[:-1] for row in csv.reader(file)]
    rows[2][4] = "'=1+1"
    assert written == rows
    scores = hr.predict(fitted, source, "y", keep=rows[0], **NUMPY)
    assert scores["id"].tolist() == [2**53 + 1, None]
    assert scores["zip"].tolist() == ["007", "10"]
    assert_equal(scores["price"], [1.5, np.nan])
    assert scores["day"][0] == "01/02/2024"
    assert scores["note"].tolist() == ["NA", "=1+1"]


def test_ids_and_durations_that_arrow_stores_as_bits_are_spelt_out(fitted, tmp_path):
    key, wait = uuid.UUID(int=255), datetime.timedelta(1, 90)
    data = pa.table({"x": [1], "key": pa.array([key.bytes], pa.uuid()), "wait": [wait]})
    prep.apply(fitted, data, tmp_path / "out.csv", keep=["key", "wait"])
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == f'"{key}","1 day, 0:01:30",2'
    assert hr.predict(fitted, data, keep="key", **NUMPY)["key"].tolist() == [key]


def test_a_code_beyond_the_sample_makes_the_whole_kept_column_text(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.data.tables.opening._SAMPLE_BYTES", 64)
    monkeypatch.setattr("headrace.data.tables.opening._FEWEST_SAMPLE_BYTES", 64)
    ids = [*map(str, range(50)), "007"]
    (source := tmp_path / "in.csv").write_text("id,x\n" + "".join(f"{n},1\n" for n in ids))
    assert hr.predict(fitted, source, keep="id", **NUMPY)["id"].tolist() == ids


@pytest.mark.parametrize("kind", ["dict", "records", "stream", "frame", "json", "partitions"])
def test_a_column_can_be_fed_and_kept(kind, tmp_path):
    columns = {"day": ["1970-01-02", "1970-01-03"], "n": [1, 2], "id": ["a", None]}
    records = pd.DataFrame(columns, dtype=object).to_dict("records")
    g = prep.analyze(lambda row: {"y": row["day"] / 86400 + row["n"].astype("float64")}, columns)
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    pd.DataFrame(columns).to_parquet(tmp_path / "parts", partition_cols=["n"])

    def data():
        others = {"dict": columns, "records": records, "frame": pd.DataFrame(columns)}
        files = {"json": tmp_path / "a.jsonl", "partitions": tmp_path / "parts"}
        return (others | files).get(kind, iter(records))

    scores = hr.predict(g, data(), keep=list(columns), **NUMPY)
    assert {name: x.tolist() for name, x in scores.items()} == columns | {"y": [2, 4]}
    prep.apply(g, data(), tmp_path / "out.parquet", outputs=["y", *columns])
    assert list(pq.read_table(tmp_path / "out.parquet").to_pydict().items()) == [
        ("y", [2, 4]),
        *columns.items(),
    ]


def test_large_integers_beside_a_null_in_a_dict_stay_exact(fitted):
    for big in (STORED["big"], pd.array(STORED["big"].to_pylist(), "Int64")):
        scores = hr.predict(fitted, {"x": [1, 2, 3], "big": big}, keep="big", **NUMPY)
        assert scores["big"].tolist() == STORED["big"].to_pylist()


def test_what_cannot_be_kept_is_named(fitted, tmp_path):
    with pytest.raises(hr.DataError, match="no column 'idd'"):
        hr.predict(fitted, STORED, keep="idd")
    with pytest.raises(hr.DataError, match="'y' has the name of a result"):
        hr.predict(fitted, {"x": [1], "y": [2]}, keep="y")
    with pytest.raises(hr.UnknownNameError, match=r"no output and no column named 'z'.*'y'"):
        prep.apply(fitted, STORED, tmp_path / "out.csv", outputs=["y", "z"])
    with pytest.raises(hr.DataError, match=r"'tags' has lists.*Parquet"):
        prep.apply(fitted, STORED, tmp_path / "out.csv", keep="tags")
    assert not list(tmp_path.iterdir())


def test_ragged_and_sparse_results_are_joined_as_one_run_gives_them():
    data = {"s": ["a b", "", "c", "d e f", "", "g"]}

    def features(row):
        words = hr.strings.split(row["s"])
        return {"words": words, "cells": words.to_sparse()}

    g = prep.analyze(features, data)
    assert_equal(hr.predict(g, data, batch_size=2, **NUMPY), g.run(data, **NUMPY))
    words = hr.predict(g, data, "words", batch_size=4, **NUMPY)
    assert words.row_splits.tolist() == [0, 2, 2, 3, 6, 6, 7]
    assert b"".join(words.values) == b"abcdefg"


def regression():
    g, random = hr.Graph(seed=0), np.random.default_rng(0)
    x, label = g.placeholder("x", "float32", [None]), g.placeholder("label", "float32", [None])
    g.outputs = {"y": x * 2}
    data = {name: random.normal(size=300).astype("float32") for name in ("x", "label")}
    return g, label, data | {"city": random.choice(np.array(["b", "a", None]), 300)}


@pytest.mark.parametrize("metrics", [["mae"], ["mae", "loss"]])
def test_each_slice_gets_the_scores_of_its_own_rows(metrics):
    g, label, data = regression()
    hr.loss.squared_error(label, g.outputs["y"])
    errors = data["x"] * 2 - data["label"]
    for source in (data, pa.table(data)):
        slices = hr.evaluate(g, source, metrics, by="city", **NUMPY)
        assert list(slices) == ["a", "b", None]
        for city, scores in [*slices.items(), ("all", slices.overall)]:
            own = errors if city == "all" else errors[data["city"] == city]
            assert scores.rows == len(own)
            assert_allclose(scores["mae"], np.abs(own).mean(), 1e-6)
            assert "loss" not in metrics or np.isclose(scores["loss"], np.mean(own**2), 1e-6)
    titles = [line.split()[0] for line in repr(slices).splitlines()]
    assert titles == ["city", "a", "b", "(missing)", "(overall)"]


def test_a_slice_that_cannot_be_scored_is_nan():
    g, _, _ = regression()
    data = {"x": [1, 2], "label": [0, 0], "seen": [1, 0], "day": [datetime.date(2024, 1, 1), None]}
    slices = hr.evaluate(g, data, hr.metrics.MAE("label", mask="seen"), by="day", **NUMPY)
    assert_equal([x["mae"] for x in slices.values()], [2, np.nan])


def test_the_bins_and_periods_of_pandas_are_slices_and_kept_columns():
    g, _, data = regression()
    frame = pd.DataFrame(data).assign(bin=pd.cut(data["x"], [-1, 0, 1]))
    frame["month"] = pd.period_range("2024-01", periods=300, freq="M")
    slices = hr.evaluate(g, frame, hr.metrics.MAE("label"), by="bin", **NUMPY)
    counts = {str(key): count for key, count in frame["bin"].value_counts().items()}
    assert {key: x.rows for key, x in slices.items()} == counts | {None: frame["bin"].isna().sum()}
    kept = hr.predict(g, frame, keep="month", **NUMPY)["month"]
    assert (kept == np.datetime64("2024-01") + np.arange(300)).all()
    assert frame["month"].dtype == "period[M]"


@pytest.fixture
def sizes(monkeypatch):
    chosen, size = [], InferenceLoop._size
    monkeypatch.setattr(InferenceLoop, "_size", lambda *x: chosen.append(size(*x)) or chosen[-1])
    return chosen


def test_rows_that_are_apart_and_narrow_get_large_batches(sizes, capsys):
    g, label, data = regression()
    hr.loss.squared_error(label, hr.layers.dropout(g.outputs["y"], 0.5), mask=label > 0)
    hr.loss.absolute_error(label, g.outputs["y"])
    hr.predict(g, data, progress=True, **NUMPY)
    assert "predict  300 rows" in capsys.readouterr().err
    hr.evaluate(g, data, [hr.metrics.MAE("label"), "loss"], **NUMPY)

    def features(row):
        ids = prep.compute_and_apply_vocabulary(row["city"], num_oov_buckets=2)
        hour = prep.calendar(row["x"].astype("float64"), zone="UTC").hour
        both = prep.one_hot(prep.cross([row["city"], hour]))
        return {"ids": ids, "both": both, "x": prep.bucketize(prep.scale_to_0_1(row["x"]), 4)}

    hr.predict(prep.analyze(features, data), data, **NUMPY)
    assert sizes == [8192] * 3


def test_a_recurrent_model_gets_large_batches(sizes):
    g = hr.Graph(seed=0)
    y = hr.layers.gru(g.placeholder("x", "float32", [None, 3, 2]), 2, return_sequences=True)
    data = {"x": np.random.default_rng(0).normal(size=(130, 3, 2))}
    assert_allclose(hr.predict(g, data, y, **NUMPY), g.run(data, y, **NUMPY), atol=1e-6)
    assert sizes == [8192]


@pytest.fixture
def tagged():
    """A graph with ragged ids from a column of lists and from one of text, and their weights."""
    random = np.random.default_rng(0)
    tags = [random.choice(list("abcde"), n).tolist() for n in random.integers(0, 5, 130)]
    data = {"tags": tags, "text": list(map(" ".join, tags))}

    def features(row):
        words = prep.apply_vocabulary(hr.strings.split(row["text"]), list("abcde"))
        ids, weights = prep.tfidf(words, 5)
        return {
            "tags": prep.apply_vocabulary(row["tags"], list("abcde")),
            "ids": ids,
            "weights": weights,
        }

    g = prep.analyze(features, data)
    names = "tags", "ids", "weights"
    return (
        g,
        data,
        *(hr.Ragged(g.outputs[f"{x}/values"], g.outputs[f"{x}/row_splits"]) for x in names),
    )


def bag(ids, width=2, **options):
    return hr.layers.embedding_bag(ids, 5, width, **options)


def test_ragged_rows_get_large_batches(tagged, sizes):
    g, data, tags, ids, weights = tagged
    sparse = hr.layers.dense(weights.to_sparse(columns=ids, width=5), 2)
    fetches = [bag(tags), bag(ids, weights=weights), sparse, "weights"]
    *found, ragged = hr.predict(g, pa.table(data), fetches, **NUMPY)
    *wanted, by_32 = hr.predict(g, data, fetches, batch_size=32, **NUMPY)
    assert_allclose(found, wanted, atol=1e-6)
    assert_equal(tuple(ragged), tuple(by_32))
    assert sizes == [2048]


@pytest.mark.parametrize("column", ["tags", "text"])
def test_a_batch_of_long_ragged_rows_is_cut_up(tagged, column, monkeypatch):
    g, _, tags, ids, _ = tagged
    rows = [["b"]] * 100 + [["a"] * 2000] * 70
    data = {"tags": rows, "text": list(map(" ".join, rows)), "n": np.arange(170)}
    y = bag(tags if column == "tags" else ids, 256, embeddings_initializer=np.eye(5, 256))
    batches, steps = [], InferenceLoop._steps

    def counted(loop, *arguments):
        for step in steps(loop, *arguments):
            batches.append(loop.in_hand)
            yield step

    monkeypatch.setattr(InferenceLoop, "_steps", counted)
    found = hr.predict(g, data, y, keep="n", **NUMPY)
    assert_equal(found["n"], data["n"])
    assert_equal(found[y.name], np.eye(5, 256)[[1] * 100 + [0] * 70])
    assert 100 <= batches[0] < 132
    assert batches[1] == 32


@pytest.mark.parametrize(
    "function",
    [
        lambda x: hr.mean(x.to_dense().astype("float32"), axis=1),
        lambda x: bag(x)[::-1],
        lambda x: bag(x) * hr.shape(x.values)[0].astype("float32"),
        lambda x: bag(x._replace(values=x.values[::-1])),
        lambda x: bag(x._replace(values=hr.unique(x.values)[1])),
    ],
)
def test_ragged_rows_that_see_their_batch_keep_32_rows(tagged, function, sizes):
    g, data, tags, *_ = tagged
    for x in (tags, prep.apply_vocabulary(hr.strings.split(g["text"]), list("abcde"))):
        hr.predict(g, data, function(x), **NUMPY)
    assert sizes == [32, 32]


def counting_loop(count):
    def step(i, total):
        return i + 1, total + hr.assign_add(count, 1)

    return hr.while_loop(lambda i, total: i < 2, step, [count.graph.constant(0), 0.0])[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - hr.mean(x),
        hr.cumulative_sum,
        lambda x: x + hr.random.uniform(hr.shape(x)),
        lambda x: x + hr.assign_add(x.graph.variable("count", 0.0), 1),
        lambda x: x * hr.shape(x)[0].astype("float32"),
        lambda x: x + counting_loop(x.graph.variable("count", 0.0)),
        lambda x: hr.max(x[:, None] + np.zeros(200_000, "float32"), axis=1),
    ],
)
def test_other_models_keep_batches_of_32(function, sizes):
    g, _, data = regression()
    hr.predict(g, {"x": data["x"][:130]}, function(g["x"]), **NUMPY)
    assert sizes == [32]


def test_batches_that_show_keep_32_rows(sizes):
    class Counting(hr.listeners.Listener):
        def on_step(self, event):
            pass

    g, label, data = regression()
    list(hr.predict(g, data, by_batch=True, **NUMPY))
    hr.predict(g, data, listeners=[Counting()], **NUMPY)
    hr.evaluate(g, data, hr.loss.squared_error(label, g["x"], reduction="sum"), **NUMPY)
    hr.evaluate(g, data, hr.sqrt(hr.loss.squared_error(label, g["x"])), **NUMPY)
    assert sizes == [32] * 4
