"""Names, arrays and shapes in a .fb file, and the files that are refused."""

import contextlib
import io
import zipfile

import ml_dtypes
import numpy as np
import pytest

import headrace as hr
from formats.samediff.writing import File, array, flat_buffer

WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)


def dense():
    file = File()
    file.op("mmul", "product:1", file.placeholder("in", [5, 3]), file.variable("w", WEIGHTS))
    file.op("add", "out", "product:1", file.constant("b", np.float32([1, 2])))
    return file


def test_tensors_have_the_names_of_the_variables(load, tmp_path):
    load(dense()).save(tmp_path / "again.hr")
    for g in (load(dense()), hr.load(tmp_path / "again.hr")):
        assert (list(g.inputs), list(g.outputs), list(g.variables)) == (["in"], ["out"], ["w"])
        assert g.run({"product:1": [[1, 1]]}, "out", backend="numpy").tolist() == [[2, 3]]
        assert "out:0" not in g


def test_a_placeholder_keeps_only_the_sizes_that_the_graph_needs(load):
    g = load(dense())
    assert g["in"].shape == (None, 3)
    assert g.run({"in": [[1, 1, 1]]}, "out", backend="numpy").tolist() == [[7, 11]]


def holding(stored, dtype="float32"):
    file = File()
    file.constant("c", np.zeros((), "f4"))
    file.variables["c"] |= {
        2: np.int8(dtype) if isinstance(dtype, int) else array(np.zeros((), dtype))[2],
        4: stored,
    }
    return file


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i8", "f2", "f8", ml_dtypes.bfloat16])
def test_arrays(load, dtype, order):
    expected = WEIGHTS.astype(dtype)
    found = load(holding(array(expected, order), dtype))["c"].value
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_a_little_endian_array(load):
    stored = array(WEIGHTS) | {1: WEIGHTS.astype("<f4").ravel().view("u1"), 3: np.int8(0)}
    assert load(holding(stored))["c"].value.tolist() == WEIGHTS.tolist()


def test_an_empty_array_may_misstate_its_rank_and_dtype(load):
    found = load(holding({0: np.int64([0, 8, 1, 99]), 2: np.int8(6)}, "int32"))["c"].value
    assert (found.shape, found.dtype) == ((0,), np.int32)


def strings(offsets):
    data = np.frombuffer(offsets.tobytes() + "aé".encode(), "u1")
    return holding({0: np.int64([1, 2, 1, 0, 1, 99]), 1: data, 2: np.int8(50)}, 50)


@pytest.mark.parametrize("offsets", [np.array([0, 1, 3], "<i8"), np.array([2, 0, 1, 3], ">i8")])
def test_both_layouts_of_strings(load, offsets):
    assert load(strings(offsets))["c"].value.tolist() == [b"a", "é".encode()]


def zipped(*names):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "SDNB")
    return data.getvalue()


def changed(variable, slots):
    file = dense()
    file.variables[variable] |= slots
    return file


def circular():
    file = File()
    file.op("neg", "a", file.op("neg", "b", "a"))
    return file


def with_loss(name):
    file = dense()
    file.losses = [name]
    return file


REFUSED = {
    r"newer \.sdnb container": b"SDNB" + bytes(60),
    r"newer \.sdz container": zipped("model.shard0-of-1.sdnb"),
    "MultiLayerNetwork": zipped("configuration.json", "coefficients.bin"),
    "older schema of 2018": flat_buffer({1: [{1: "w", 4: np.int32(-1)}], 2: [{1: "op"}]}),
    "'c': the dtype FLOAT8": holding(array(WEIGHTS), 2),
    "'w': its kind, SEQUENCE": changed("w", {6: np.int8(4)}),
    "'in': it has no value": changed("in", {6: np.int8(0)}),
    "'w' must be the name of one variable": changed("b", {1: "w"}),
    "no op gives the variable 'b'": changed("b", {6: np.int8(2)}),
    "its loss 'cost' is no variable": with_loss("cost"),
    "cycle": circular(),
    "does not describe an array": holding(array(WEIGHTS) | {0: np.int64([2, 3])}),
    r"do not fill \[3, 2\]": holding(array(WEIGHTS) | {0: np.int64([2, 3, 2, 3, 1, 0, 1, 99])}),
    r"do not fill \[99999\]": holding(array(WEIGHTS) | {0: np.int64([1, 99999, 0, 0, 1, 99])}),
    "do not hold 2 strings": strings(np.array([0, 1, 9], "<i8")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_is_refused_in_one_line(load, message):
    with pytest.raises(hr.FormatError, match=message) as caught:
        load(REFUSED[message])
    assert "\n" not in str(caught.value)


def test_a_file_that_is_cut_off_is_refused(load):
    data = dense().bytes()
    for length in range(1, len(data) - 8, 7):  # the last bytes are padding
        with pytest.raises(hr.FormatError):
            load(data[:length])
    with pytest.raises(hr.FormatError, match="cut off or damaged: it has 200 bytes"):
        load(data[:200])


def test_damage_raises_only_our_errors(load):
    data, rng, loaded = dense().bytes(), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 127, 128, 255])
        with contextlib.suppress(hr.Error):
            load(bytes(damaged)).run({"in": np.ones((5, 3))}, backend="numpy")
            loaded += 1
    assert 0 < loaded < 150
