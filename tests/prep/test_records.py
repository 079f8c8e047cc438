"""A fitted graph takes raw records, and follows their missing cells."""

import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_equal

import headrace as hr
from headrace import prep

SAVED = Path(__file__).parents[1] / "formats" / "hr" / "fixtures" / "columns.hr"
NAN = float("nan")
ROWS = {"n": [1, None, 3], "s": ["a", None, ""], "b": [True, None, False], "x": [0.5, None, 2.0]}


def test_predict_takes_the_keys_that_run_takes():
    g = prep.analyze(lambda row: {"y": prep.scale_to_0_1(row["body_mass"])}, {"body_mass": [0, 4]})
    assert hr.predict(g, [{"Body Mass": 1}], "y", backend="numpy").tolist() == [0.25]
    with pytest.raises(hr.FeedError, match="Series is no table"):
        g.run(pd.Series({"body_mass": 1.0, "name": "Ada"}))


def listed(results):
    return {name: value.tolist() for name, value in results.items()}


@pytest.mark.parametrize(
    ("given", "age", "city", "words"),
    [
        ({"age": 30, "city": "Oslo", "tags": ["x", "y"]}, [1], [1], [2]),
        ({"age": None, "city": None, "tags": None}, [NAN], [-1], [0]),
        ({"id": 7, "city": b"Rome"}, [NAN], [0], [0]),
        ({"tags": []}, [NAN], [-1], [0]),
        ({}, [NAN], [-1], [0]),
        ({"age": " 10 "}, [-1], [-1], [0]),
        ({"age": [10.0, NAN], "tags": [None, ["x"]]}, [-1, NAN], [-1, -1], [0, 1]),
        ({"age": np.ma.array([0, 20], mask=[1, 0]), "city": None}, [NAN, 0], [-1, -1], [0, 0]),
        ([{"age": "NA", "tags": ["x"]}, {"city": "Oslo"}], [NAN, NAN], [-1, 1], [1, 0]),
        ({"age": "#N/A", "ID": 7}, [NAN], [-1], [0]),
        ([], [], [], []),
        ({"Age": 30, " CITY": "Oslo"}, [1], [1], [0]),
        ([{"Age": 30}, {}], [1, NAN], [-1, -1], [0, 0]),
        (pd.DataFrame({"age": [30, None], "city": "Oslo"}, [7, 3]), [1, NAN], [1, 1], [0, 0]),
        ({"city": pa.array(["Rome", None]).dictionary_encode()}, [NAN, NAN], [0, -1], [0, 0]),
    ],
)
def test_a_saved_graph_scores_raw_records(given, age, city, words, backend):
    results = hr.load(SAVED).run(given, backend=backend)
    assert_equal(listed(results), {"age": age, "city": city, "words": words})


def test_it_needs_no_pyarrow_and_nor_does_analysing_a_dict():
    script = f"""
import sys
sys.modules["pyarrow"] = None
import headrace as hr
print(hr.load({str(SAVED)!r}).run({{"city": "Oslo"}}, "city", backend="numpy"))
tokens = lambda row: {{"y": hr.prep.vocabulary(row["s"])}}
print(hr.prep.analyze(tokens, {{"s": ["a", "c", None, "b", "a"]}}).run({{}}, "y", backend="numpy"))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.splitlines() == ["[1]", "[b'a' b'c' b'b']"], run.stderr


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"agee": 3}, "key 'agee'.* lacks the column 'age'"),
        ({"age": 1.5}, "'age'.*1.5 does not fit int64"),
        ({"age": "old"}, "'age'.*old"),
        ({"city": 7}, "'city'.*7 is not a string"),
        ({"age": [1, 2], "city": ["a"]}, "'age' has 2, 'city' has 1"),
        ({"age": [1], "tags": [["a"], []]}, "'age' has 1, 'tags' has 2"),
        ({"age": 1, "tags": "a"}, "'tags' has a list in each row"),
    ],
)
def test_a_record_that_does_not_fit_is_named(record, message):
    with pytest.raises(hr.Error, match=message):
        hr.load(SAVED).run(record, backend="numpy")


@pytest.mark.parametrize("table", [dict, pa.table])
def test_missing_cells_are_followed_through_the_graph(table):
    def features(row):
        n, s, b = row["n"], row["s"], row["b"]
        return {
            "cast": (n * 2 + 1).astype("float32"),
            "stacked": hr.stack([n, hr.ones_like(n)], axis=1).astype("float32"),
            "chosen": hr.where(row["x"] > 1, n, 7),
            "compared": (n > 2).astype("float32"),
            "flag": b.astype("float32"),
            "filled": prep.fill_missing(n + 1, -5),
            "mean": prep.fill_missing(n, prep.mean(n)),
            "text": prep.fill_missing(hr.strings.upper(s), "?"),
            "plain": s,
            "absent": prep.is_missing(s),
            "length": hr.strings.length(s),
            "words": prep.compute_and_apply_vocabulary(hr.strings.upper(s)),
            "numbers": prep.compute_and_apply_vocabulary(n - 1, default_value=9),
            "least": prep.min(n),
            "bucket": prep.bucketize(n, 2),
        }

    expected = {
        "cast": [3, NAN, 7],
        "stacked": [[1, 1], [NAN, 1], [3, 1]],
        "chosen": [7, 7, 3],
        "compared": [0, NAN, 1],
        "flag": [1, NAN, 0],
        "filled": [2, -5, 4],
        "mean": [1, 2, 3],
        "text": [b"A", b"?", b""],
        "plain": [b"a", b"", b""],
        "absent": [False, True, False],
        "length": [1, 0, 0],
        "words": [0, -1, 1],
        "numbers": [1, 9, 0],
        "least": 1,
        "bucket": [0, 1, 1],
    }
    assert_equal(listed(prep.analyze(features, table(ROWS)).run(ROWS, backend="numpy")), expected)


@pytest.mark.parametrize(
    "use",
    [
        lambda n: n,
        lambda n: hr.take([1.0, 2.0, 3.0, 4.0], n),
        lambda n: hr.sum(n[:, None], axis=1),
        lambda n: hr.cond(hr.shape(n)[0] > 0, lambda: n + 1, lambda: n),
    ],
)
def test_a_missing_integer_is_never_read_as_zero(use, backend):
    fitted = prep.analyze(lambda row: {"y": use(row["n"]), "x": row["x"]}, ROWS)
    assert len(fitted.run({"n": 1}, "y", backend=backend)) == 1
    assert fitted.run({"x": 1}, "x", backend=backend).tolist() == [1]
    with pytest.raises(hr.RunError, match=r"a cell of 'n' is missing.*fill_missing"):
        fitted.run(ROWS, backend=backend)


def test_columns_keep_their_types():
    day = datetime.datetime(1970, 1, 2, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "small": pa.array([255, None], pa.uint8()),
            "when": pa.array([day, None], pa.timestamp("ms", "UTC")),
            "pair": pa.array([[1, 2], None], pa.list_(pa.float32(), 2)),
        }
    )
    fitted = prep.analyze(lambda row: {name: prep.max(row[name]) for name in row}, table)
    assert listed(fitted.run({})) == {"small": 255, "when": 86400, "pair": 2}
    assert fitted.outputs["small"].dtype == np.uint8
    fitted = prep.analyze(
        lambda row: {name: prep.fill_missing(row[name], 9) for name in row}, table
    )
    records = [{"small": 0, "when": "1970-01-01T00:01"}, {"when": day, "pair": [None, 1]}]
    results = fitted.run(records, backend="numpy")
    assert listed(results) == {"small": [0, 9], "when": [60, 86400], "pair": [[9, 9], [9, 1]]}
    for large in (256, np.array([1, 256]), pa.array([None, 256])):
        with pytest.raises(hr.FeedError, match="256 does not fit uint8"):
            fitted.run({"small": large})


def test_a_row_gives_the_same_bits_alone_and_in_a_batch():
    x = np.random.default_rng(0).standard_t(3, 37)

    def features(row):
        return {"y": hr.tanh(prep.scale_to_gaussian(row["x"], output_dtype="float32"))}

    fitted = prep.analyze(features, {"x": x})
    alone = [fitted.run({"x": value}, "y")[0] for value in x.tolist()]
    assert_allclose(alone, fitted.run({"x": x}, "y"), rtol=0)
