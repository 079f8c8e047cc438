"""The public docstrings name their parameters, and their examples give what they say."""

import doctest
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from public_names import namespaces

EXAMPLES = Path(__file__).parents[1] / "examples"
ENTRIES = {f"{title}.{x.name}": x for title, entries in namespaces().items() for x in entries}


def having(text):
    return [name for name, entry in ENTRIES.items() if text in entry.docstring]


@pytest.mark.parametrize("name", having(">>>"))
def test_example(name, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")  # Windows needs a privilege for a link
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "hr": hr}
    test = doctest.DocTestParser().get_doctest(ENTRIES[name].docstring, names, name, None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(test).failed


@pytest.mark.parametrize("name", having("\nArgs:\n"))
def test_args_names_the_parameters(name):
    entry = ENTRIES[name]
    section = re.search(r"^Args:\n((?: .*\n?|\n)*)", entry.docstring, re.MULTILINE)[1]
    labels = re.findall(r"^    (\S.*?):", section, re.MULTILINE)
    documented = [x.lstrip("*") for label in labels for x in label.split(", ")]
    assert sorted(documented) == sorted(entry.signature.parameters)
