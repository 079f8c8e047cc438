import json

import pytest
from click.testing import CliRunner

from headrace.cli.main import main
from headrace.formats.catalogue import FORMATS


def test_each_format_is_listed_by_family(headrace):
    lines = headrace("ops")
    assert [line.partition(":")[0] for line in lines if line[:1].isalpha()] == list(FORMATS)
    assert any(line.startswith("  convolution: Conv1D, Conv1DTranspose, ") for line in lines)


def test_one_format_as_json(headrace):
    (listed,) = json.loads("".join(headrace("ops", "TensorFlow", "--json"))).values()
    assert {"Enter", "Exit", "While"} <= set(listed["read"]["control"])
    assert all(name.isidentifier() for names in listed["read"].values() for name in names)
    assert any("PyFunc" in names for names in listed["lacking"].values())


def test_an_unknown_format_is_answered_with_the_known_ones():
    result = CliRunner().invoke(main, ["ops", "caffe"])
    assert result.exit_code == 2 and "'tensorflow'" in result.stderr


@pytest.mark.parametrize("support", FORMATS.values(), ids=FORMATS)
def test_the_lists_agree(support):
    assert not {name for names in support.lacking.values() for name in names} & set(support.read)
    assert set(support.checked or ()) <= set(support.read)
