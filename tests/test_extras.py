import importlib

import pytest

import headrace as hr
from headrace.errors import extra


def test_a_missing_extra_is_named_with_its_install_command():
    message = r"Plotting needs the package 'no_such_plotter'.*pip install 'headrace\[plot\]'"
    with pytest.raises(hr.UnsupportedError, match=message), extra("plot", "Plotting"):
        importlib.import_module("no_such_plotter")


def test_a_module_of_our_own_is_not_called_an_extra():
    with pytest.raises(ModuleNotFoundError), extra("plot", "Plotting"):
        importlib.import_module("headrace.no_such_module")
