"""`headrace convert`."""

import os
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

DIGITS = Path(__file__).parents[2] / "examples" / "digits"


@pytest.fixture
def chain(headrace):
    g = hr.Graph()
    a, b = (g.placeholder(name, "float32", [None]) for name in "ab")
    total = hr.add(hr.negative(a, name="minus"), b, name="a,b")
    hr.multiply(total, g.variable("w", 3.0), name="y")
    g.save("chain.hr")
    return "chain.hr"


def test_a_converted_model_runs_as_the_first_did(headrace):
    headrace("convert", DIGITS / "digits.pb", "digits.hr")
    image = DIGITS / "sample.png", "--pixel-range", "0..1"
    assert headrace("run", "digits.hr", *image) == headrace("run", DIGITS / "digits.pb", *image)
    assert headrace("inspect", "digits.hr") == headrace("inspect", DIGITS / "digits.pb")


@pytest.mark.parametrize("inputs", [["--inputs", "minus,b"], ["--inputs=minus", "--inputs=b"]])
def test_inputs_cut_off_what_comes_before(headrace, chain, inputs):
    assert headrace("convert", chain, "part.hr", *inputs) == ["inputs: minus, b", "outputs: y"]
    part = hr.load("part.hr")
    assert "a" not in part
    np.testing.assert_equal(part.run({"minus": [1.0], "b": [2.0]}), {"y": [9]})


def test_outputs_cut_off_what_comes_after_even_in_place(headrace, chain):
    assert headrace("convert", chain, chain, "--outputs", "a,b") == ["inputs: a, b", "outputs: a,b"]
    part = hr.load(chain)
    assert not part.variables
    np.testing.assert_equal(part.run({"a": [1.0], "b": [5.0]}), {"a,b": [4]})


def test_ops_that_are_lacking_are_kept_and_named(headrace, echo_model):
    lines = headrace("convert", echo_model("Mystery", x=("float", [2])), "m.hr")
    assert lines[-1] == "ops that loading must supply: Mystery"
    assert hr.load("m.hr", custom={"Mystery": hr.negative}).run({"x": [1, 2]}, "x_out")[1] == -2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.pb"], "cannot create '.pb' files"),
        (["m.hr", "--outputs", "z"], "no tensor named 'z'"),
        (["m.hr", "--inputs", "minus"], "'b'"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(headrace, chain, arguments, message):
    assert message in headrace.error("convert", chain, *arguments)
    assert os.listdir() == [chain]


@pytest.mark.parametrize("target", ["digits.onnx", "digits.hr"])
def test_verify_compares_the_two_models(headrace, target):
    lines = headrace("convert", DIGITS / "digits.pb", target, "--verify")
    assert lines[-1].startswith("verified on 2 samples")
    lines = headrace("convert", target, target, "--verify", "--sample", DIGITS / "sample.png")
    assert lines[-1].startswith("verified on 1 sample:")


def test_verify_fails_where_the_answers_differ(headrace):
    g = hr.Graph()
    hr.random.uniform(hr.shape(g.placeholder("x", "float32", [None, 5])), name="noise")
    g.save("noise.hr")
    line = headrace.error("convert", "noise.hr", "noise.onnx", "--verify")
    assert "its 'noise': 5 of 5 values differ" in line


def test_verify_draws_the_words_of_a_table(headrace):
    g = hr.Graph()
    hr.Table.of_positions(g.constant(["a", "b"])).lookup(g.placeholder("x", "string", [None]), -1)
    g.save("table.hr")
    assert headrace("convert", "table.hr", "table.onnx", "--verify")[-1].endswith("difference is 0")


def test_verify_asks_for_an_input_that_it_cannot_draw(headrace, echo_model):
    model = echo_model(x=("float", None))
    assert "--sample" in headrace.error("convert", model, "m.onnx", "--verify")
    assert not os.path.exists("m.onnx")
    assert "verified" in headrace("convert", model, "m.onnx", "--verify", "--sample=[[1]]")[-1]
