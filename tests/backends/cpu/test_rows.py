"""Passes over rows that run as one kernel."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats


def normalised(x):
    return hr.nn.layer_norm(x, scale=floats(x.shape[-1]), offset=floats(x.shape[-1]))


@pytest.mark.parametrize(("shape", "open_axes"), [((1, 16), ()), ((3, 47, 70), (0, 1))])
def test_layer_norm_with_its_residual_is_one_step(shape, open_axes):
    plan = assert_backends_agree(
        lambda x: normalised(x + x * x), floats(*shape), open_axes=open_axes
    )
    assert len(plan.steps) <= 2 and sum("mean" in step.ops for step in plan.steps) == 1


@pytest.mark.parametrize(
    "build",
    [
        hr.nn.log_softmax,
        lambda x: x * hr.mean(x * x, (1, 2), keepdims=True) ** -0.3 * floats(5, 1, 1),
        lambda x: (x > hr.max(x, -1, keepdims=True) / 2).astype("int8"),
        # Totals that lose their axis, and operands that repeat within a row, fit no chain.
        lambda x: x - hr.sum(x, -1)[0] + hr.sum(x, -1, keepdims=True),
        lambda x: (x - hr.mean(x, (1, 2), keepdims=True)) * floats(17),
    ],
)
def test_other_chains_keep_their_values(build):
    assert_backends_agree(build, floats(5, 17, 17))


def test_what_lies_between_the_passes_can_be_fetched_and_differentiated():
    g, values = hr.Graph(), floats(70, 33).astype(np.float64)
    x = g.placeholder("x", "float64", [None, 33])
    centred = x - (mean := hr.mean(x, -1, keepdims=True))
    y = centred / (spread := hr.sqrt(hr.mean(centred * centred, -1, keepdims=True)))
    assert len(g.explain(None, [mean, centred, spread, y]).steps) == 1
    results = g.run({x: values}, [mean, centred, spread, y, *hr.grad(hr.sum(y * x), [x])])

    centre, deviation = values.mean(-1, keepdims=True), values.std(-1, keepdims=True)
    scores = (values - centre) / deviation  # sum(y * x) is n times the deviation
    expected = centre, values - centre, deviation, scores, scores
    for actual, right in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, right, atol=1e-12)


def test_totals_do_not_overwrite_an_operand_that_all_rows_share():
    def build(x, weights):
        computed = hr.flip(weights)
        return hr.sum((x - hr.mean(x, -1, keepdims=True)) * computed, -1)

    plan = assert_backends_agree(build, floats(32, 32), floats(32))
    assert plan.steps[-1].ops == ("mean", "subtract", "multiply", "sum")


@pytest.mark.parametrize("length", [16, 33])
def test_the_gradient_of_a_layer_norm_chains_its_sums_over_each_row(length):
    def build(x, scale):
        y = hr.nn.layer_norm(x @ np.eye(length), scale=scale, offset=0.5)
        return hr.grad(hr.sum(hr.sin(y)), [x])[0]

    x, scale = floats(3, 5, length, dtype="float64"), floats(length, dtype="float64")
    report = assert_backends_agree(build, x, scale, open_axes=[0, 1], tolerance=1e-12)
    summing = [step for step in report.steps if "sum" in step.ops]
    assert {step.kernels for step in summing} == {("RowPasses(float64)",)}
