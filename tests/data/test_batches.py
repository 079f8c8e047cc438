"""Arrays and streams as batches: their order, resuming, splitting, and bad input."""

import contextlib
import sys
import threading

import numpy as np
import pytest

import headrace as hr
from headrace.data.opening import as_source
from headrace.data.source import Epoch, Form

X = np.arange(2000, dtype=np.float32).reshape(100, 20)
N = np.arange(100)


def read(data, size=32, epoch=None, columns=None):
    source = as_source(data)
    return list(source.batches(dict.fromkeys(columns or source.columns, Form()), size, epoch))


def joined(batches, column="n"):
    return np.concatenate([batch[column] for batch in batches]).tolist()


class Tens:
    """A stream that refills one buffer, and counts its passes."""

    passes = 0

    def __iter__(self):
        self.passes += 1
        buffer = np.empty(10, int)
        for start in range(0, 100, 10):
            buffer[:] = N[start : start + 10]
            yield {"n": buffer}


@pytest.fixture(params=["memory", "mapped", "wide"])
def arrays(request, tmp_path):
    if request.param == "mapped":
        np.save(tmp_path / "x.npy", X)
        return {"x": np.load(tmp_path / "x.npy", mmap_mode="r"), "n": N}
    return {"x": np.tile(X, (1, 2000)) if request.param == "wide" else X, "n": N}


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [x for x in threading.enumerate() if x.name.startswith("headrace-data")]


def test_rows_come_in_order_with_a_short_last_batch(arrays):
    batches = read(arrays)
    assert [len(batch["x"]) for batch in batches] == [32, 32, 32, 4]
    assert joined(batches) == N.tolist()
    assert type(batches[0]["x"]) is np.ndarray


@pytest.mark.parametrize("size", [1, 7, 32, 500])
def test_a_shuffle_keeps_rows_whole_and_can_be_resumed(arrays, size):
    batches = read(arrays, size, Epoch(3, seed=5))
    order = joined(batches)
    assert sorted(order) == N.tolist() != order
    assert all((batch["x"][:, 0] == 20 * batch["n"]).all() for batch in batches)
    resumed = read(arrays, size, Epoch(3, seed=5, start=2))
    assert [x["n"].tolist() for x in resumed] == [x["n"].tolist() for x in batches[2:]]


def test_each_seed_and_epoch_has_its_own_order():
    orders = {tuple(joined(read({"n": N}, 32, Epoch(e, s)))) for e in range(3) for s in (0, 1, -1)}
    assert len(orders) == 9


def test_a_scalar_goes_with_every_batch():
    assert [x["keep"] for x in read({"keep": 0.5, "n": N}, 50, Epoch())] == [0.5, 0.5]


def test_strings_are_not_altered():
    assert joined(read({"n": [b"a\0", b"b"]})) == [b"a\0", b"b"]


def test_a_stream_keeps_its_batches_and_is_read_once_a_pass():
    tens = Tens()
    source = as_source(tens)
    assert joined(read(source)) == N.tolist()
    assert joined(read(source, epoch=Epoch(start=8))) == N[80:].tolist()
    assert tens.passes == 2


def test_an_iterator_serves_for_one_pass():
    source = as_source(iter(Tens()))
    source.require_passes(1)
    with pytest.raises(hr.DataError, match="generator, which can be read only once, but 2 passes"):
        source.require_passes(2)
    assert joined(read(source)) == N.tolist()
    with pytest.raises(hr.DataError, match="only once"):
        read(source)


def test_the_next_batch_is_made_while_this_one_is_in_use():
    made = threading.Event()

    def batches():
        yield {"n": N}
        made.set()
        yield {"n": N}

    with contextlib.closing(as_source(batches()).batches({"n": Form()}, 1)) as reading:
        next(reading)
        assert made.wait(60)


def test_an_exception_comes_after_the_batches_before_it():
    def failing():
        yield from Tens()
        raise ZeroDivisionError

    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(as_source(failing()).batches({"n": Form()}, 1))
    assert len(seen) == 10


def test_leaving_early_ends_the_stream():
    ended = []

    class Endless:
        def __iter__(self):
            try:
                while True:
                    yield {"n": N}
            finally:
                ended.append(True)

    with contextlib.closing(as_source(Endless()).batches({"n": Form()}, 1)) as reading:
        next(reading)
    assert ended


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.25, 1 / 3, 0.5, 0.8])
def test_a_split_is_the_same_for_arrays_and_streams(fraction):
    kept, held = (joined(read(part)) for part in hr.data.split({"n": N}, fraction, seed=4))
    assert sorted(kept + held) == N.tolist()
    assert abs(len(held) - 100 * fraction) < 1
    assert [joined(read(x)) for x in hr.data.split(Tens(), fraction, seed=4)] == [kept, held]


def test_every_row_is_as_likely_to_be_held_out():
    held = [hr.data.split({"n": N}, 0.2, seed=seed)[1].whole("n") for seed in range(500)]
    counts = np.bincount(np.concatenate(held), minlength=100)
    assert counts.min() > 65 and counts.max() < 135  # 100, with a deviation of 9


@pytest.mark.parametrize("data", [{"n": N}, Tens()])
def test_a_part_can_be_split_again(data):
    rest, test = hr.data.split(data, 0.2)
    parts = [joined(read(x, epoch=Epoch())) for x in (*hr.data.split(rest, 0.25), test)]
    assert [len(part) for part in parts] == [60, 20, 20]
    assert len(set().union(*parts)) == 100


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X}, "The data has no column 'n'. It has 'x'"),
        ({"x": X, "n": N[:99]}, "unequal numbers of rows: 'x' has 100, 'n' has 99"),
        ({"n": []}, "no rows"),
        ({}, "no rows"),
        ([], "no rows"),
        (iter([]), "used up"),
        ([{"n": N}, {"x": X}], "Batch 1 has no column 'n'"),
        ([{"n": N}, {"n": N, "x": X[:5]}], "Batch 1 has columns with unequal"),
        ([(X, N, N, N)], "Batch 0 is a tuple, but a batch is a dict"),
        (X, "must be a dict of arrays.* not ndarray"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(hr.DataError, match=message):
        read(data, columns=["n"])


def test_bad_options_are_named():
    with pytest.raises(hr.DataError, match="batch_size must be a positive integer, not 0"):
        read({"n": N}, 0)
    with pytest.raises(hr.DataError, match="between 0 and 1, not 20"):
        hr.data.split({"n": N}, 20)
    with pytest.raises(hr.DataError, match=r"2 rows at 0\.001 leaves none to hold out"):
        hr.data.split({"n": N[:2]}, 0.001)
    with pytest.raises(hr.DataError, match="only once"):
        hr.data.split(iter(Tens()), 0.5)


def test_a_mistyped_path_is_reported_rather_than_the_missing_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "headrace.data.tables.batching", None)  # it cannot be imported
    with pytest.raises(hr.DataError, match=r"No file or folder matches .*fotos"):
        hr.data.split(tmp_path / "fotos", 0.2)
