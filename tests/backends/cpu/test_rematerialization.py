"""What a backward pass keeps of a layer, and what it computes again."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats


def block(x, up, down):
    hidden = x @ up
    return (hidden * (hr.erf(hidden / 2**0.5) + 1) * 0.5) @ down


@pytest.mark.parametrize(("rows", "erfs"), [(700, 2), (9, 1)])
def test_a_large_activation_is_kept_in_one_form(rows, erfs):
    def build(x, up, down):
        return hr.grad(hr.sum(block(x, up, down) ** 2), [x])[0]

    report = assert_backends_agree(build, floats(rows, 4), floats(4, 96), floats(96, 4))
    assert sum(step.ops.count("erf") for step in report.steps) == erfs


def test_a_variable_that_changes_meanwhile_is_read_as_it_was(backend):
    g, start, w = hr.Graph(), floats(700, 96), floats(96, 96) / 8
    v = g.variable("v", start)
    old = hr.identity(v)
    doubled = old * 2
    later = doubled @ w @ w @ w
    with g.control_dependencies([later]):
        changed = hr.assign(v, later)
    y = changed * doubled + old
    wanted = (2 * start @ w @ w @ w) * 2 * start + start
    np.testing.assert_allclose(g.run({}, y, backend=backend), wanted, atol=1e-3)
