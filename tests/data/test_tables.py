import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.data.tables.opening import open_table

ROWS = {"n": [1, None, 3, 4, 5], "city": ["Oslo", "Rome", None, "Oslo", "Bern"]}


def columns_of(table, rows=2):
    batches = [batch.to_pydict() for batch in table.batches(rows)]
    return {name: [x for batch in batches for x in batch[name]] for name in table.schema.names}


@pytest.fixture(params=["dict", "arrow", "parquet", "csv", "glob"])
def data(request, tmp_path):
    table = pa.table(ROWS)
    pq.write_table(table, tmp_path / "all.parquet", row_group_size=3)
    (tmp_path / "all.csv").write_text("n,city\n1,Oslo\n,Rome\n3,\n4,Oslo\n5,Bern\n")
    for part, rows in enumerate([table[:2], table[2:]]):
        pq.write_table(rows, tmp_path / f"part-{part}.parquet")
    paths = {"parquet": "all.parquet", "csv": "all.csv", "glob": "part-*.parquet"}
    return {"dict": ROWS, "arrow": table}.get(request.param) or tmp_path / paths[request.param]


def test_every_source_gives_the_same_rows(data):
    table = open_table(data)
    assert table.schema == pa.schema({"n": pa.int64(), "city": pa.string()})
    assert columns_of(table) == ROWS
    assert columns_of(pickle.loads(pickle.dumps(table))) == ROWS


def test_only_selected_columns_are_read_with_the_given_types(data):
    table = open_table(data, types=[pa.field("n", pa.float32())]).select(["n"])
    assert {batch.schema for batch in table.batches()} == {pa.schema({"n": pa.float32()})}
    assert sum(batch.num_rows for batch in table.select([]).batches()) == 5


def test_further_axes_are_lists_of_fixed_size():
    images = np.arange(24, dtype=np.float32).reshape(4, 3, 2)
    table = open_table({"image": images})
    assert table.schema.types == [pa.list_(pa.list_(pa.float32(), 2), 3)]
    assert columns_of(table) == {"image": images.tolist()}


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda: open_table(ROWS).select(["citi"]), "no column 'citi'.*'city'"),
        (lambda: open_table({"a": [1], "b": [1, 2]}), "'a' has 1, 'b' has 2"),
        (lambda: open_table({"a": [1, "x"]}).field("a"), "'a' must hold values of one type"),
        (lambda: open_table("nothing-*.csv"), "No table file matches"),
        (
            lambda: columns_of(open_table({"a": [0.5]}, types=[pa.field("a", "int64")])),
            "does not fit",
        ),
    ],
)
def test_bad_tables_are_named(read, message):
    with pytest.raises(hr.DataError, match=message):
        read()
