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
MAIN = {
    "hr": "load fit fit_batch predict evaluate grad custom_gradient compile numpy_function cond "
    "switch while_loop scan Graph Ragged Sparse Table",
    "hr.Graph": "run run_async run_with_gradients function save placeholder variable constant "
    "set_value infer explain profile warm",
    "hr.data": " ".join(hr.data.__all__),
    "hr.edit": " ".join(hr.edit.__all__),
    "hr.debug": "check diff view",
    "hr.prep": "analyze apply bucketize scale_to_z_score vocabulary",
    "hr.layers": "dense conv lstm embedding multi_head_attention",
    "hr.loss": "sparse_softmax_cross_entropy squared_error",
    "hr.optim": "Adam SGD",
    "hr.strings": "tokenizer",
}


def having(text):
    return [name for name, entry in ENTRIES.items() if text in entry.docstring]


def test_every_public_name_has_a_docstring():
    assert not [name for name, entry in ENTRIES.items() if not entry.docstring]


def test_the_main_functions_have_arguments_and_an_example():
    main = {f"{owner}.{name}" for owner, names in MAIN.items() for name in names.split()}
    assert not main - set(having("\nArgs:\n"))
    assert not main - set(having("\nExample:\n    >>> "))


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
