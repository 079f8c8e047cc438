"""What a TFLite file holds beside its ops, and files that are damaged or cannot be run."""

import io

import numpy as np
import pytest
from flatbuffers import flexbuffers

import headrace as hr
from formats.hr.saved import resaved
from formats.tflite.recorded import check_run, feeds_of, loaded, model_bytes
from formats.tflite.writing import I32, File, Subgraph, call, classifier, one_op, sparse_row
from headrace.formats.tflite.flexbuffer import read_flexbuffer

X = {"x": np.float32([1, -2])}


def run(g, name="y"):
    return g.run(X, name, backend="numpy").tolist()


def test_tensors_keep_their_names_dtypes_and_open_sizes():
    g = loaded("uint8 images")
    x = g.inputs["x0"]
    assert (x.name, x.dtype, x.shape) == ("serving_default_x0:0", np.uint8, (None, 8, 8, 3))
    weights = [t for t in g.tensors if t.dtype == np.int8 and t.shape == (32, 3, 3, 3)]
    assert [t.producer.kind for t in weights] == ["constant"]


def test_the_first_of_equal_names_keeps_it_and_no_other_is_displaced():
    main = (file := File()).main
    y = main.input("x", [2])
    for name in ("a", "a", "a_1", "", "y"):
        y = main.op("ADD", [y, 0], name)
    g = file.load()
    assert [run(g, name)[0] for name in ("a", "a_2", "a_1", "tensor_4", "y")] == [2, 3, 4, 5, 6]


def test_a_signature_chooses_the_subgraph_and_names_its_ports():
    file = one_op("NEG")
    other = Subgraph(file)
    other.op("ABS", [other.input("x", [2])], "y")
    file.sign("negate", file.main, "a", "b")
    file.sign("rectify", other, "c", "d")
    assert file.load().run({"a": [3, -4]}, backend="numpy")["b"].tolist() == [-3, 4]
    g = file.load(signature="rectify")
    assert g.run({"c": [3, -4]}, backend="numpy")["d"].tolist() == [3, 4]
    with pytest.raises(hr.FormatError, match="It has only 'negate', 'rectify'"):
        file.load(signature="train")
    with pytest.raises(hr.FormatError, match="leave out `tags`"):
        file.load(tags="serve")


def test_a_buffer_may_lie_behind_the_flatbuffer():
    main = (file := File()).main
    main.op("ADD", [main.input("x", [2]), main.constant("w", np.float32([0, 0]))], "y")
    file.buffers[1] = {1: np.int64(1000), 2: np.int64(8)}
    data = file.bytes().ljust(1000) + np.float32([10, 20]).tobytes()
    assert run(hr.load(io.BytesIO(data))) == [11, 18]
    with pytest.raises(hr.FormatError, match="cut off"):
        hr.load(io.BytesIO(data[:-1]))


def test_a_folder_with_a_tflite_file_is_that_model(tmp_path):
    (tmp_path / "labels.txt").write_text("a")
    (tmp_path / "net.tflite").write_bytes(one_op("NEG").bytes())
    assert run(hr.load(tmp_path)) == [-1, 2]


def test_a_file_that_is_cut_anywhere_gets_one_line():
    data = model_bytes("sparse images")
    for length in range(8, len(data) - 16, 37):
        with pytest.raises(hr.FormatError, match=r"^[^\n]*TFLite file is cut off[^\n]*$"):
            hr.load(io.BytesIO(data[:length]))


@pytest.mark.parametrize(
    ("op", "chip"), [("edgetpu-custom-op", "Edge TPU"), ("ethos-u", "Ethos-U")]
)
def test_a_file_for_an_accelerator_is_named_as_such(op, chip):
    with pytest.raises(hr.FormatError, match=f"compiled for .* {chip}"):
        one_op(op).load()


def test_a_sparse_index_must_lie_within_its_axis():
    assert sparse_row(3).load().run({}, "y", backend="numpy").tolist() == [0, 0, 7]
    with pytest.raises(hr.FormatError, match="'w': its sparse layout"):
        sparse_row(2).load()


def recursive():
    main = (file := File()).main
    call(main, 0, main.input("x", [2]), "y")
    return file


def with_tensor(type="float32", **more):
    main = (file := File()).main
    main.op("NEG", [main.input("x", [2])], main.tensor("y", [2], type, **more))
    return file


@pytest.mark.parametrize(
    ("file", "problem"),
    [
        (one_op("SKIP_GRAM"), "SKIP_GRAM"),
        (one_op("NEG", (42, {3: I32(1)})), "'field_3'"),
        (one_op("SOFTMAX", (75, {0: np.float32(1)})), "'alpha'"),
        (one_op("L2_NORMALIZATION", (12, {0: np.int8(4)})), "fused activation"),
        (one_op("FlexRoll", slots={5: np.uint8([1, 2, 3])}), "its options"),
        (recursive(), "calls itself"),
        (with_tensor("int32"), "'y' is int32"),
        (with_tensor("float8_e5m2"), "float8_e5m2"),
        (with_tensor("int8", scale=[1, 2, 3]), "3 scales"),
        (with_tensor("int8", scale=1, zero=200), "zero points"),
        (with_tensor("int8", slots={4: {4: np.int8(2)}}), "by blocks"),
    ],
)
def test_what_cannot_be_converted_fails_only_its_runs(file, problem):
    g = file.load()
    assert run(g, "x") == [1, -2]
    with pytest.raises(hr.UnsupportedError, match=problem):
        run(g)


def test_an_initialiser_that_cannot_run_leaves_no_variable_at_zero():
    main, start = (file := File()).main, Subgraph(file)
    main.input("x", [2])
    main.op("CALL_ONCE", [], None, (103, {0: start.index}))
    handles = [
        s.op("VAR_HANDLE", [], s.tensor("v", type="resource"), (111, {1: "v"}))
        for s in (main, start)
    ]
    main.op("READ_VARIABLE", handles[:1], "y")
    start.op("ASSIGN_VARIABLE", [handles[1], start.op("Mystery", [], "first")], None)
    with pytest.raises(hr.UnsupportedError, match="initialiser cannot be run"):
        run(file.load())


def test_a_custom_op_is_supplied_with_its_options():
    def options(data):
        return {5: np.frombuffer(data, np.uint8)}

    file = one_op("Scale", slots=options(flexbuffers.Dumps({"by": 3.0, "unit": "m"})))
    assert run(resaved(file.load()), "x") == [1, -2]
    assert run(file.load(custom={"Scale": lambda x, *, by, unit: x * by * len(unit)})) == [3, -6]
    raw = {"Scale": lambda x, *, custom_options: x * custom_options[0]}
    assert run(one_op("Scale", slots=options(b"\2")).load(custom=raw)) == [2, -4]


def test_a_flexbuffer_gives_what_was_written():
    held = {"a": (-1, 70000, 0.5, None, True), "b": b"\0\1", "c": {"d": 2.0**-200}}
    assert read_flexbuffer(bytes(flexbuffers.Dumps(held))) == held
    with (builder := flexbuffers.Builder()).Vector():
        builder.TypedVectorFromElements([300, 4])
        builder.FixedTypedVectorFromElements([1.5, 2.5, 3.5])
        builder.IndirectInt(-7)
    assert read_flexbuffer(bytes(builder.Finish())) == ((300, 4), (1.5, 2.5, 3.5), -7)


def test_labels_and_normalisation_are_read_and_saved():
    (file := classifier()).describe([10, 20, 30], [2, 4, 5], ["red", "grün", "blue"])
    g = resaved(file.load())
    assert g.classes == ("red", "grün", "blue")
    assert g.ir.metadata.pixels[g["x"]] == ((10, 20, 30), (2, 4, 5), False)
    file.tail = b""  # as when a tool has rewritten the FlatBuffer
    assert file.load().classes == ()


def written_back(name, g, tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(model_bytes(name))
    g.save(tmp_path / "copy.tflite", like=source)
    return hr.load(tmp_path / "copy.tflite")


def largest_weight(g):
    return max((x for x in g.tensors if not x.producer.inputs and x.ndim), key=_stored_size)


def _stored_size(x):
    return x.value.size if x.producer.kind in ("constant", "variable") else 0


@pytest.mark.parametrize("name", ["int8 images", "float variables", "int8 lstm"])
def test_an_unchanged_model_is_written_back_as_it_was(name, tmp_path):
    check_run(name, g := loaded(name))
    written_back(name, g, tmp_path)
    assert (tmp_path / "copy.tflite").read_bytes() == model_bytes(name)


@pytest.mark.parametrize(
    "name", ["float images", "float16 images", "int8 images", "sparse images", "float variables"]
)
def test_a_changed_weight_is_written_back(name, tmp_path):
    w = largest_weight(g := loaded(name))
    g.set_value(w, -w.value)
    copy = written_back(name, g, tmp_path)
    np.testing.assert_array_equal(copy[w.name].value, w.value)
    got, wanted = (x.run(feeds_of(name, x), backend="numpy") for x in (copy, g))
    np.testing.assert_equal(got, wanted)


def test_packed_weights_and_their_scales_are_written_back(tmp_path):
    g = loaded("hybrid products")
    (w,) = (x for x in g.tensors if x.shape == (4, 8) and x.producer.kind == "constant")
    changed = {w.name: w.value[::-1], f"{w.name}/scale": np.float32([[1], [2], [3], [4]])}
    for name, value in changed.items():
        g.set_value(name, value)
    copy = written_back("hybrid products", g, tmp_path)
    np.testing.assert_equal({name: copy[name].value for name in changed}, changed)
    g.set_value(w, w.value + 9)
    with pytest.raises(hr.FormatError, match="int4"):
        written_back("hybrid products", g, tmp_path)


def test_a_sparse_weight_has_no_room_for_more(tmp_path):
    w = largest_weight(g := loaded("sparse images"))
    g.set_value(w, w.value + 1)
    with pytest.raises(hr.FormatError, match="is sparse in the source"):
        written_back("sparse images", g, tmp_path)


def test_weights_that_were_stored_once_come_apart(tmp_path):
    main = (file := File()).main
    y, first = main.input("x", [2]), main.constant("a", np.float32([0, 0]))
    others = [main.tensor(name, [2], slots={2: I32(1)}) for name in "bc"]
    far = main.constant("far", np.float32([0, 0]))
    for i, term in enumerate([first, *others, far]):
        y = main.op("ADD", [y, term], f"y{i}")
    file.buffers[2] = {1: np.int64(2000), 2: np.int64(8)}
    file.describe([0], [1], ["up", "down"])
    tail, file.tail = file.tail, b""
    source = tmp_path / "source.tflite"
    source.write_bytes(file.bytes().ljust(2000) + np.float32([1000, 2000]).tobytes() + tail)
    g = hr.load(source)
    g.set_value("a", [10, 20])
    g.set_value("c", [100, 200])
    g.save(tmp_path / "copy.tflite", like=source)
    copy = hr.load(tmp_path / "copy.tflite")
    assert (run(copy, "y3"), copy.classes) == ([1111, 2218], ("up", "down"))


def test_an_input_of_unknown_rank_takes_any():
    main = (file := File()).main
    weights = main.constant("w", np.float32([[1, 1], [1, 0]]), slots={8: np.int8(1)})
    y = main.op("FULLY_CONNECTED", [main.input("x"), weights, -1], "sums", (8, {2: np.int8(1)}))
    main.op("SQUEEZE", [y], "y")
    g = resaved(file.load())
    assert run(g) == [-1, 1]
    assert g.run({"x": [[[1, 2]], [[3, 4]]]}, "y", backend="numpy").tolist() == [[3, 1], [7, 3]]


def test_the_scale_of_a_table_grows_with_its_tuned_rows(tmp_path):
    main = (file := File()).main
    inputs = [main.constant("table", np.int8([[127], [-10]]), 0.01), main.input("x", [2], "int32")]
    main.op(
        "DEQUANTIZE", [main.op("GATHER", inputs, main.tensor("rows", [2, 1], "int8", 0.01))], "y"
    )
    (source := tmp_path / "source.tflite").write_bytes(file.bytes())
    hr.edit.dequantize(g := hr.load(source))
    g.set_value("table", [[2.54], [-1.001]])
    with pytest.warns(UserWarning, match="rounded to int8"):
        g.save(tmp_path / "copy.tflite", like=source)
    rows = hr.load(tmp_path / "copy.tflite").run({"x": [0, 1]}, "y", backend="numpy")
    np.testing.assert_allclose(rows, [[2.54], [-1]], rtol=1e-6)


def test_an_assignment_that_cannot_be_made_in_a_branch_is_not_left_out():
    main, branch = (file := File()).main, Subgraph(file)
    handle = branch.op("VAR_HANDLE", [], branch.tensor("v", type="resource"), (111, {1: "v"}))
    for value in (branch.input("inner", [2]), branch.constant("longer", np.float32([1, 2, 3]))):
        branch.op("ASSIGN_VARIABLE", [handle, value], None)
    branch.outputs, x = branch.inputs, main.input("x", [2])
    sides = (92, {0: branch.index, 1: branch.index})
    main.op("IF", [main.constant("taken", np.array([True])), x], "unused", sides)
    main.op("NEG", [x], "y")
    with pytest.raises(hr.UnsupportedError, match="its subgraph needs ASSIGN_VARIABLE"):
        run(file.load())
