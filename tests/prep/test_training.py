"""A fitted graph is trained, evaluated and asked for predictions on raw tables."""

import datetime
import functools
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_equal

import headrace as hr
from headrace import prep

RECORDS = [
    {
        "n": None if n % 5 == 0 else n,
        "flag": None if n % 7 == 0 else n % 2 == 0,
        "word": None if n % 4 == 0 else "abc"[n % 3],
        "when": None if n % 6 == 0 else datetime.datetime(2020, 1, 1 + n),
        "tags": None if n == 3 else ["x", None, "y"][: n % 4],
        "vector": {"size": 3, "indices": [n % 3], "values": [n / 2]},
        "label": float(n % 4),
    }
    for n in range(30)
]
TABLE = pa.Table.from_pylist(RECORDS)


def features(row):
    return {
        "n": prep.fill_missing(row["n"], -1),
        "flag": row["flag"].astype("float32"),
        "word": prep.compute_and_apply_vocabulary(row["word"]),
        "when": prep.scale_to_0_1(row["when"]),
        "tags": prep.compute_and_apply_vocabulary(row["tags"]).to_dense(9, width=3),
        "count": prep.word_count(row["tags"]),
        "vector": row["vector"].to_dense(),
        "label": row["label"],
    }


@pytest.fixture(scope="module")
def fitted():
    return prep.analyze(features, TABLE)


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("data", [TABLE, TABLE.to_pydict(), RECORDS], ids=["table", "dict", "list"])
def test_predictions_are_those_of_the_raw_records(fitted, data, size):
    expected = fitted.run(RECORDS, backend="numpy")
    assert expected["n"][:2].tolist() == [-1, 1] and expected["tags"][2].tolist() == [0, -1, 9]
    assert_equal(hr.predict(fitted, data, batch_size=size, backend="numpy"), expected)


def test_a_model_learns_from_a_column_of_lists(fitted):
    g = hr.edit.copy(fitted)
    estimate = g.outputs["count"].astype("float64") * g.variable("w", np.float64(0))
    loss = hr.mean((estimate - g.outputs["label"]) ** 2)
    training, held_out = hr.data.split(TABLE.slice(4), 0.25)
    options = {"batch_size": 8, "backend": "numpy"}
    history = hr.fit(
        g,
        training,
        loss=loss,
        optimizer=hr.optim.SGD(0.1),
        epochs=5,
        validation=held_out,
        progress=False,
        **options,
    )
    assert_allclose(g.run({}, "w", backend="numpy"), 1, atol=1e-3)
    scores = hr.evaluate(g, held_out, loss, **options)
    assert scores.rows in (6, 7)
    assert_allclose(*scores.values(), list(history.values())[-1][-1])


@pytest.mark.parametrize("kind", ["dict", "records", "table", "files"])
def test_held_out_rows_reach_no_statistic(kind, tmp_path):
    data = {"n": list(range(40)), "word": [f"w{n}" for n in range(40)]}
    for half in range(2):
        lines = (f"{n},w{n}\n" for n in range(20 * half, 20 * half + 20))
        (tmp_path / f"{half}.csv").write_text("n,word\n" + "".join(lines))
    training, held_out = hr.data.split(
        {
            "dict": data,
            "records": pa.table(data).to_pylist(),
            "table": pa.table(data),
            "files": tmp_path / "*.csv",
        }[kind],
        0.25,
        seed=3,
    )

    def features(row):
        n, word = row["n"], row["word"]
        return {"n": n, "sum": prep.sum(n), "id": prep.compute_and_apply_vocabulary(word)}

    g = prep.analyze(features, training)
    numbers, ids = hr.predict(g, held_out, ["n", "id"], backend="numpy")
    assert_equal(numbers, hr.data.split(data, 0.25, seed=3)[1].whole("n"))
    assert ids.tolist() == [-1] * 10
    assert g.run({}, "sum", backend="numpy") == sum(range(40)) - numbers.sum()


def test_the_example_scores_raw_rows_with_the_bits_of_its_training(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/tables/train.py"))
    names, random = [*example["BIRD_SIZES"], "island", "sex"], np.random.default_rng(0)
    records = [
        dict(
            zip(
                names,
                [*random.normal(n % 3 * 4, 1, 4).round(2).tolist(), "ab"[n % 2], "f"],
                strict=True,
            )
        )
        for n in range(90)
    ]
    for n in range(0, 90, 7):
        del records[n][names[n % 6]]
    lines = [
        [*(record.get(x, "NA") for x in names), "ABC"[n % 3]] for n, record in enumerate(records)
    ]
    path = tmp_path / "birds.csv"
    path.write_text("\n".join(",".join(map(str, line)) for line in [[*names, "species"], *lines]))

    g, scores = example["main"]("penguins", path, tmp_path / "birds.hr", progress=False)
    assert scores["accuracy"] > 0.9
    trained, served = hr.predict(g, path), hr.load(tmp_path / "birds.hr")
    assert trained["class"][:3].tolist() == [b"A", b"B", b"C"]
    for n, record in enumerate(records):
        assert_equal(served.run(record), {name: x[n : n + 1] for name, x in trained.items()})


def test_the_taxi_example_goes_from_partitions_to_ids_and_scores(tmp_path, monkeypatch, capsys):
    folder = Path(__file__).parents[2] / "examples/tables"
    monkeypatch.setitem(sys.modules, "train", train := types.ModuleType("train"))
    vars(train).update(runpy.run_path(str(folder / "train.py")))
    for name in ("fit", "evaluate"):  # the test above compiles such a model
        monkeypatch.setattr(hr, name, functools.partial(getattr(hr, name), backend="numpy"))
    random = np.random.default_rng(0)
    names = [*train.TRIP_SIZES, *train.TRIP_PLACES, *train.TRIP_CODES]
    trips = {name: random.integers(1, 4, 50) for name in names}
    trips |= {name: random.uniform(1, 9, 50) for name in ("fare", "tips")}
    trips["trip_start_timestamp"] = np.arange(50) * 10**6
    pd.DataFrame(trips).to_csv(tmp_path / "trips.csv", index=False)
    partition = runpy.run_path(str(folder / "partition_trips.py"))["main"]
    partition(tmp_path / "trips.csv", tmp_path / "trips")
    score = runpy.run_path(str(folder / "score_trips.py"))["main"]
    scores = score(tmp_path / "trips", tmp_path / "scores.parquet", progress=False)
    assert sum(x.rows for x in scores.values()) == 10
    assert capsys.readouterr().out.startswith("payment_type")
    written = pd.read_parquet(tmp_path / "scores.parquet")
    assert written["trip_id"].tolist() == [f"0000{n}" for n in range(40, 50)]
