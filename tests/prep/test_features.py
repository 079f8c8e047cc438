"""Calendar parts, crosses, and one-hot and multi-hot rows."""

import datetime
import zoneinfo

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_equal

import headrace as hr
from headrace import prep
from headrace.prep.engine.tasks import ChunkEvaluator

NUMPY = {"backend": "numpy"}
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def parts_by_python(seconds, zone):
    rows = []
    for second in seconds:
        t = (EPOCH + datetime.timedelta(0, second // 1)).astimezone(zoneinfo.ZoneInfo(zone))
        date = t.year, (t.month + 2) // 3, t.month, t.isocalendar().week, t.day
        rows.append([*date, t.timetuple().tm_yday, t.weekday(), t.hour, t.minute, t.second])
    return np.array(rows).T


def calendar_graph(zone):
    g = hr.Graph()
    g.outputs = prep.calendar(g.placeholder("t", "float64", [None]), zone=zone)._asdict()
    return g


def around_changes():
    """Each half hour and the second before it, on days when clocks or years changed."""
    days = ["2024-03-10", "2024-11-03", "2011-12-30", "2024-10-05", "1883-11-18", "2020-12-31"]
    starts = np.array([*days, "2100-02-28", "2000-02-29", "9998-03-08"], "M8[s]").astype(float)
    return (starts[:, None, None] + np.arange(0, 2 * 86400, 1800)[:, None] + [0, -0.5]).ravel()


@pytest.mark.parametrize("zone", [None, "America/Chicago", "Pacific/Apia", "Australia/Lord_Howe"])
def test_calendar_parts_are_those_of_zoneinfo(zone):
    seconds = np.append(around_changes(), np.random.default_rng(0).uniform(-6e10, 2.5e11, 2000))
    parts = calendar_graph(zone).run({"t": seconds}, **NUMPY)
    assert_equal(list(parts.values()), parts_by_python(seconds, zone or "UTC"))


def test_calendar_parts_are_saved_exported_and_compiled(tmp_path):
    seconds, g = around_changes(), calendar_graph("America/Chicago")
    expected = parts_by_python(seconds, "America/Chicago")
    g.save(tmp_path / "g.hr")
    g.save(tmp_path / "g.onnx")
    assert_equal(list(hr.load(tmp_path / "g.hr").run({"t": seconds}).values()), expected)
    exported = onnxruntime.InferenceSession(tmp_path / "g.onnx")
    assert_equal(exported.run(None, {"t": seconds}), expected)


def test_the_parts_of_a_missing_time_are_missing():
    def features(row):
        at = prep.calendar(row["at"], zone="America/Chicago")
        return {"hour": prep.fill_missing(at.hour, -1), "day": prep.one_hot(at.weekday, range(7))}

    data = {"at": ["2024-07-01 03:00", None]}
    local = pd.Timestamp(data["at"][0], tz="UTC").tz_convert("America/Chicago")
    result = prep.analyze(features, data).run(data, **NUMPY)
    assert result["hour"].tolist() == [local.hour, -1]
    assert_equal(result["day"], [np.eye(7)[local.day_of_week], np.zeros(7)])


def test_one_function_splits_several_times():
    def features(row):
        return {name: prep.calendar(row[name]).hour for name in ("start", "end")}

    data = {"start": ["2024-07-01 03:00"], "end": [1_719_810_000]}
    assert_equal(prep.analyze(features, data).run(data, **NUMPY), {"start": [3], "end": [5]})


@pytest.mark.parametrize(
    ("number", "format", "year"),
    [
        (45474, "excel", 2024),
        (20240701, "%Y%m%d", 2024),
        (1.7198e12, "epoch_ms", 2024),
        (9, "epoch_s", 1970),
    ],
)
def test_times_that_are_unlikely_as_seconds_need_their_format(number, format, year):
    def features(row):
        return {"year": prep.calendar(row["at"]).year}

    for data in ({"at": [number]}, pd.DataFrame({"at": [number]})):
        with pytest.raises(hr.DataError, match=f"'at' is used as times.*'{format}'"):
            prep.analyze(features, data)
        g = prep.analyze(features, hr.data.table(data, types={"at": format}))
        assert g.run(data, "year", **NUMPY).tolist() == [year]


def test_text_that_is_used_as_numbers_is_shown():
    with pytest.raises(hr.GraphError, match="column 'mass' holds text, such as '12 kg'"):
        prep.analyze(lambda row: {"z": prep.scale_to_z_score(row["mass"])}, {"mass": ["12 kg"]})


def test_an_unknown_zone_and_narrow_floats_are_refused():
    with pytest.raises(hr.GraphError, match="no time zone 'Chicago'"):
        calendar_graph("Chicago")
    with pytest.raises(hr.ShapeError, match="float64"):
        prep.calendar(hr.Graph().placeholder("t", "float32", [None]))


def test_a_cross_tells_all_combinations_apart():
    data = {"a": ["x_1", "x", "x", "x", "x"], "b": ["2", "1_2", "1", "1", "1"]}
    data |= {"n": [1, 1, 1, 1, None], "tags": [["p", "q"], [], ["p"], [], []]}

    def features(row):
        ids = prep.compute_and_apply_vocabulary(prep.cross([row["a"], row["b"], row["n"]]))
        return {"ids": ids, "tags": prep.cross([row["a"], row["tags"]])}

    result = prep.analyze(features, data).run(data, **NUMPY)
    assert pd.factorize(result["ids"])[0].tolist() == [0, 1, 2, 2, 3]
    assert result["tags/values"].tolist() == [b"x_1\x1fp", b"x_1\x1fq", b"x\x1fp"]


def test_hot_rows_are_as_wide_as_their_vocabulary(backend):
    def features(row):
        return {
            "city": prep.one_hot(row["city"]),
            "other": prep.one_hot(row["city"], ["Rome"], num_oov_buckets=1),
            "tags": prep.multi_hot(hr.strings.split(row["tags"])),
        }

    g = prep.analyze(features, {"city": ["Oslo", "Oslo", "Rome"], "tags": ["a a b", "a b", "c"]})
    assert [x.shape for x in g.outputs.values()] == [(None, 2), (None, 2), (None, 3)]
    result = g.run({"city": ["Rome", "Lima", None], "tags": ["c a c", "z", None]}, backend=backend)
    assert result["city"].tolist() == [[0, 1], [0, 0], [0, 0]]
    assert result["other"].tolist() == [[1, 0], [0, 1], [0, 1]]
    assert result["tags"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0]]


def test_wide_features_are_applied_in_short_batches():
    g = prep.analyze(lambda row: {"hot": prep.one_hot(row["n"])}, {"n": np.arange(4096)})
    assert ChunkEvaluator.of(g, [g.outputs["hot"]]).rows == 2048
