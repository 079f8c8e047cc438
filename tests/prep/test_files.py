"""Analysing files, writing them, and keeping their summaries."""

import csv
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_equal

import headrace as hr
from headrace import prep
from headrace.data.tables.text.delimited import DelimitedFile
from headrace.prep.engine import writing
from prep.fitting import Total

COLUMNS = {"x": [0.5, None, 2.5, 4.5], "code": ["007", "é", None, "007"], "n": [1, 2, None, 4]}
EXPECTED = {"x": [0, None, 0.5, 1], "id": [0, 1, -1, 0], "code": COLUMNS["code"], "n": COLUMNS["n"]}
CSV = "x,code,n\n0.5,007,1\nNA,é,2\n2.5,,\n4.5,007,4\n"


def features(row):
    ids = prep.compute_and_apply_vocabulary(row["code"])
    return {"x": prep.scale_to_0_1(row["x"]), "id": ids, "code": row["code"], "n": row["n"]}


def written(path):
    return pl.from_arrow(pq.read_table(path)).fill_nan(None).to_dict(as_series=False)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sources(folder):
    records = pa.table(COLUMNS).to_pylist()
    (folder / "plain.csv").write_text(CSV, "utf-8")
    european = CSV.replace(",", ";").replace(".", ",").replace("x;code", " X ;Code")
    (folder / "excel.csv").write_text(f"Samples;;\n\n{european}", "utf-16", newline="\r\n")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    for half in range(2):
        pq.write_table(pa.table(COLUMNS).slice(2 * half, 2), f"{half}.parquet", row_group_size=1)
    yield from ("plain.csv", "excel.csv", "rows.jsonl", "?.parquet", hr.data.table("excel.csv"))
    yield from (COLUMNS, records, pa.table(COLUMNS), pl.DataFrame(COLUMNS))
    yield pd.DataFrame(COLUMNS).astype({"n": "Int64"})


def test_each_source_gives_the_same_file(tmp_path):
    for data in sources(tmp_path):
        assert prep.apply(prep.analyze(features, data), data, "out.pq") == 4
        assert written("out.pq") == EXPECTED, data


def test_a_row_has_the_columns_that_it_would_give():
    def chosen(row):
        return {name: row[name] for name in ("body_mass", "absent") if name in row}

    assert list(prep.analyze(chosen, pa.table({"Body Mass": [1]})).outputs) == ["body_mass"]


def test_lists_and_vectors_are_written_as_they_are_read(tmp_path):
    table = pa.table(
        {
            "tags": [["a", "b"], [], ["c"]],
            "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2)),
            "vector": [{"size": 5, "indices": [n], "values": [n / 2]} for n in range(3)],
        }
    )
    g = prep.analyze(dict, table)
    prep.apply(g, table, "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == table.to_pydict()
    prep.apply(g, table.select(["pair"]), "out.tsv.gz", outputs=["pair"])
    assert pd.read_csv("out.tsv.gz", sep="\t").to_dict("list") == {
        "pair_0": [1, 3, 5],
        "pair_1": [2, 4, 6],
    }
    with pytest.raises(hr.DataError, match=r"'tags' has rows of uneven length. Write Parquet"):
        prep.apply(g, table, "out.csv")


def test_rows_keep_their_order_across_many_parts():
    pq.write_table(pa.table({"n": range(3000)}), "in.parquet", row_group_size=70)
    prep.apply(prep.analyze(dict, "in.parquet"), "in.parquet", "out.csv")
    assert_equal(pd.read_csv("out.csv")["n"].to_numpy(), np.arange(3000))


def test_the_types_of_the_analysis_are_those_used_later(tmp_path):
    (tmp_path / "later.csv").write_text("x,code,n\n1,12,3.0\n")
    prep.apply(prep.analyze(features, COLUMNS), "later.csv", "out.pq")
    assert written("out.pq") == {"x": [0.125], "id": [-1], "code": ["12"], "n": [3]}


def test_a_failed_apply_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a.csv").write_text(CSV, "utf-8")
    (tmp_path / "b.csv").write_text("x,code,n\n1,a,3\n1,a,3.5\n")
    (tmp_path / "out.pq").write_text("old")
    with pytest.raises(hr.DataError, match=r"b.csv', line 3, column 'n': '3.5' does not fit"):
        prep.apply(prep.analyze(features, COLUMNS), "?.csv", "out.pq")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv", "out.pq"]
    assert (tmp_path / "out.pq").read_text() == "old"


@pytest.mark.parametrize("function", [features, dict])
def test_a_file_without_rows_is_an_error(tmp_path, function):
    (tmp_path / "empty.csv").write_text("x,code,n\n")
    with pytest.raises(hr.DataError, match="no rows"):
        prep.analyze(function, "empty.csv")
    with pytest.raises(hr.DataError, match="no rows"):
        prep.apply(prep.analyze(function, COLUMNS), "empty.csv", "out.csv")


def test_a_model_without_columns_is_left_to_predict():
    g = hr.Graph()
    g.outputs = {"y": -g.placeholder("x", "float32", [None])}
    with pytest.raises(hr.GraphError, match=r"No column feeds 'x'.*hr.predict"):
        prep.apply(g, COLUMNS, "out.csv")


class TestCache:
    @pytest.fixture
    def read(self, tmp_path, monkeypatch):
        """Analyses three files. Gives the result, and the names of those that were read."""
        for number, name in enumerate("abc", 1):
            (tmp_path / f"{name}.csv").write_text(f"x,s\n{number},{name}\n{number},z\n")
        names, original = [], DelimitedFile.read

        def watched(file, *arguments):
            names.append(file.path[-5])
            return original(file, *arguments)

        def analysed(function, data="*.csv", cache="kept"):
            names.clear()
            g = prep.analyze(lambda row: {"y": function(row)}, data, cache=cache)
            return g.run({}, "y", backend="numpy").tolist(), "".join(sorted(names))

        monkeypatch.setattr(DelimitedFile, "read", watched)
        return analysed

    def test_only_changed_files_are_read_again(self, read, tmp_path):
        def words(row):
            return prep.vocabulary(row["s"], top_k=2)

        assert read(words, cache=None) == read(words) == ([b"z", b"c"], "abc")
        assert read(words) == ([b"z", b"c"], "")
        (tmp_path / "b.csv").write_text("x,s\n2,a\n2,a\n")
        assert read(words) == ([b"a", b"z"], "b")
        for entry in (tmp_path / "kept").iterdir():
            entry.write_bytes(entry.read_bytes()[:-1])
        assert read(words) == ([b"a", b"z"], "abc")

    def test_an_entry_cannot_pass_for_another(self, read, tmp_path):
        def total(row):
            return prep.sum(row["x"])

        assert read(total) == (12, "abc")
        first, *others = (tmp_path / "kept").iterdir()
        for entry in others:
            entry.write_bytes(first.read_bytes())
        assert read(total)[0] == 12

    def test_a_later_phase_follows_the_earlier_ones_results(self, read, tmp_path):
        def spread(row):
            return prep.max(row["x"] - prep.min(row["x"]))

        assert read(spread) == (2, "aabbcc")
        (tmp_path / "a.csv").write_text("x,s\n-1,a\n")
        assert read(spread) == (4, "aabc")

    def test_another_split_has_other_summaries(self, read):
        for seed in (0, 0, 1):
            for part in hr.data.split("*.csv", 0.3, seed=seed):
                total, _ = read(lambda row: prep.sum(row["x"]), part)
                assert total == read(lambda row: prep.sum(row["x"]), part, None)[0]
                assert read(lambda row: prep.sum(row["x"]), part) == (total, "")

    def test_what_the_users_code_reads_counts(self, read, monkeypatch):
        factor = np.array([1.0])

        class Scaled(Total):
            def add(self, summary, x):
                return summary + (x * factor).sum() + len(EXPECTED)

        assert read(lambda row: Scaled()(row["x"])) == (24, "abc")
        assert read(lambda row: Scaled()(row["x"])) == (24, "")
        factor[0] = 2
        assert read(lambda row: Scaled()(row["x"])) == (36, "abc")
        monkeypatch.setitem(EXPECTED, "more", [])
        assert read(lambda row: Scaled()(row["x"])) == (39, "abc")


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz"])
def test_groups_that_were_encoded_apart_make_one_file(monkeypatch, name):
    monkeypatch.setattr(writing, "_GROUP_ROWS", 4)
    sizes = [5, 1, 4, 2, 1, 3, 1] * 4  # some batches fill a group, and others are gathered
    rows = np.arange(sum(sizes))
    columns = {f"n{i}": rows * 10**i - 9 for i in range(16)} | {"s": [f"é{n % 5}" for n in rows]}
    table = pa.table(columns | {"x": rows / 8})
    starts = np.cumsum([0, *sizes])
    data = pa.concat_tables(map(table.slice, starts[:-1], sizes))
    assert prep.apply(prep.analyze(dict, data), data, name) == len(rows)
    read = pl.read_parquet if name.endswith("parquet") else pl.read_csv
    assert read(name).to_dict(as_series=False) == table.to_pydict()
    if name.endswith("parquet"):
        assert pq.ParquetFile(name).num_row_groups == 20
        last = pq.read_table(name, filters=[("n0", ">", rows[-2] - 9)])  # by the statistics
        assert last.to_pylist() == table.to_pylist()[-1:]


def test_the_stated_spellings_of_a_missing_cell_are_saved_with_the_graph(tmp_path):
    text = "n,x,land\n1,1.5,NA\n-999,-999,void\nvoid,void,-999\n3,2.5,SE\n"
    (tmp_path / "a.csv").write_text(text)
    records = list(csv.DictReader(text.splitlines()))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))

    def filled(row):
        numbers = {x: prep.fill_missing(prep.scale_to_z_score(row[x]), 9) for x in "nx"}
        return numbers | {"land": prep.fill_missing(row["land"], "?")}

    prep.analyze(filled, hr.data.table("a.csv", missing=["-999", "void"])).save("a.hr")
    graph, scaled = hr.load("a.hr"), [-1, 9, 9, 1]
    expected = {"n": scaled, "x": scaled, "land": [b"NA", b"?", b"?", b"SE"]}
    numbers = {
        "n": [1, -999, None, 3],
        "x": [1.5, -999, None, 2.5],
        "land": ["NA", "void", None, "SE"],
    }
    for results in (*map(graph.run, [records, numbers]), hr.predict(graph, "a.csv")):
        assert {name: x.tolist() for name, x in results.items()} == expected
    for data in ("a.csv", "a.jsonl", pa.table(numbers)):
        prep.apply(graph, data, "out.pq")
        assert written("out.pq") == expected | {"land": ["NA", "?", "?", "SE"]}


def test_a_statistic_as_long_as_the_data_is_not_taken_for_a_column():
    data = {"city": ["Oslo", "Rome", "Lima"]}
    g = prep.analyze(lambda row: {"tokens": prep.vocabulary(row["city"])}, data)
    with pytest.raises(hr.DataError, match="'tokens' is an array that depends on no row"):
        prep.apply(g, data, "out.csv")
