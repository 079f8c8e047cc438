"""A fitted graph takes the rows that come later, and each error's advice works."""

import ast
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_equal

import headrace as hr
from headrace import prep
from headrace.data.tables import opening

NAN = float("nan")
WHOLE = {"n": [20, 30, None], "k": [1, 2, 1]}


def fitted(use, data=WHOLE):
    return prep.analyze(lambda row: {"y": use(row["n"], row["k"])}, data)


def scores(g, data):
    return hr.predict(g, data, "y", backend="numpy")


def advice(error, option):
    return {option: ast.literal_eval(re.search(rf"{option}=([{{\[].*?[}}\]])\)", str(error))[1])}


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda n, k: prep.scale_to_z_score(n), [0.1, NAN]),
        (lambda n, k: prep.scale_to_0_1(n - prep.min(n) + k), [5.5 / 11, NAN]),
        (lambda n, k: prep.scale_to_z_score_per_key(n, k), [5.5, NAN]),
        (lambda n, k: prep.apply_buckets(n, [25.25, 25.75]), [1, 2]),
        (lambda n, k: prep.fill_missing(n, 7).astype("float32"), [25.5, 7]),
        (lambda n, k: prep.is_missing(n), [False, True]),
        (lambda n, k: (n > 25).astype("float32"), [1, NAN]),
        (lambda n, k: hr.stack([k, hr.maximum(n, 0)], axis=1).astype("float32")[:, 1], [25.5, NAN]),
    ],
)
def test_a_column_that_is_only_measured_takes_fractions(tmp_path, use, expected):
    (path := tmp_path / "later.csv").write_text("n,k\n25.5,1\n,1\n")
    g = fitted(use)
    assert_allclose(scores(g, path), expected, rtol=1e-6)
    assert_equal(g.run([{"n": 25.5, "k": 1}, {"k": 1}], "y", backend="numpy"), scores(g, path))


def test_a_narrow_column_with_a_spelling_for_no_value_does_too(tmp_path):
    table = hr.data.table({"n": np.int8([20, 30, -9]), "k": [1, 2, 1]}, missing=[-9])
    g = fitted(lambda n, k: prep.scale_to_z_score(n), table)
    assert_equal(g.run({"n": [525.0, -9]}, "y", backend="numpy"), [100, NAN])
    prep.apply(g, {"n": [27.5]}, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["y"].to_pylist() == [0.5]


@pytest.mark.parametrize(
    "use",
    [
        lambda n, k: prep.compute_and_apply_vocabulary(n),
        lambda n, k: prep.hash_strings(n, 5),
        lambda n, k: prep.scale_to_z_score_per_key(k, n),
        lambda n, k: hr.take(np.arange(40.0), n),
        lambda n, k: n + 1,
    ],
)
def test_an_id_stays_whole(use):
    g = fitted(use, {"n": [20, 30], "k": [1, 2]})
    with pytest.raises(hr.FeedError, match=r"25\.5 does not fit int64"):
        g.run({"n": 25.5, "k": 1})


def test_integers_that_a_float_would_round_stay_exact():
    data = {"n": [2**60 + 1, 2**60 + 4], "k": [2**60, 2**60]}
    assert scores(fitted(lambda n, k: (n - k).astype("float32"), data), data).tolist() == [1, 4]


def test_a_fraction_far_into_the_analysed_file_makes_its_column_float(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_SAMPLE_BYTES", 50)
    monkeypatch.setattr(opening, "_FEWEST_SAMPLE_BYTES", 50)
    (path := tmp_path / "t.csv").write_text("n,k\n" + "1,1\n" * 30 + "2.5,1\n")
    assert fitted(lambda n, k: prep.max(n), path).run({}, "y", backend="numpy") == 2.5
    with pytest.raises(hr.DataError, match=r"line 32, column 'n': '2\.5'"):
        fitted(lambda n, k: prep.compute_and_apply_vocabulary(n), path)


def test_a_frame_from_read_csv_serves_wherever_its_file_does(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "day,n,price,flag,code,note\n"
        '2024-01-31,1,"1,234.5",true,A1,x\n'
        "2024-02-01,,?,,12, y\u00a0\n"
        ",3,2.5,false,B2,\n"
    )

    def features(row):
        numbers = {x: prep.scale_to_z_score(row[x]) for x in ("day", "n", "price", "flag")}
        return numbers | {x: prep.compute_and_apply_vocabulary(row[x]) for x in ("code", "note")}

    g = prep.analyze(features, path)
    later = tmp_path / "later.csv"
    later.write_text("day,n,price,flag,code,note,other\n,2,3,,12,,1\n,4,5,,,,a\n")
    for file in (path, later):
        expected, frame = hr.predict(g, file, backend="numpy"), pd.read_csv(file)
        assert_equal(hr.predict(g, frame, backend="numpy"), expected)
        assert_equal(g.run(frame, backend="numpy"), expected)
        prep.apply(g, frame, tmp_path / "out.parquet")
        assert_equal(
            pd.read_parquet(tmp_path / "out.parquet")["price"].to_numpy(), expected["price"]
        )
    assert expected["code"].tolist() == [2, -1]
    assert g.run({"note": [" y", b"x ", " "]}, "note", backend="numpy").tolist() == [0, 1, -1]


@pytest.mark.parametrize("hold", [pd.DataFrame, dict])
def test_text_is_read_as_numbers_only_where_the_function_needs_them(hold):
    data = hold({"zip": ["12", "12"], "a": ["1", "3"], "b": ["2.5", "0.5"]})

    def features(row):
        a, b, code = row["a"], row["b"], row["zip"]
        y = prep.scale_to_z_score(a) + prep.scale_to_z_score(b) * 2
        return {"y": y, "tokens": prep.vocabulary(code)}

    results = prep.analyze(features, data).run(data, backend="numpy")
    assert results["y"].tolist() == [1, -1] and results["tokens"].tolist() == [b"12"]


def test_booleans_have_a_vocabulary():
    g = prep.analyze(
        lambda r: {"y": prep.compute_and_apply_vocabulary(r["b"])}, {"b": [True, True, False, None]}
    )
    assert g.run({"b": [False, None, True]}, "y", backend="numpy").tolist() == [1, -1, 0]


def test_extra_keys_are_ignored_unless_one_is_close_to_an_absent_column():
    g = prep.analyze(lambda row: {"y": prep.scale_to_0_1(row["weight"])}, {"weight": [0, 4]})
    record = {"weight": 1, "request_id": "r1", "height": [2, {}]}
    for given in (record, [record], pd.DataFrame([record])):
        assert g.run(given, "y", backend="numpy").tolist() == [0.25]
    assert_equal(g.run({"request_id": "r1"}, "y", backend="numpy"), [NAN])
    for run in (g.run, lambda records: scores(g, records)):
        with pytest.raises(hr.FeedError, match=r"key 'wieght'.* lacks the column 'weight'"):
            run([{"weight": 1}, {"wieght": 2}])
    assert_equal(g.run({"wieght": 2, "weight": None}, "y", backend="numpy"), [NAN])


class TestAdvice:
    @pytest.fixture
    def path(self, tmp_path):
        return tmp_path / "t.csv"

    def test_for_a_fraction_in_a_column_that_is_returned(self, path):
        path.write_text("n,k\n2.5,1\n")
        g = fitted(lambda n, k: n, whole := {"n": [2], "k": [1]})
        for use in (lambda: scores(g, path), lambda: prep.apply(g, path, path.with_name("o.csv"))):
            with pytest.raises(hr.DataError, match="analyse again") as error:
                use()
        again = fitted(lambda n, k: n, hr.data.table(whole, **advice(error.value, "types")))
        assert scores(again, path).tolist() == [2.5]

    def test_for_a_word_among_numbers(self, path):
        path.write_text("n,k\n20,1\n30,1\nunknown,1\n")
        with pytest.raises(hr.DataError, match="line 4") as error:
            fitted(lambda n, k: prep.mean(n), path)
        fitted(lambda n, k: prep.vocabulary(n), hr.data.table(path, **advice(error.value, "types")))
        g = fitted(lambda n, k: prep.scale_to_z_score(n))
        with pytest.raises(hr.DataError, match="line 4") as error:
            scores(g, path)
        assert "types=" not in str(error.value)
        assert_equal(scores(g, hr.data.table(path, **advice(error.value, "missing"))), [-1, 1, NAN])

    def test_for_files_that_disagree_on_a_column(self, tmp_path):
        pq.write_table(pa.table({"n": [1], "k": [7]}), tmp_path / "a.parquet")
        pq.write_table(pa.table({"n": [3], "k": ["b"]}), tmp_path / "b.parquet")
        mean = prep.analyze(lambda row: {"y": prep.mean(row["n"])}, tmp_path)
        assert mean.run({}, "y", backend="numpy") == 2
        with pytest.raises(hr.DataError, match="'k' is string in") as error:
            fitted(lambda n, k: prep.vocabulary(k), tmp_path)
        table = hr.data.table(tmp_path, **advice(error.value, "types"))
        assert fitted(lambda n, k: prep.vocabulary(k), table).run({}, "y").tolist() == [b"b", b"7"]

    def test_for_codes_that_a_frame_holds_as_integers(self, path):
        path.write_text("n,k\n007,1\n120,1\n")
        g = fitted(lambda n, k: prep.compute_and_apply_vocabulary(n), path)
        with pytest.raises(hr.FeedError, match="dtype=str"):
            g.run(pd.read_csv(path))
        assert g.run(pd.read_csv(path, dtype=str), "y", backend="numpy").tolist() == [1, 0]
