"""The guide's examples give what it says."""

import doctest
from pathlib import Path


def test_the_guide(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    failed, attempted = doctest.testfile("docs/guide.md", module_relative=False)
    assert attempted and not failed
