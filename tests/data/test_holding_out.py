"""Splits that follow a column."""

import collections

import numpy as np
import pandas as pd
import polars as pl
import pytest

import headrace as hr

ROWS = 200
RANDOM = np.random.default_rng(0)
DAYS = pd.Timestamp("2023-12-20") + pd.to_timedelta(RANDOM.permutation(ROWS) // 4, "D")
FRAME = pd.DataFrame(
    {
        "n": range(ROWS),
        "kind": RANDOM.permutation(["a"] * 179 + ["b"] * 20 + ["c"]),
        "user": RANDOM.integers(40, size=ROWS),
        "day": DAYS.strftime("%d/%m/%Y"),
    }
)


def numbers(source):
    g = hr.Graph()
    return hr.predict(g, source, g.placeholder("n", "int64", [None]), backend="numpy").tolist()


def sides(data=FRAME, **options):
    training, held_out = map(numbers, hr.data.split(data, 0.2, **options))
    assert sorted(training + held_out) == list(range(ROWS))
    return training, held_out


def test_each_class_is_split_in_proportion_and_keeps_an_example():
    _, held_out = sides(stratify="kind")
    assert collections.Counter(FRAME["kind"][held_out]) == {"a": 36, "b": 4}
    assert sides(stratify="kind", seed=1)[1] != held_out


def test_a_group_is_on_one_side():
    training, held_out = sides(group="user")
    assert set(FRAME["user"][training]).isdisjoint(FRAME["user"][held_out])
    assert abs(len(held_out) - 40) <= FRAME["user"].value_counts().max() / 2


def test_the_latest_rows_are_held_out():
    for data in (FRAME, FRAME.assign(day=DAYS)):
        training, held_out = sides(data, time="day")
        assert (len(held_out), DAYS[training].max() < DAYS[held_out].min()) == (40, True)


@pytest.mark.parametrize("option", [{"stratify": "kind"}, {"group": "user"}, {"time": "day"}])
def test_all_formats_agree(option, tmp_path):
    FRAME[:70].to_csv(tmp_path / "1.csv", index=False)
    FRAME[70:].to_csv(tmp_path / "2.csv", index=False)
    lazy = pl.from_pandas(FRAME).lazy()
    for data in (tmp_path, FRAME.to_dict("list"), FRAME.to_dict("records"), lazy):
        assert sides(data, **option) == sides(**option)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([1, 1], {"group": "c"}, "one side empty"),
        ([1, None], {"time": "c"}, "no time in row 1"),
        (["01/02/2024", "02/01/2024"], {"time": "c"}, "types={'c': '%d/%m/%Y'}"),
        ([[1, 2], [3, 4]], {"stratify": "c"}, "a single value"),
        ([1, 2], {"group": "d"}, "no column 'd'"),
        ([1, 2], {"group": "c", "time": "c"}, "Give one of"),
    ],
)
def test_a_column_that_cannot_split_is_named(cells, options, message):
    with pytest.raises(hr.DataError) as caught:
        hr.data.split({"c": cells}, 0.5, **options)
    assert message in str(caught.value)
