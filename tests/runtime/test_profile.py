"""`g.profile`: what each step did, and the Chrome trace."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import headrace as hr
from comparing import floats
from headrace.cli.main import main


def dense():
    g = hr.Graph()
    hr.tanh(g.placeholder("x", "float32", [None, 5]) @ g.variable("w", floats(5, 3)), name="y")
    return g


def looping():
    """Doubles x as often as n says."""
    g = hr.Graph()
    x, n = g.placeholder("x", "float32", [None]), g.placeholder("n", "int32", [])
    _, y = hr.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * 2), (0, x))
    return g.profile({x: floats(100), n: 7}, y, runs=3)


def test_a_fused_step_counts_the_work_of_all_its_nodes():
    profile = dense().profile({"x": floats(4, 5)}, runs=2, threads=1)
    (step,) = profile.steps
    assert (profile.runs, profile.threads, step.calls) == (2, 1, 1)
    assert step.flops == 2 * 4 * 5 * 3 + 4 * 3
    assert step.bytes == 4 * (4 * 5 + 5 * 3 + 4 * 3)
    assert step.gflops_per_s == pytest.approx(step.flops / (step.ms / 1e3) / 1e9)
    assert "matmul + tanh -> float32[4, 3]" in str(profile)


def test_a_convolution_and_a_lookup_count_only_what_they_touch():
    g = hr.Graph()
    x, rows = g.placeholder("x", "float32", [1, 6, 6, 2]), g.placeholder("rows", "int32", [3])
    fetches = (
        hr.nn.conv(x, floats(3, 3, 2, 4), padding="valid"),
        hr.take(floats(900, 8), rows, axis=0),
    )
    feeds = {x: floats(1, 6, 6, 2), rows: np.int32([0, 5, 9])}
    steps = {step.ops[0]: step for step in g.profile(feeds, fetches, runs=1).steps}
    assert steps["conv"].flops == 2 * (4 * 4 * 4) * (3 * 3 * 2)
    assert (steps["gather"].flops, steps["gather"].bytes) == (0, 2 * 3 * 8 * 4 + 3 * 4)


def test_steps_in_a_loop_add_up_their_calls():
    profile = looping()
    (doubling,) = (step for step in profile.steps if step.ops == ("multiply",))
    assert (doubling.depth, doubling.calls, doubling.flops) == (1, 7, 700)
    assert 0 < doubling.ms <= profile.ms


def test_the_trace_nests_a_body_under_its_loop(tmp_path):
    looping().save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    inner = [event for event in events if event["args"]["depth"]]
    loop = events[events.index(inner[0]) - 1]
    assert len(inner) >= 2 and all(event["ph"] == "X" for event in events)
    end = loop["ts"]
    for event in inner:
        assert event["ts"] == pytest.approx(end)
        end = event["ts"] + event["dur"]
    assert end <= loop["ts"] + loop["dur"] + 1e-9


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(hr.GraphError, match="runs must be"):
        dense().profile({"x": floats(1, 5)}, runs=0)
    with pytest.raises(hr.FormatError, match="Cannot save"):
        looping().save_trace(tmp_path / "missing" / "trace.json")


def test_the_command_profiles(tmp_path):
    dense().save(model := tmp_path / "model.hr")
    command = ["bench", str(model), "--runs", "2", "--profile"]
    assert "GFLOP/s" in CliRunner().invoke(main, command).output
    result = CliRunner().invoke(main, [*command, "--json", "--trace", str(tmp_path / "t.json")])
    assert json.loads(result.output)["profile"]["steps"][0]["flops"] == 2 * 5 * 3 + 3
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert "Only the native" in CliRunner().invoke(main, [*command, "--backend", "numpy"]).output
