import importlib
import re
import shlex
import tomllib
from pathlib import Path

import pytest

import headrace as hr
from headrace.errors import extra

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
DECLARED = PROJECT["project"]["optional-dependencies"]


def requirements(name):
    for x in DECLARED[name]:
        included = re.fullmatch(r"headrace\[(\w+)\]", x)
        yield from requirements(included[1]) if included else [x]


@pytest.mark.parametrize("name", sorted(DECLARED.keys() - {"dev", "docs"}))
def test_a_missing_extra_is_named_with_a_command_that_installs_its_requirements(name):
    with pytest.raises(hr.UnsupportedError) as caught, extra(name, "This"):
        importlib.import_module("no_such_package")
    message, _, arguments = str(caught.value).partition("pip install ")
    assert "This needs the package 'no_such_package'" in message and f"'{name}' extra" in message
    assert shlex.split(arguments) == list(requirements(name))


def test_a_module_of_our_own_is_not_called_an_extra():
    with pytest.raises(ModuleNotFoundError), extra("plot", "Plotting"):
        importlib.import_module("headrace.no_such_module")
