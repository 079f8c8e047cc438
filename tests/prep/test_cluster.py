"""A Dask cluster of two processes gives what one process gives."""

import os
import signal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_equal

import headrace as hr
from headrace import prep
from headrace.cli.main import main
from headrace.data.tables.text import spans
from prep.fitting import Total

RANDOM = np.random.default_rng(0)
TABLE = pa.table(
    {
        "x": RANDOM.normal(1e6, 1, 900),
        "word": [f"w{n}" if n > 1 else None for n in RANDOM.zipf(1.3, 900) % 200],
        "tags": [list("abc"[:n]) for n in RANDOM.integers(0, 4, 900)],
    }
)


@pytest.fixture(scope="module")
def client():
    settings = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=settings
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def files(tmp_path):
    for number in range(3):
        pq.write_table(TABLE.slice(300 * number, 300), tmp_path / f"{number}.pq", 100)
    return str(tmp_path / "?.pq")


def features(row):
    return {
        "x": prep.scale_to_0_1(prep.scale_to_z_score(row["x"])),
        "word": prep.compute_and_apply_vocabulary(row["word"]),
        "tags": prep.word_count(row["tags"]),
    }


def test_workers_share_one_csv_file_or_a_dataset(client, tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "SPAN_BYTES", 5000)
    pa.csv.write_csv(TABLE.select(["x", "word"]), path := tmp_path / "t.csv")

    def scaled(row):
        return {"z": prep.scale_to_z_score(row["x"])}

    x = TABLE["x"].to_numpy()
    for data in (path, pa.dataset.dataset(path, format="csv")):
        spread = prep.analyze(scaled, data, engine=client)
        assert hr.edit.difference(spread, prep.analyze(scaled, data)) is None
        scores = hr.predict(spread, data, "z", engine=client, backend="numpy")
        assert_allclose(scores, (x - x.mean()) / x.std(), atol=1e-8)
    fixed = hr.Graph().placeholder("x", "float64", [90])
    assert_equal(hr.predict(fixed.graph, path, fixed, engine=client, backend="numpy"), x)


def test_analysing_applying_and_predicting(client, files, tmp_path):
    local = prep.analyze(features, files)
    expected = local.run(TABLE.to_pydict(), backend="numpy")
    for _ in ("written", "read"):
        spread = prep.analyze(features, files, engine=client, cache=tmp_path / "kept")
        assert hr.edit.difference(spread, local) is None

    assert prep.apply(spread, files, tmp_path / "out.parquet", engine=client) == 900
    assert_equal(
        pq.read_table(tmp_path / "out.parquet").to_pydict(),
        {k: x.tolist() for k, x in expected.items()},
    )
    for data in (files, TABLE, TABLE.to_pydict()):
        assert_equal(hr.predict(spread, data, engine=client, backend="numpy"), expected)
    _, few = hr.data.split(files, 0.005)  # which leaves some row groups without a row
    spread_ids, ids = (
        hr.predict(local, few, "word", engine=x, backend="numpy") for x in (client, None)
    )
    assert_equal(spread_ids, ids)


def test_a_workers_error_names_the_cell(client, tmp_path):
    (tmp_path / "a.csv").write_text("x\n" + "1\n" * 20 + "one\n")
    with pytest.raises(hr.DataError, match="line 22, column 'x': 'one'"):
        prep.analyze(lambda row: {"y": prep.mean(row["x"])}, tmp_path / "a.csv", engine=client)


def test_the_command_takes_a_scheduler(client, files, tmp_path):
    prep.analyze(lambda row: {"x": row["x"]}, files).save(tmp_path / "g.hr")
    words = [
        tmp_path / "g.hr",
        files,
        "-o",
        tmp_path / "out.pq",
        "--scheduler",
        client.scheduler.address,
    ]
    assert CliRunner().invoke(main, ["prep", "apply", *map(str, words)]).exit_code == 0
    assert pq.read_table(tmp_path / "out.pq")["x"].equals(TABLE["x"])


def test_an_engine_must_be_a_client():
    with pytest.raises(hr.GraphError, match=r"must be a dask\.distributed Client"):
        prep.analyze(features, TABLE, engine="dask")


def test_a_worker_is_killed_in_mid_pass(client, files, tmp_path):
    killed, fatal = tmp_path / "killed", TABLE["x"][450].as_py()

    class Fatal(Total):
        def add(self, summary, x):
            if fatal in x and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return summary + len(x)

    def statistics(row):
        words, counts = prep.count_per_key(row["word"])
        return {
            "words": words,
            "counts": counts,
            "rows": Fatal()(row["x"]),
            "var": prep.var(row["x"]),
        }

    found = prep.analyze(statistics, files, engine=client).run({}, backend="numpy")
    assert killed.exists() and found["rows"] == 900
    words = np.array(TABLE["word"].drop_null().to_pylist(), "S")
    assert_equal(
        (found["words"].astype("S"), found["counts"]), tuple(np.unique(words, return_counts=True))
    )
    assert_allclose(found["var"], TABLE["x"].to_numpy().var(), rtol=1e-9)


def test_workers_evaluate_slices_and_keep_columns(client, files, tmp_path):
    g = prep.analyze(features, files)
    loss = hr.loss.squared_error(g.outputs["tags"].astype("float32"), g.outputs["x"])
    metrics = {"loss": loss, "mae": hr.metrics.MAE("x", g.outputs["x"])}
    options = {"by": "word", "batch_size": 100, "backend": "numpy"}
    here, there = (hr.evaluate(g, files, metrics, engine=x, **options) for x in (None, client))
    assert {word: dict(x) for word, x in there.items()} == {w: dict(x) for w, x in here.items()}
    assert there.overall.rows == 900
    scores = hr.predict(g, files, "x", keep="word", engine=client)
    assert scores["word"].tolist() == TABLE["word"].to_pylist()
    prep.apply(g, files, tmp_path / "out.parquet", outputs="x", keep="tags", engine=client)
    assert pq.read_table(tmp_path / "out.parquet")["tags"].to_pylist() == TABLE["tags"].to_pylist()


def test_workers_evaluate_a_model_of_a_fixed_batch_size(client, files):
    g = hr.Graph()
    g.outputs = {"y": g.placeholder("x", "float64", [45]) + 2}
    scores = hr.evaluate(g, files, hr.metrics.MAE("x"), engine=client, backend="numpy")
    assert (scores["mae"], scores.rows) == (pytest.approx(2), 900)
