"""What was written once stays readable, and the table, the ops and the docs agree."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from every_op import CLASSES, FUNCTIONS
from formats.hr.saved import as_bytes, document_of
from headrace.formats.hr.table import OPS
from headrace.ir.op import Op
from headrace.ops.elementwise.family import Function
from headrace.ops.foreign import NumpyCall
from headrace.ops.state.variables import Read

FIXTURES = Path(__file__).with_name("fixtures")
DOCS = Path(__file__).parents[3] / "docs" / "reference" / "ops" / "hr.md"
CUSTOM = {"roll": hr.numpy_function(np.roll), "Scale": lambda x, *, factor: x * factor}


def test_a_file_of_version_1_gives_its_answers(backend):
    g = hr.load(FIXTURES / "version_1.hr", custom=CUSTOM)
    with np.load(FIXTURES / "version_1.npz") as arrays:
        answers = dict(arrays)
    results = g.run({name: answers.pop(name) for name in g.inputs}, backend=backend)
    assert results.keys() == answers.keys()
    for name, answer in answers.items():
        if answer.dtype.kind in "fc":
            np.testing.assert_allclose(results[name], answer, 1e-5, 1e-6, err_msg=name, strict=True)
        else:
            assert results[name].tolist() == answer.tolist(), name


def test_a_file_of_version_1_is_written_again_as_the_same_graph():
    data = (FIXTURES / "version_1.hr").read_bytes()
    with pytest.warns(UserWarning, match="'roll'"):
        written = document_of(as_bytes(hr.load(FIXTURES / "version_1.hr")))
    written.pop("annotations", None)
    assert written == document_of(data)


def test_the_fixtures_use_every_op():
    documents = [document_of(path.read_bytes()) for path in FIXTURES.glob("*.hr")]
    used = {node["op"] for document in documents for node in document["nodes"]}
    assert used | set(FUNCTIONS) == set(OPS)  # a function is only its name, which the docs pin


def test_every_op_has_an_entry():
    bases = {x for x in CLASSES if x.__subclasses__()}
    families = {x for x in bases if "__dataclass_fields__" not in vars(x) or x.infer is Op.infer}
    # Only plans hold a Read, a NumpyCall is written without its code, and functions are listed.
    classes = CLASSES - {*families, Read, NumpyCall, Function}
    functions = set(FUNCTIONS.values())
    keys = [entry.key for entry in OPS.values()]
    assert len(functions) > 40 and len(set(keys)) == len(keys)
    assert classes | functions <= {key[0] if isinstance(key, tuple) else key for key in keys}


@pytest.mark.parametrize("name", [name for name in OPS if isinstance(OPS[name].key, tuple)])
def test_every_field_of_an_op_is_written(name):
    worked_out = {"name", "reason", "expander"} if OPS[name].make else {"results", "type"}
    fields = {field.name for field in dataclasses.fields(OPS[name].key[0])}
    fields = {"value" if field == "stored" else field for field in fields}  # perhaps unpacked
    written = {kind.field or key for key, kind in OPS[name].attributes.items()}
    assert fields - worked_out <= written <= fields


def test_the_docs_list_the_table():
    def inputs(fewest, most):
        return f"{fewest}" + ("+" if most is None else f"-{most}" if most > fewest else "")

    rows = re.findall(r"^\| (`.*?) \| (.*?) \|(.*?)\|", DOCS.read_text("utf-8"), re.MULTILINE)
    listed = {
        name: (count, attributes.strip())
        for names, count, attributes in rows
        for name in re.findall(r"`(\w+)`", names)
    }
    assert listed == {
        name: (
            inputs(*entry.inputs),
            ", ".join(f"`{key}`: {kind.name}" for key, kind in entry.attributes.items()),
        )
        for name, entry in OPS.items()
    }
