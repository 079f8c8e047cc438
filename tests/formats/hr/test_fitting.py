"""A file that was saved in mid-fit goes on training."""

from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import as_bytes, document_of, load_bytes, with_document

FILE = Path(__file__).with_name("fixtures") / "fitting.hr"


def test_the_fixture_takes_its_second_step():
    g = hr.load(FILE)
    # After the first step the offset and its velocity are -1, and the mean is half of 2.
    assert (g["norm/beta"].value, g["norm/moving_mean"].value, g.progress) == (-1, 1, (1, 1))
    history = hr.fit(g, {"in": np.float32([[1], [3]])}, progress=False, backend="numpy")
    # The outputs are -2 and 0. The gradient is 1 from the mean, -0.5 from them and -0.125 from L1.
    assert history["penalty"] == [0.25 * 4 / 2 + 0.125]
    assert g["norm/beta"].value == pytest.approx(-1 - 0.5 - 0.5 * 0.375)
    assert g["norm/moving_mean"].value == 1.5


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": 3},
        {"l1": "much"},
        {"columns": [["in", "nowhere"]]},
        {"state": {"step": -1}},
        {"losses": [{"output": "x"}]},
    ],
)
def test_a_malformed_set_up_is_named(change):
    data = as_bytes(hr.load(FILE))
    document = document_of(data)
    document["fit"] |= change
    with pytest.raises(hr.FormatError, match="its training set-up"):
        load_bytes(with_document(data, document))
