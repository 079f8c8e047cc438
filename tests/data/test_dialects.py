"""Rows are found in a CSV file as Python's own reader finds them, and with cells of any length."""

import csv
import io
import random

import pytest

from headrace.data.tables.text.dialects import UnclosedQuote, records


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONE])
def test_rows_and_lines_are_those_of_the_csv_module(quoting, strict):
    draw = random.Random(0)
    for _ in range(3000):
        mark = draw.choice(",|\t^")
        text = "".join(draw.choices(['"', '"', mark, "a", " ", "\n", "\r"], k=draw.randrange(14)))
        lines = list(io.StringIO(text, newline=""))
        reader = csv.reader(lines, delimiter=mark, quoting=quoting, strict=strict)
        found, last = records(lines, mark, quoting != csv.QUOTE_NONE, strict=strict), 0
        try:
            for cells in reader:
                assert next(found) == (last + 1, last := reader.line_num, cells)
        except csv.Error:
            with pytest.raises(UnclosedQuote) as caught:
                next(found)
            assert caught.value.line == last + 1
        assert next(found, None) is None


def test_a_long_cell_needs_no_limit_of_the_process_raised():
    limit = csv.field_size_limit()
    cell = "x" * (limit + 1)
    assert list(records([f'1,"{cell}\n', 'y"\n'], ",", True)) == [(1, 2, ["1", f"{cell}\ny"])]
    assert csv.field_size_limit() == limit
