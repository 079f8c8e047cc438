"""Runs a check script with the readers and the NumPy back end already imported.

The checks fork a process for each case, and each would else spend most of its time on imports.
"""

import importlib
import pkgutil
import runpy
import sys

import headrace

for module in pkgutil.walk_packages(headrace.__path__, "headrace."):
    if (
        module.name.split(".")[1] in {"formats", "runtime", "loading"}
        or ".reference" in module.name
    ):
        importlib.import_module(module.name)

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
