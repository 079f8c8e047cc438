"""Files that are damaged, cut off, too new or malformed."""

import contextlib
import io
import random
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

import headrace as hr
from formats.hr.saved import as_bytes, document_of, flipped, load_bytes, with_document
from headrace.formats.hr import container

LARGE = np.arange(5000, dtype="float32")


@pytest.fixture(scope="module")
def data():
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", [2])
    y = hr.multiply(x, g.variable("w", [2.0, 3.0]), name="y")
    hr.while_loop(lambda z: z[0] < 9, lambda z: hr.add(z, y, name="inner"), y, name="loop")
    return as_bytes(g)


def problem(data):
    with pytest.raises(hr.FormatError) as caught:
        load_bytes(data)
    (line,) = str(caught.value).splitlines()
    return line


def test_every_changed_byte_is_found(data):
    tensors = 8 + int.from_bytes(data[:8], "little")
    for place in range(len(data)):
        line = problem(flipped(data, place, 1 << place % 8))
        assert "is damaged" in line and ("the tensor" in line) == (place >= tensors), place


def test_the_message_names_the_damaged_part(data):
    assert "its header is damaged" in problem(flipped(data, data.index(b"data_offsets")))
    assert "its header is damaged" in problem(flipped(data, 6))
    assert "its graph is damaged" in problem(flipped(data, data.index(b"multiply")))
    weights = data.index(np.float32([2, 3]).tobytes())
    assert "the tensor 'w' in the file is damaged" in problem(flipped(data, weights))


def test_a_file_cut_anywhere_is_called_so(data):
    for length in range(9, len(data)):
        assert "is cut off" in problem(data[:length]), length


def test_bytes_after_the_end_are_refused(data):
    assert "too long" in problem(data + b"\0")


def test_a_newer_version_asks_for_an_upgrade(data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 3)
        newer = with_document(data, {"another": "form"})
    assert "version 3 of the format, and this release reads up to 2. Upgrade" in problem(newer)


def test_plain_safetensors_are_no_model():
    assert "safetensors file, which holds weights" in problem(save({"w": LARGE}))


@pytest.mark.parametrize("kind", ["constant", "variable"])
def test_a_damaged_large_tensor_is_found_on_loading(kind, tmp_path):
    g = hr.Graph()
    getattr(g, kind)(value=LARGE, name="w")
    data = as_bytes(g)
    (tmp_path / "m.hr").write_bytes(flipped(data, data.index(LARGE.tobytes()) + 5000))
    with pytest.raises(hr.FormatError, match=r"m\.hr.* the tensor 'w' in the file is damaged"):
        hr.load(tmp_path / "m.hr")


def changed(data, name, /, **members):
    document = document_of(data)
    next(node for node in document["nodes"] if node["name"] == name).update(members)
    return with_document(data, document)


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("y", {"op": "teleport"}, "node 'y': this release has no op 'teleport'. Upgrade"),
        ("y", {"attributes": {"fast": True}}, "no attribute 'fast'. Upgrade"),
        ("y", {"op": "concat"}, "lacks the attribute 'axis'"),
        ("y", {"op": "concat", "attributes": {"axis": 0.5}}, "expected an integer"),
        ("y", {"inputs": ["x", "w", "x"]}, "cannot have 3 inputs"),
        ("y", {"inputs": ["x", "y"]}, "'y' is used, but no earlier node gives it"),
        ("y", {"controls": ["loop"]}, "waits for 'loop'"),
        ("y", {"outputs": ["x"]}, "two tensors have the name 'x'"),
        ("y", {"outputs": ["y", "z"]}, "gives 1 tensors, not 2"),
        ("y", {"name": "x"}, "another node has its name"),
        ("y", {"op": "matmul"}, "both must be matrices"),
        ("y", {"op": "split", "attributes": {"axis": 0, "count": 10**12}}, "tensors, not 1"),
        ("w", {"attributes": {"cell": 4}}, "no variable number 4"),
        ("loop", {"bodies": []}, "cannot have 0 bodies"),
        ("loop", {"inputs": ["y", "y"]}, "must have 2 parts of state"),
        ("loop", {"inside": {"node": "loop", "body": 0}}, "no body of the graph has it"),
        ("inner", {"op": "less"}, "is float32[2] in one place and bool[2] in another"),
    ],
)
def test_a_malformed_node_is_named(data, name, members, message):
    assert message in problem(changed(data, name, **members))


def test_the_types_of_a_loop_follow_from_its_body_alone(data, backend):
    g = load_bytes(changed(data, "inner", op="concat", attributes={"axis": 0}))
    assert g["loop"].shape == (None,)
    with pytest.raises(hr.Timeout):
        g.run({"x": [1.0, 1.0]}, "loop", backend=backend, timeout=0.02)


def test_an_array_must_fit_its_bytes(data):
    document = document_of(data)
    document["variables"][0]["value"]["shape"] = [2000]
    assert "'w' is not float32[2000]" in problem(with_document(data, document))


def test_sections_of_later_releases_are_passed_over(data):
    g = load_bytes(with_document(data, {**document_of(data), "optimizer": {"step": 3}}))
    assert g.run({"x": [1.0, 1.0]}, "loop").tolist() == [10, 15]


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@pytest.mark.filterwarnings("ignore:The graph in")
def test_no_change_to_the_graph_gives_another_exception():
    data = (Path(__file__).with_name("fixtures") / "version_1.hr").read_bytes()
    document, rng, refused = document_of(data), random.Random(0), 0
    odd = [None, True, -1, 0, 7, 2**70, 0.5, "", "x", "string", [], [[]], [-1], ["x"], {}, {"a": 1}]
    for holder, key in rng.sample(list(places_in(document)), 60):
        kept, holder[key] = holder[key], rng.choice(odd)
        refused += 1
        with contextlib.suppress(hr.FormatError):
            hr.load(io.BytesIO(with_document(data, document)))
            refused -= 1
        holder[key] = kept
    assert refused > 30
