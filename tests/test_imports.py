"""The shape of the source tree: no circles of imports, and no crowded folder."""

import graphlib
from collections import Counter
from pathlib import Path

import grimp
import pytest

import headrace


@pytest.fixture(scope="module")
def imports():
    """Those that run, at the top of a file or within a function."""
    return grimp.build_graph("headrace", exclude_type_checking_imports=True, cache_dir=None)


def test_no_files_import_each_other_in_a_circle(imports):
    needs = {x: imports.find_modules_directly_imported_by(x) for x in imports.modules}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))


def test_ops_name_the_functional_layer_only_in_annotations(imports):
    assert not imports.find_shortest_chains("headrace.ops", "headrace.functional")


def test_no_folder_has_more_than_twenty_modules():
    modules = Path(headrace.__file__).parent.rglob("*.py")
    counts = Counter(path.parent for path in modules if path.name != "__init__.py")
    assert not {folder: count for folder, count in counts.items() if count > 20}
