"""The containers that people have their data in."""

import datetime

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import headrace as hr
from headrace import prep

FRAME = pd.DataFrame({"x": np.arange(10.0), "city": ["Oslo"] * 4 + ["Rome"] * 6})


def fed(data, name="x", dtype="float32", shape=(None,), **options):
    g = hr.Graph()
    return hr.predict(
        g, data, g.placeholder(name, dtype, shape), backend="numpy", **options
    ).tolist()


def partitioned(folder):
    FRAME.to_parquet(folder, partition_cols=["city"])
    return ds.dataset(folder, partitioning="hive")


def saved(name, write):
    return lambda folder: write(folder / name) or folder / name


def as_stream(path):
    with pa.ipc.new_stream(path, pa.table(FRAME).schema) as stream:
        stream.write(pa.table(FRAME))


HOLDERS = {
    "dataset": partitioned,
    "filtered dataset": lambda folder: partitioned(folder).filter(ds.field("x") >= 0),
    "dataset in memory": lambda _: ds.dataset(pa.table(FRAME)),
    "LazyFrame": lambda _: (
        pl.from_pandas(FRAME).lazy().with_columns(bad=pl.col("city").str.len_bytes())
    ),
    "Dask": lambda _: dd.from_pandas(FRAME, npartitions=3),
    "frames": lambda _: [FRAME[:3], pl.from_pandas(FRAME[3:5]), pa.table(FRAME[5:])],
    "Feather": saved("t.feather", FRAME.to_feather),
    "ORC": saved("t.orc", FRAME.to_orc),
    "Arrow stream": saved("t.arrow", as_stream),
    "JSON array": saved("t.json", lambda path: FRAME.to_json(path, orient="records")),
    "workbook": saved("t.xlsx", FRAME.to_excel),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_each_container_gives_its_rows(tmp_path, holder):
    data = HOLDERS[holder](tmp_path)
    assert fed(data) == list(range(10))

    def features(row):
        return {"mean": prep.mean(row["x"]), "id": prep.compute_and_apply_vocabulary(row["city"])}

    g = prep.analyze(features, data, cache=tmp_path / ".cache")
    prep.apply(g, data, out := tmp_path / ".out.csv")
    assert pd.read_csv(out).to_dict("list") == {"mean": [4.5] * 10, "id": [1] * 4 + [0] * 6}
    assert list(map(fed, hr.data.split(data, 0.3))) == list(map(fed, hr.data.split(FRAME, 0.3)))


def test_a_query_whose_order_varies_is_split_once():
    shuffled = pl.LazyFrame({"x": range(100)}).select(pl.col("x").shuffle())
    training, held_out = hr.data.split(shuffled, 0.5)
    assert sorted(fed(training) + fed(held_out)) == list(range(100))


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"x": [1, 3], "other": [{}, 1j]}),
        pd.DataFrame({"x": pd.arrays.SparseArray([1, 3]), "other": [[1], "a"]}),
        {"x": [1, 3], "other": [[1], [2, 3]]},
        {"x": [1, 3], "other": "a note"},
        {"x": pa.array([1, 3]), "other": [1, "a"]},
        [{"x": 1, "other": {"a": 1}}, {"x": 3, "other": [1]}],
        [{"x": np.array([1, 3]), "other": [[1], [2, 3]]}],
        pl.DataFrame({"x": [1, 3], "other": pl.Series([1, 2], dtype=pl.Int128)}),
        pl.LazyFrame({"x": [1, 3], "s": "a"}).with_columns(other=pl.col("s").cast(pl.Int8)),
    ],
)
def test_a_column_that_is_not_read_fails_no_pass(data):
    assert fed(data) == [1, 3]
    g = prep.analyze(lambda row: {"z": prep.scale_to_z_score(row["x"])}, data)
    assert hr.predict(g, data, "z", backend="numpy").tolist() == [-1, 1]


def test_a_frames_column_of_text_and_numbers_is_text_and_other_mixtures_are_named():
    frame = pd.DataFrame({"code": ["A1", 7], "other": [{}, 1j]})
    assert fed(frame, "code", "string") == [b"A1", b"7"]
    with pytest.raises(hr.DataError, match="'other' must hold values of one type"):
        fed(frame, "other")


class TestSparse:
    DENSE = np.array([[0, 2.0, 0], [0, 0, 0], [4, 0, 6]])

    @pytest.mark.parametrize("make", [scipy.sparse.coo_matrix, scipy.sparse.csc_array])
    def test_it_feeds_a_dense_input_batch_by_batch(self, make):
        matrix = make(self.DENSE)
        for data in ({"x": matrix}, [{"x": matrix}], (matrix,)):
            assert fed(data, shape=[None, 3], batch_size=2) == self.DENSE.tolist()
        x = hr.Graph().placeholder("x", "float32", [None, 3])
        assert x.graph.run({"x": matrix}, x, backend="numpy").tolist() == self.DENSE.tolist()

    def test_prep_sees_it_as_sparse(self):
        data = {"x": scipy.sparse.csr_matrix(self.DENSE)}
        g = prep.analyze(lambda row: {"y": prep.scale_to_0_1(row["x"])}, data)
        results = g.run(data, backend="numpy")
        assert results["y/values"].tolist() == [0, 0.5, 1]
        assert results["y/indices"].tolist() == [[0, 1], [2, 0], [2, 2]]
        first, second = hr.data.split(data, 0.5)
        sums = (prep.analyze(lambda r: {"y": prep.sum(r["x"])}, x) for x in (first, second))
        assert sum(g.run({}, "y", backend="numpy") for g in sums) == 12


class TestPairs:
    X = np.random.default_rng(0).normal(size=(16, 2))
    Y = X @ [2, -1]

    def model(self):
        g = hr.Graph()
        target = g.placeholder("target", "float32", [None])
        line = hr.sum(g.placeholder("input", "float32", [None, 2]) * g.variable("w", [0.0, 0.0]), 1)
        hr.loss.squared_error(target, line)
        return g, line

    @pytest.mark.parametrize(
        "data",
        [
            (X, Y),
            (X.tolist(), Y.tolist()),
            (pd.DataFrame(X), pd.Series(Y)),
            ({"input": X}, Y),
            (scipy.sparse.csr_matrix(X), Y, np.ones(16)),
            [[X[:8], Y[:8]], [X[8:], Y[8:]]],
            list(zip(X, Y, strict=True)),
        ],
    )
    def test_x_feeds_the_model_and_y_its_loss(self, data):
        g, line = self.model()
        options = {"batch_size": 8, "progress": False, "backend": "numpy"}
        hr.fit(g, data, optimizer=hr.optim.SGD(0.4), epochs=15, **options)
        assert_allclose(hr.predict(g, data, line, backend="numpy"), self.Y, atol=1e-3)
        assert hr.evaluate(g, data, hr.metrics.MAE(predictions=line), backend="numpy")["mae"] < 1e-3

    def test_it_can_be_split(self):
        g, line = self.model()
        _, held_out = hr.data.split((self.X, self.Y), 0.25)
        assert hr.predict(g, held_out, line, backend="numpy").shape == (4,)

    def test_y_never_feeds_a_second_input_of_the_model(self):
        g = hr.Graph()
        y = g.placeholder("a", "float32", [None]) + g.placeholder("b", "float32", [None])
        with pytest.raises(hr.FeedError, match="no column 'a', 'b'"):
            hr.predict(g, (self.Y, self.Y), y)


class TestWorkbooks:
    @pytest.fixture
    def book(self, tmp_path):
        def book(**sheets):
            workbook = openpyxl.Workbook()
            for name, rows in sheets.items():
                sheet = workbook.create_sheet(name)
                for row in rows:
                    sheet.append(row)
                sheet["A5"].number_format = "000"
                sheet["K40"].number_format = "0.0"
            workbook.save(tmp_path / "t.xlsx")
            return tmp_path / "t.xlsx"

        return book

    def test_cells_keep_their_values(self, book):
        day, wait = datetime.datetime(2024, 2, 1), datetime.timedelta(1, 90)
        rows = [
            ["Report"],
            [],
            ["code", "day", "price", "typed", "wait", "ok"],
            [120, day, 1.234, "2,5", wait, True],
            [7, "2024-03-14", None, "n/a", None, False],
        ]
        path = book(notes=[["Read me"], ["twice"]], data=rows)
        (batch,) = hr.data.table(path).table.batches()
        assert batch.to_pydict() == {
            "code": ["120", "007"],
            "day": [day, datetime.datetime(2024, 3, 14)],
            "price": [1.234, None],
            "typed": [2.5, None],
            "wait": [wait, None],
            "ok": [True, False],
        }

    def test_a_stray_cell_in_a_far_corner_adds_one_column(self, tmp_path):
        workbook = openpyxl.Workbook()
        for place, value in {"B2": "x", "C2": "y", "B3": 1, "C3": 2, "XFD5000": " "}.items():
            workbook.active[place] = value
        workbook.save(path := tmp_path / "t.xlsx")
        assert fed(path) == [1] and len(hr.data.table(path).table.parts[0].sheet) < 20_000

    def test_of_several_tables_one_is_named(self, book):
        path = book(a=[["x", "y"], [1, 2]], b=[["x", "y"], [3, 4]])
        with pytest.raises(hr.DataError, match=r"sheets 'a', 'b'.*sheet='a'"):
            fed(path)
        assert fed(hr.data.table(path, sheet="b")) == [3]
        with pytest.raises(hr.DataError, match="no sheet 'c', but"):
            hr.data.table(path, sheet="c")

    def test_a_cell_is_named_by_its_row(self, book):
        path = book(a=[["y", "x"], ["two\nlines", 1], ["b", 2], ["c", "#DIV/0!"]])
        with pytest.raises(hr.DataError, match=r"xlsx', row 4, column 'x': '#DIV/0!'"):
            fed(path)
