"""The quick form of benchmarks/fuzz.py, and the faults that it found."""

import io
import random

import pytest

import headrace as hr
from fuzzing.seeds import SEEDS
from fuzzing.trials import WORD, outcome, seeds_of, write_model


# PyArrow prints this for a row that is both ragged and not UTF-8, before our own error is raised.
@pytest.mark.filterwarnings("ignore:Exception ignored in.*DelimitedFile.split")
@pytest.mark.parametrize("format", SEEDS)
def test_damage_raises_only_our_own_errors(format, tmp_path):
    rng = random.Random(0)
    recipes = [rng.randbytes(WORD * rng.choice([2, 2, 3])) for _ in range(40)]
    outcomes = {outcome(write_model(format, x, tmp_path / "model")[1]) for x in recipes}
    assert {"refused", "ran"} <= outcomes  # so some damage gets past the parser, and some does not


def with_number(data, at, number):
    return data[:at] + number.to_bytes(8, "little") + data[at + 8 :]


def test_heaps_on_which_the_hdf5_library_would_loop_for_ever():
    data = seeds_of("keras-h5")[0]["model.h5"]
    strings, names = data.index(b"GCOL"), data.index(b"HEAP")
    free, base = (int.from_bytes(data[names + i : names + i + 8], "little") for i in (16, 24))
    empty_object = with_number(with_number(data, strings + 16, 0), strings + 24, 0)
    for damaged in (empty_object, with_number(data, base + free, free)):
        with pytest.raises(hr.FormatError, match="heap"):
            hr.load(io.BytesIO(damaged))
