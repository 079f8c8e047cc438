"""What `hr.compile` refuses, and the way out that it names."""

import re

import pytest
from click.testing import CliRunner

import headrace as hr
from headrace.backends.cpu.llvm.target import runnable_cpus
from headrace.cli.main import main


def test_steps_that_need_python_are_named_with_options_that_leave_them_out(tmp_path):
    g = hr.Graph()
    x = hr.negative(g.placeholder("x", "float32", [2, 2]), name="before")
    inverse = hr.linalg.inv(hr.linalg.inv(x, name="first") + 1, name="second")
    g.outputs = {"y": hr.negative(inverse)}
    with pytest.raises(hr.UnsupportedError) as error:
        hr.compile(g, tmp_path / "model")
    assert "At 'first' (solve), 'second' (solve): no code" in str(error.value)
    start, end = re.search(r"with --input (\S+) or .*? --fetch (\S+)", str(error.value)).groups()
    assert end == "before" and not list(tmp_path.iterdir())
    package = hr.compile(g, tmp_path / "model", inputs=start, cpu=runnable_cpus()[0])
    assert package.inputs == {start: "float32[2, 2]"}


def test_strings_lead_to_the_first_numbers_after_them(tmp_path):
    g = hr.Graph()
    text = hr.strings.lower(g.placeholder("text", "string", [None]), name="small")
    g.outputs = {"y": hr.strings.length(text, name="count") * 2}
    with pytest.raises(hr.UnsupportedError, match=r"(?s)'small'.*after them with --input count$"):
        hr.compile(g, tmp_path / "model")


def test_a_file_s_layer_is_left_out_whole_and_its_result_is_then_the_only_input(tmp_path):
    g = hr.Graph()
    text = g.placeholder("text", "string", [None])
    g.ir.origin = "'words' (TextVectorization)"
    ids = hr.negative(hr.strings.length(text, name="words/count"), name="words")
    g.ir.origin = None
    g.outputs = {"y": ids * 2}
    g.save(model := tmp_path / "model.hr")
    command = ["compile", str(model), "-o", str(tmp_path / "model"), "--cpu", runnable_cpus()[0]]
    assert CliRunner().invoke(main, command).output.endswith("with --input words\n")
    result = CliRunner().invoke(main, [*command, "--input", "words", "--shape", "2", "[3, 4]"])
    assert f"input: words {ids.dtype}[2]\n" in result.output


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("my-model", {}, "such as 'my_model'"),
        ("json", {}, "exists already"),
        ("model", {"cpu": "pentium"}, "must be arm64 or one of x86-64-v4"),
        ("model", {"cpu": ["arm64", "x86-64"]}, "one architecture"),
        ("model", {}, "rank of 'x'. Give its --shape"),
        ("model", {"shapes": {"x": "wide"}}, "must be a tuple of sizes"),
        ("model", {"shapes": {"x": [2]}, "example": {"x": [1]}}, r"must be float32\[2\]"),
        ("model", {"shapes": {"x": [2]}, "fetches": "items"}, "list of float32.* --fetch"),
    ],
)
def test_bad_requests(tmp_path, folder, options, message):
    g = hr.Graph()
    g.outputs = {"y": -g.placeholder("x", "float32", None)}
    g.tensor_list("float32", 2, name="items")
    with pytest.raises(hr.Error, match=message):
        hr.compile(g, tmp_path / folder, **options)
    assert not list(tmp_path.iterdir())


def test_a_fixed_size_holds_for_all_inputs_that_share_it(tmp_path):
    g = hr.Graph()
    a, b = (g.placeholder(name, "float32", ["batch", None]) for name in "ab")
    g.outputs = {"a2": -a, "b2": -b}
    with pytest.raises(hr.FeedError, match="'batch' is 4 in the feed for 'a', but 5 in that for"):
        hr.compile(g, tmp_path / "model", shapes={"a": [4, None], "b": [5, 1]})
    with pytest.raises(hr.FeedError, match=r"'b' must be float32\[4, \?\]"):
        hr.compile(g, tmp_path / "model", shapes={"a": [4, None]}, example={"b": [[1.0]]})
