"""Running totals, scatters and binary search as generated code."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats, integers
from headrace.ops.operands import apply
from headrace.ops.reduce.cumulative import Cumulative


@pytest.mark.parametrize(
    ("op", "x", "open_axes"),
    [
        (Cumulative("sum", -1), floats(3, 70), (1,)),
        (Cumulative("sum", 1, True, True), floats(2, 5, 83), ()),
        (Cumulative("sum", 0, True), floats(400, 150, dtype="float64"), (0, 1)),
        (Cumulative("prod", 0, False, True), integers(4, 17, dtype="int8"), ()),
        (Cumulative("prod", 0), floats(0, 3), (0,)),
    ],
)
def test_running_totals(op, x, open_axes):
    assert_backends_agree(lambda x: apply(op, x + x), x, open_axes=open_axes)


@pytest.mark.parametrize("reduce", [hr.segment_sum, hr.segment_mean, hr.segment_max])
def test_segments(reduce):
    ids = abs(integers(40))
    assert_backends_agree(reduce, floats(40, 19), ids, open_axes=(0,))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [30, 70])  # a short row is searched by comparing with all of it
def test_binary_search_with_ties_and_nan(side, length):
    rows, values = (np.where(x > 7, np.nan, x) for x in (integers(2, length), integers(2, 300)))

    def build(rows, values):
        return hr.searchsorted(rows, values, side=side)

    assert_backends_agree(build, np.sort(rows), values, open_axes=(1,))


def test_a_bitcast_is_a_view_that_is_not_overwritten():
    def build(x):
        doubled = x + x
        parts = hr.bitcast(doubled, "uint16")
        return hr.bitcast(~parts, "int32") + hr.bitcast(doubled, "int32")

    assert_backends_agree(build, floats(5, 9), open_axes=(0,))
