"""No row of a table is dropped, reordered or misread, whatever holds it."""

import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import prep
from headrace.data.tables import opening
from headrace.data.tables.text import delimited


def fed(data, dtype="float32", shape=(None,), name="x", **options):
    g = hr.Graph()
    x = g.placeholder(name, dtype, shape)
    return hr.predict(g, data, x, backend="numpy", **options).tolist()


def analysed(function, data):
    g = prep.analyze(lambda row: {"y": function(row)}, data)
    return g.run({}, "y", backend="numpy").tolist()


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    else:
        (pa.csv.write_csv if path.suffix == ".csv" else pq.write_table)(table, path)
    return path


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".jsonl", ".PQ", ""])
def test_a_folder_gives_all_its_parts_in_natural_order(tmp_path, suffix):
    for n in range(12):
        write(tmp_path / f"a-{n}{suffix}", x=[n])
        write(tmp_path / f"late/day{n}/b{suffix}", x=[12 + n])
    write(tmp_path / f"_temporary/a{suffix}", x=[-1])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "late/day0/up").symlink_to(tmp_path / "late")
    assert fed(tmp_path) == fed(tmp_path / "*") == list(range(24))
    assert fed(tmp_path / "late") == list(range(12, 24))
    assert analysed(lambda row: prep.size(row["x"]), tmp_path) == 24


def test_parts_named_by_hashes_keep_the_order_of_pyarrow(tmp_path):
    random = np.random.default_rng(0)
    for n in range(20):
        write(tmp_path / f"{uuid.UUID(bytes=random.bytes(16)).hex}-0.parquet", x=[n])
    assert fed(tmp_path) == pq.read_table(tmp_path)["x"].to_pylist()


def test_the_folders_of_a_partition_are_columns(tmp_path):
    columns = {"x": [1, 2, 3], "month": [2, 10, None], "city": ["São Paulo", "a/b", "007"]}
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=["month", "city"])
    assert fed(tmp_path) == [1, 2, 3]
    np.testing.assert_equal(fed(tmp_path, name="month"), [2, 10, np.nan])
    assert fed(tmp_path, "string", name="city") == [x.encode() for x in columns["city"]]
    assert analysed(lambda row: prep.mean(row["month"]), tmp_path) == 6
    assert hr.data.table(tmp_path / "month=2").columns == ("x", "city")


def test_a_folder_whose_log_may_have_deleted_rows_is_refused(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(hr.DataError, match="Delta Lake"):
        fed(tmp_path)


def test_a_folder_of_parquet_and_other_tables_asks_which_are_meant(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    write(tmp_path / "late/b.csv", x=[2])
    with pytest.raises(hr.DataError, match=r"other tables, such as '.*b\.csv'") as error:
        fed(tmp_path)
    assert fed(str(error.value).split("'")[5]) == [1]


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    path = tmp_path / "t.parquet"
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": [1.5] * 3}), path, write_page_checksum=True, **plain)
    assert fed(path) == [1.5] * 3
    old, new = np.float64(1.5).tobytes(), np.float64(7).tobytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(hr.DataError, match=r"t\.parquet.*checksum"):
        fed(path)


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "dict", "open"])
def test_stated_gaps_hold_in_every_source(tmp_path, kind):
    columns = {"x": [1.5, -999.0, 3.5], "n": [1, -999, 3], "s": ["a", "?", "b"]}
    data = write(tmp_path / f"t.{kind}", **columns)
    data = {"dict": columns, "open": hr.data.table(columns)}.get(kind, data)
    table = hr.data.table(data, missing=[-999.0, "?"])
    np.testing.assert_equal(fed(table), [1.5, np.nan, 3.5])
    np.testing.assert_equal(fed(table, name="n"), [1, np.nan, 3])
    np.testing.assert_equal(fed(table.pieces()[0]), [1.5, np.nan, 3.5])
    for name, dtype in [("n", "int64"), ("s", "string")]:
        with pytest.raises(hr.DataError, match=f"column '{name}'.* is missing"):
            fed(table, dtype, name=name)
    g = prep.analyze(lambda row: {"y": prep.fill_missing(row["n"], 7)}, columns)
    assert hr.predict(g, table, "y", backend="numpy").tolist() == [1, 7, 3]
    prep.apply(g, table, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["y"].to_pylist() == [1, 7, 3]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([[0, 0], [1.0, -999], [3, 4]])[1:], [[1, np.nan], [3, 4]]),
        (np.float32([[1, -999], [3, 4]]), [[1, np.nan], [3, 4]]),
        (np.float16([1, -999]), [1, np.nan]),
        (pa.array([1, -999]).dictionary_encode(), [1, np.nan]),
        (["1", "-999.0", "?"], [1, np.nan, np.nan]),
    ],
)
def test_stated_gaps_hold_in_every_type(cells, expected):
    table = hr.data.table({"x": cells}, missing=["-999", "?"])
    np.testing.assert_equal(fed(table, shape=(None, *np.shape(expected)[1:])), expected)


@pytest.mark.parametrize("option", [{"names": ["x"]}, {"decimal": ","}, {"header_line": 2}])
def test_an_option_without_effect_is_refused(tmp_path, option):
    files = [write(tmp_path / name, x=[1]) for name in ("t.parquet", "t.jsonl")]
    for data in (*files, {"x": [1]}, hr.data.table({"x": [1]})):
        with pytest.raises(hr.DataError, match=f"'{next(iter(option))}' has no meaning"):
            hr.data.table(data, **option)


def test_totals_are_found_beyond_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_SAMPLE_BYTES", 256)
    monkeypatch.setattr(opening, "_FEWEST_SAMPLE_BYTES", 256)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 512)
    rows = "shop,x,other\n" + "Total,1,2\n" * 500
    (path := tmp_path / "t.csv").write_text(rows)
    assert fed(path) == [1] * 500
    path.write_text(rows + "Total,,1000\n,,\n")
    with pytest.raises(hr.DataError, match="line 502 holds the totals"):
        fed(path)


@pytest.mark.parametrize(
    "end", ["Total (all),7\n", "All,7\n", "Sum:,7\nSource: a survey,\nIn kg,see notes\n"]
)
def test_totals_are_found_by_any_wording_and_above_notes(tmp_path, end):
    (path := tmp_path / "t.csv").write_text(f"shop,x\na,1\nb,2\nc,4\n{end}")
    with pytest.raises(hr.DataError, match="line 5 holds the totals"):
        fed(path)


def test_a_repeated_header_is_no_row(tmp_path):
    (path := tmp_path / "t.csv").write_text("s,x\na,1\n\ufeffs,x\ns,2\n", "utf-8")
    assert (fed(path), fed(path, "string", name="s")) == ([1, 2], [b"a", b"s"])


@pytest.mark.parametrize("cell", [np.nan, 2.0])
def test_only_0_and_1_are_truth_values(cell):
    assert fed(pa.table({"x": [1.0, 0.0]}), "bool") == [True, False]
    with pytest.raises(hr.DataError, match="row 1, column 'x'"):
        fed(pa.table({"x": [1.0, cell]}), "bool")


def test_codes_that_have_lost_their_zeros_are_refused(tmp_path):
    def ids(row):
        return {"y": prep.compute_and_apply_vocabulary(row["x"])}

    def applied(g, data):
        prep.apply(g, data, tmp_path / "out.parquet")
        return pq.read_table(tmp_path / "out.parquet")["y"].to_pylist()

    def predicted(g, data):
        return hr.predict(g, data, "y", backend="numpy").tolist()

    padded, plain = (prep.analyze(ids, {"x": [code, "12", "12"]}) for code in ("007", "A7"))
    numbers = pa.table({"x": [12]})
    for scored in (applied, predicted):
        with pytest.raises(hr.DataError, match="codes such as '007'"):
            scored(padded, numbers)
        assert scored(plain, numbers) == scored(padded, write(tmp_path / "t.csv", x=[12])) == [0]
        assert scored(padded, hr.data.table(numbers, types={"x": "string"})) == [0]


def test_labels_that_may_be_names_or_places_are_refused():
    g = hr.Graph()
    g.outputs, g.classes = [g.placeholder("x", "float32", [None, 3])], ("1", "2", "5")
    data = {"x": np.eye(3)[:2], "label": [1, 2]}
    for form in (dict, hr.data.table):
        with pytest.raises(hr.DataError, match="names of the model's classes"):
            hr.evaluate(g, form(data), "accuracy", backend="numpy")
    for clear in (hr.data.table(data, types={"label": "string"}), data | {"label": [0, 1]}):
        assert hr.evaluate(g, clear, "accuracy", backend="numpy")["accuracy"] == 1


class Records:
    def __init__(self, records):
        self.records = records

    def __iter__(self):
        reused = {}
        for record in self.records:
            reused.clear()
            reused.update(record)
            yield reused


def test_an_iterable_of_records_is_batched():
    data = Records([{"x": n, "s": "ab"[n % 2] * 2} for n in range(600)])
    assert fed(data, batch_size=7) == fed(iter(data)) == list(range(600))
    assert fed(hr.data.split(data, 0.2)[1]) == fed(hr.data.split(data.records, 0.2)[1])
    assert analysed(lambda row: prep.vocabulary(row["s"]), data) == [b"bb", b"aa"]


def column_means(row):
    return prep.mean(row["x"], reduce_instance_dims=False)


def test_a_vector_in_a_record_is_one_cell():
    records = [{"x": [1.0, 2.0], "n": 0}, {"x": [3.0, 6.0], "n": 1}]
    assert analysed(column_means, Records(records)) == [2, 4]
    named = Records([{"x": record["x"]} for record in records])
    named.column_names = ["x"]
    assert analysed(column_means, named) == [2, 4]
    assert fed(named, shape=(None, 2)) == [[1, 2], [3, 6]]
    with pytest.raises(hr.DataError, match="a batch or a record"):
        analysed(column_means, [{"x": np.ones(2), "n": 0}])


def test_a_dataset_of_hugging_face_gives_its_present_rows():
    datasets = pytest.importorskip("datasets")
    rows = [[1.0, 2.0], [3.0, 6.0], [0.0, 0.0]]
    data = datasets.Dataset.from_dict({"x": rows, "m": [[x] for x in rows]}).select([1, 0])
    shaped = data.cast_column("m", datasets.Array2D((1, 2), "float32"))
    for same in (data, shaped, data.with_format("numpy"), data.to_iterable_dataset()):
        assert fed(same, shape=(None, 2)) == [[3, 6], [1, 2]]
        assert fed(same, shape=(None, 1, 2), name="m") == [[[3, 6]], [[1, 2]]]
        assert analysed(column_means, same) == [2, 4]
    doubled = data.with_transform(lambda batch: {"x": 2 * np.array(batch["x"])})
    assert analysed(column_means, doubled) == [4, 8]
