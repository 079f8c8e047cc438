"""Tables of each kind as the data of `fit`, `evaluate` and `predict`."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.data.opening import as_source
from headrace.data.source import Epoch, Form
from headrace.data.tables import batching

EXAMPLES = Path(__file__).parent / "fixtures/examples.tfrecord"
N = np.arange(100)
COLUMNS = {"n": N, "x": N / 50 - 1, "y": N / 25 + 1}
TABLE = pa.table(COLUMNS)


@pytest.fixture(params=["arrow", "pandas", "polars", "parquet", "folder", "csv", "glob", "json"])
def data(request, tmp_path):
    if request.param in ("pandas", "polars"):
        return pytest.importorskip(request.param).DataFrame(COLUMNS)
    pq.write_table(TABLE, tmp_path / "all.parquet", row_group_size=30)
    if request.param == "folder":
        return tmp_path
    pa.csv.write_csv(TABLE, tmp_path / "all.csv")
    for part, rows in enumerate([TABLE[:37], TABLE[37:]]):
        pa.csv.write_csv(rows.rename_columns(["N", "X ", "Y"]), tmp_path / f"part-{part}.csv")
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, TABLE.to_pylist())))
    names = {"parquet": "all.parquet", "csv": "all.csv", "glob": "part-*", "json": "all.jsonl"}
    return TABLE if request.param == "arrow" else tmp_path / names.get(request.param, "")


def column(data, name="n", form=None, epoch=None, size=32):
    batches = as_source(data).batches({name: form or Form()}, size, epoch)
    return [batch[name].tolist() for batch in batches]


def fed(data, dtype, shape, name="x", **options):
    g = hr.Graph()
    return hr.predict(g, data, g.placeholder(name, dtype, shape), backend="numpy", **options)


def test_a_line_is_fitted_and_scored(data):
    g = hr.Graph()
    line = g.placeholder("x", "float32", [None]) * g.variable("a", 0.0) + g.variable("b", 0.0)
    hr.loss.squared_error(g.placeholder("y", "float32", [None]), line)
    kept, held = hr.data.split(data, 0.2)
    options = {"optimizer": hr.optim.SGD(0.5), "batch_size": 8, "progress": False}
    hr.fit(g, kept, validation=held, epochs=3, backend="numpy", **options)
    result = hr.evaluate(g, held, hr.metrics.MAE("y"), backend="numpy")
    assert result.rows == 20 and result["mae"] < 1e-3
    assert hr.predict(g, data, line, backend="numpy") == pytest.approx(COLUMNS["y"], abs=1e-3)


def test_batches_span_parts_and_a_split_is_that_of_arrays(data):
    assert column(data) == column(COLUMNS)
    pairs = zip(hr.data.split(data, 0.3, seed=1), hr.data.split(COLUMNS, 0.3, seed=1), strict=True)
    for part, expected in pairs:
        assert column(part) == column(expected)
        assert column(hr.data.split(part, 0.5)[1]) == column(hr.data.split(expected, 0.5)[1])


def test_a_shuffle_is_seeded_and_can_be_resumed(data):
    batches = column(data, epoch=Epoch(1, seed=2))
    assert list(map(len, batches)) == [32, 32, 32, 4]
    assert np.sort(np.concatenate(batches)).tolist() == N.tolist() and max(batches[0]) > 70
    assert column(data, epoch=Epoch(1, seed=2, start=2)) == batches[2:]
    assert column(data, epoch=Epoch(2, seed=2)) != batches


def test_the_shuffles_buffer_is_bounded(monkeypatch):
    monkeypatch.setattr(batching, "_BLOCK_ROWS", 10)
    source = hr.data.table(pa.table({"n": np.arange(2000)}), shuffle_bytes=100 * 8)
    order = np.concatenate(column(source, epoch=Epoch(), size=7))
    early = order - np.arange(2000)  # a row cannot leave before it has been read
    assert sorted(order) == list(range(2000)) and 50 < early.max() <= 110
    resumed = column(source, epoch=Epoch(start=100), size=7)
    assert np.concatenate(resumed).tolist() == order[700:].tolist()


def test_a_cell_is_read_as_its_tensor_needs(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,whole,gaps\n1.50,2.0,1\n2.25,3.0,NA\n")
    assert fed(path, "string", [None]).tolist() == [b"1.50", b"2.25"]
    assert fed(path, "float32", [None, 1]).tolist() == [[1.5], [2.25]]
    assert fed(path, "int32", [None], "whole").tolist() == [2, 3]
    np.testing.assert_array_equal(fed(path, "float32", [None], "gaps"), [1, np.nan])
    with pytest.raises(hr.DataError, match=r"line 2, column 'x': '1\.50' does not fit"):
        fed(path, "int32", [None])
    with pytest.raises(hr.DataError, match="line 3, column 'gaps': 'NA' is missing"):
        fed(path, "int32", [None], "gaps")
    with pytest.raises(hr.DataError, match="The table, row 1, column 'x': the cell is missing"):
        fed(pa.table({"x": ["a", None]}), "string", [None])


def test_lists_become_further_axes():
    table = pa.table({"x": [[1, 2, 3, 4], [5, 6, 7, 8]], "uneven": [[1], [2, 3]]})
    assert fed(table, "float32", [None, None]).tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert fed(table, "int32", [None, 2, 2])[1].tolist() == [[5, 6], [7, 8]]
    each = fed(table, "int32", [None, None], "uneven", batch_size=1, by_batch=True)
    assert [x.tolist() for x in each] == [[[1]], [[2, 3]]]
    with pytest.raises(hr.DataError, match=r"'uneven' .* lists of shape \[1\] and \[2\]"):
        fed(table, "int32", [None, None], "uneven")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_examples_that_tensorflow_wrote(tmp_path, pack):
    (path := tmp_path / "examples").write_bytes(pack(EXAMPLES.read_bytes()))
    (batch,) = hr.data.table(path).table.batches()
    assert batch.to_pydict() == {
        "age": [31, -(2**40), None],
        "city": [b"Oslo", b"\xff\0", None],
        "height": [1.5, None, 1.75],
        "scores": [[0.5, 2], [1, 3], [4, 5]],
        "tags": [[b"a", b"b"], [], [b"c"]],
    }
    assert fed(path, "float32", [None, 2], "scores").tolist() == [[0.5, 2], [1, 3], [4, 5]]
    with pytest.raises(hr.DataError, match=r"record 1, column 'scores': \[0\.5, 2\.0\]"):
        column(hr.data.table(path, types={"scores": "float32"}), "scores")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-3], "record 3 is cut short"),
        (lambda data: data + b"\1\2", "record 4 is cut short"),
        (lambda data: data + b"\xff" * 20, "record 4 is damaged"),
        (lambda data: data.replace(b"Oslo", b"Olso"), "record 1 is damaged"),
    ],
)
def test_a_damaged_record_is_named(tmp_path, damage, message):
    (path := tmp_path / "examples").write_bytes(damage(EXAMPLES.read_bytes()))
    with pytest.raises(hr.DataError, match=message):
        column(path, "age")


def test_a_table_without_rows_and_a_damaged_one(tmp_path):
    (path := tmp_path / "t").write_text("n,x\n")
    for data in (path, TABLE[:0]):
        with pytest.raises(hr.DataError, match="There are no rows in"):
            column(data)
    pq.write_table(TABLE, path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(hr.DataError, match="Cannot read"):
        column(path)
