"""`headrace run`: its inputs, what it prints and saves, and its errors."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

A, B = np.float32([[1, 2]]), np.int32(3)
PRINTED = ["a_out:0: float32[1, 2] [1 2]", "b_out:0: int32[] [3]"]


@pytest.fixture
def pair(echo_model):
    return echo_model(a=("float", [None, 2]), b=("int32", []))


@pytest.fixture
def files(headrace):
    np.save("a.npy", A.astype(">f8"))
    np.save("b=3.npy", B)
    np.savez("both.npz", a=A, b=B)
    np.savez_compressed("unnamed.npz", A)
    np.savez("other.npz", features=A)
    Path("a.json").write_text("[[1, 2]]")
    Path("both.JSON").write_text('{"a": [[1, 2]], "b:0": 3}', "utf-16")


@pytest.mark.parametrize(
    "inputs",
    [
        ["a=[[1,2]]", "b=3"],
        ['{"a": [[1, 2]], "b": 3}'],
        ["a=a.npy", "b:0=b=3.npy"],
        ["both.npz"],
        ["a=both.npz", "b=both.npz"],
        ["a=unnamed.npz", "b=3"],
        ["a=other.npz", "b=3"],
        ["a=a.json", "b=3"],
        ["both.JSON"],
    ],
)
def test_each_way_to_give_inputs(headrace, pair, files, inputs):
    assert headrace("run", pair, *inputs) == PRINTED


@pytest.mark.parametrize("given", ["b=3.npy", "3", "x=3"])
def test_a_single_input_needs_no_name(headrace, echo_model, files, given):
    assert headrace("run", echo_model(x=("int32", [])), given) == ["x_out:0: int32[] [3]"]


def test_fetches_need_only_their_own_inputs(headrace, pair, backend):
    options = ["--backend", backend, "--threads", 1, "--timeout", 60]
    assert headrace("run", pair, "b=3", "-f", "b_out", "--fetch", "b", *options) == [
        "b_out: int32[] [3]",
        "b: int32[] [3]",
    ]


def test_a_long_vector_of_scores_shows_its_top_classes(headrace, echo_model):
    scores = np.zeros((1, 1000))
    scores[0, [7, 500, 3, 999, 4]] = 0.5, 0.25, 0.125, 0.0625, 0.03125
    np.save("scores.npy", scores)
    head, *top = headrace("run", echo_model(x=("float", None)), "scores.npy")
    assert head == "x_out:0: float32[1, 1000] from 0 to 0.5"
    assert [line.strip() for line in top] == [
        "0.5  [7]",
        "0.25  [500]",
        "0.125  [3]",
        "0.0625  [999]",
        "0.03125  [4]",
    ]


def test_labels_name_the_top_classes_or_the_best_of_each_row(headrace, echo_model):
    model = echo_model(x=("float", None))
    Path("labels.txt").write_bytes("tabby cat\r\nœuf\r\n\r\n".encode("utf-8-sig"))
    one, two = (
        headrace("run", model, x, "--labels", "labels.txt") for x in ("[1,2]", "[[4,3],[5,6]]")
    )
    assert [" ".join(line.split()) for line in one[1:] + two[1:]] == [
        "2 [1] œuf",
        "1 [0] tabby cat",
        "row 0: 4 [0] tabby cat",
        "row 1: 6 [1] œuf",
    ]
    problem = headrace.error("run", model, "[1,2,3]", "--labels", "labels.txt")
    assert problem == "Error: There are 2 labels, but the results have 3 scores."


def test_results_are_saved(headrace, pair):
    inputs = ["a=[[1,2]]", "b=3"]
    assert headrace("run", pair, *inputs, "-o", "out.npz") == PRINTED
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["a_out:0"], A, strict=True)
        np.testing.assert_array_equal(saved["b_out:0"], B, strict=True)
    headrace("run", pair, *inputs, "-o", "out.json")
    assert json.loads(Path("out.json").read_text()) == {"a_out:0": [[1, 2]], "b_out:0": 3}
    headrace("run", pair, *inputs, "-f", "a_out", "--output", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), A, strict=True)


def test_strings_and_bfloat16_are_saved_without_pickling(headrace, echo_model):
    model, inputs = echo_model(file=("string", [1]), x=("bfloat16", [])), ['file=["é=1"]', "x=1.5"]
    for output in ("out.npz", "out.json"):
        headrace("run", model, *inputs, "-f", "file", "-f", "x", "-o", output)
    with np.load("out.npz") as saved:
        assert (saved["file"].tolist(), saved["x"]) == (["é=1".encode()], 1.5)
    assert json.loads(Path("out.json").read_text()) == {"file": ["é=1"], "x": 1.5}


@pytest.fixture
def broken_files(files):
    np.save("objects.npy", np.array([print]), allow_pickle=True)
    np.savez("objects.npz", a=np.array([print]))
    for name in ("a.npy", "both.npz", "a.json"):
        Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:-3])
    Path("empty.npy").touch()
    Path("deep.json").write_text("[" * 100_000)
    Path("table.csv").write_text("1,2")
    Path("folder.npy").mkdir()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs feeds that were not given: 'a:0' (float32[?, 2]), for 'a_out:0'; 'b:0'"),
        (["a.npy"], "has the inputs 'a:0', 'b:0', so name the tensor to feed, as in a:0="),
        (["a=missing.npy"], "'missing.npy' is neither a file nor a JSON value"),
        (["c=1"], "no tensor named 'c'"),
        (["b=1", "b:0=2"], "'b:0' is fed twice"),
        (["b=1.5"], "1.5 is not a whole number"),
        (["a=[1,2]"], "Add a batch axis"),
        (["a=[[1,null]]"], "missing or non-numeric values do not convert"),
        (["a_out=both.npz"], "'both.npz' has no array named 'a_out'. It has 'a', 'b'."),
        (["a=objects.npy"], "'objects.npy' is not a valid .npy file: Object arrays"),
        (["objects.npz"], "'objects.npz' is not a valid .npz file: Object arrays"),
        (["a=cut-a.npy"], "'cut-a.npy' is not a valid .npy file"),
        (["a=empty.npy"], "'empty.npy' is not a valid .npy file"),
        (["cut-both.npz"], "'cut-both.npz' is not a valid .npz file"),
        (["a=cut-a.json"], "line 1 column 6"),
        (["a=deep.json"], "'deep.json' is not a valid .json file"),
        (["a=table.csv"], "'table.csv' is not an image, and its name does not end in .npy"),
        (["a=."], "'.' is a folder. Give one image"),
        (["zzzz=1"], "no tensor named 'zzzz'. Its names include"),
        (["a=folder.npy"], "Cannot read 'folder.npy'"),
        (["both.npz", "-f", "a_ou"], "The nearest names are 'a_out"),
        (["both.npz", "--backend", "numpy", "--timeout", 0], "ended after its timeout of 0 s"),
        (["both.npz", "-o", "out.txt"], "must end in .npz, .npy or .json"),
        (
            ["both.npz", "-o", "out.npy"],
            "holds one array, but the results are 'a_out:0', 'b_out:0'",
        ),
        (["both.npz", "-o", "missing/out.npz"], f"Cannot write 'missing{os.sep}out.npz'"),
        (["both.npz", "--labels", "missing.txt"], "Cannot read 'missing.txt'"),
        (["both.npz", "--labels", "a.npy"], "'a.npy' is not UTF-8 text"),
    ],
)
def test_bad_input_gets_one_line(headrace, pair, broken_files, arguments, message):
    assert message in headrace.error("run", pair, *arguments)


def test_an_op_that_is_lacking_gets_one_line(headrace, echo_model):
    model = echo_model("Teleport", x=("float", []))
    assert "cannot run: Teleport at 'x_out'" in headrace.error("run", model, "1")
