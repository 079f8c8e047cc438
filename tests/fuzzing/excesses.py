"""Files that ask for too much. Each function gives a file's bytes."""

import gzip
import io
import json
import tarfile
import zipfile

import h5py
import numpy as np
from onnx import helper, numpy_helper

from formats.hr.saved import as_bytes, document_of, load_bytes, with_document
from formats.onnx.read.texts import parsed
from formats.tensorflow.recorded import const, dims, function, library, node, placeholder
from formats.tflite import writing as tflite
from headrace.errors import MAX_FILES, MAX_NESTING, MAX_NODES, MAX_UNPACKED_BYTES
from headrace.formats.tensorflow.graphdef import parse_text
from keras_files import layer, sequential, write_h5


def calls(depth, width=1):
    """A GraphDef in which each function calls the next `width` times."""

    def body(level):
        op, attributes = ("Neg", {})
        if level < depth:
            op, attributes = "PartitionedCall", {"f": f'func {{ name: "f{level + 1}" }}'}
        names = ["a", *(f"n{i}" for i in range(width))]
        nodes = [node(names[i + 1], op, names[i], **attributes) for i in range(width)]
        return function(f"f{level}", ["a"], nodes, [names[-1]])

    main = placeholder("x") + node("y", "f1", "x")
    return (main + library(*map(body, range(1, depth + 1)))).encode()


def branches(depth):
    """A GraphDef of Switch and Merge pairs within each other."""
    nodes = [placeholder("s0"), node("m0", "Identity", "r0")]
    for i in range(1, depth + 1):
        source = "s0" if i == 1 else f"s{i - 1}:1"
        nodes += [placeholder(f"p{i}", "BOOL"), node(f"s{i}", "Switch", source, f"p{i}")]
        nodes += [node(f"r{i - 1}", "Merge", f"s{i}", f"r{i}")]
    return "".join([*nodes, node(f"r{depth}", "Neg", f"s{depth}:1")]).encode()


def tflite_nodes():
    (file := tflite.File()).main.operators = np.zeros(MAX_NODES + 1, np.uint32)
    return file.bytes()


def tflite_state():
    main = (file := tflite.File()).main
    main.op("NEG", [main.tensor("state", [1 << 30], slots={5: np.int8(1)})], "y")
    return file.bytes()


def onnx_calls(depth, width):
    def body(level):
        op = f"l.f{level + 1}" if level < depth else "Neg"
        nodes = " ".join(f"v{i + 1} = {op}(v{i})" for i in range(width))
        return f'<domain: "l", opset_import: ["": 21]> f{level} (v0) => (v{width}) {{ {nodes} }}'

    functions = " ".join(map(body, range(1, depth + 1)))
    text = f"g (float[1] x) => (float[1] y) {{ y = l.f1(x) }} {functions}"
    return parsed(text, '"": 21, "l": 1').SerializeToString()


def onnx_nodes():
    model = parsed("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    one = type(model)(graph={"node": model.graph.node}).SerializeToString()
    return model.SerializeToString() + one * MAX_NODES  # joined messages are merged


def onnx_sparse():
    model = parsed("g () => (float[] y) { y = Neg(w) }")
    parts = numpy_helper.from_array(np.ones(1, "f"), "w"), numpy_helper.from_array(np.zeros(1, int))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [1 << 30]))
    return model.SerializeToString()


def keras_models(depth, width):
    inner = layer("ReLU", "a")
    for _ in range(depth):
        start = layer("InputLayer", "x", batch_input_shape=[None, 1])
        called = {**inner, "inbound_nodes": [[["x", 0, 0, {}]]] * width}
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["a", 0, 0]]}
        inner = layer("Functional", "a", layers=[start, called], **ends)
    return write_h5(io.BytesIO(), inner, {}).getvalue()


def hdf5_array():
    buffer = write_h5(io.BytesIO(), sequential([1], layer("ReLU", "a")), {})
    with h5py.File(buffer, "r+") as file:
        file["model_weights"].create_dataset("unwritten", [1 << 30], "f")
    return buffer.getvalue()


def own_nodes():
    data = as_bytes(load_bytes(placeholder("x").encode()))
    return with_document(data, {**document_of(data), "nodes": [{"name": "x"}] * (MAX_NODES + 1)})


def zip_of_zeros(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, b"{}")
        archive.getinfo(names[-1]).file_size = MAX_UNPACKED_BYTES + 1
    return buffer.getvalue()


def tar_header(size):
    (entry := tarfile.TarInfo("saved_model.pb")).size = size
    return gzip.compress(entry.tobuf())


def tar_of_files():
    return gzip.compress(tarfile.TarInfo("a").tobuf() * (MAX_FILES + 1), 1)


def huge(listed):
    """Eight gigabytes, of which the file lists the first values."""
    tensor = f"dtype: DT_FLOAT tensor_shape {{ {dims(1 << 16, 1 << 15)} }} float_val: {listed}"
    return node("big", "Const", value=f"tensor {{ {tensor} }}")


def huge_axis():
    """The axis of a sum is a constant, but one that would take gigabytes to compute."""
    limits = const("zero", 0), const("limit", 2**31 - 1), const("one", 1)
    steps = node("big", "Range", "zero", "limit", "one"), node("axis", "Min", "big", "zero")
    return "".join([placeholder("x"), *limits, *steps, node("y", "Sum", "x", "axis")]).encode()


def partitions():
    count = f"i: {2**31 - 1}"
    parts = node("y", "DynamicPartition", "x", "parts", num_partitions=count)
    return (placeholder("x") + placeholder("parts", "INT32") + parts).encode()


def keras_state():
    cell = layer("SimpleRNN", "a", units=1, stateful=True, batch_input_shape=[1 << 30, 1, 1])
    model = layer("Sequential", "model", layers=[cell])
    weights = {"kernel": np.ones((1, 1)), "recurrent_kernel": np.ones((1, 1)), "bias": np.ones(1)}
    return write_h5(io.BytesIO(), model, {"a": weights}).getvalue()


def with_attribute(op, attribute, *dtypes):
    inputs = {f"x{i}": dtype for i, dtype in enumerate(dtypes)}
    sources = [placeholder(*pair) for pair in inputs.items()]
    return "".join([*sources, node("y", op, *inputs, **{attribute: f"i: {_MANY}"})]).encode()


_MANY = 10**7

# Small files that load, and in which only a run would need much memory.
LOADED = {
    "repeated": lambda: huge([1]).encode(),
    "padded": lambda: huge([1, 2]).encode(),
    "computed": huge_axis,
    "bands": lambda: with_attribute("Mfcc", "filterbank_channel_count", "FLOAT", "INT32"),
    "channels": lambda: with_attribute("DecodeWav", "desired_channels", "STRING"),
    "bits": lambda: with_attribute("FakeQuantWithMinMaxArgs", "num_bits", "FLOAT"),
    "bins": lambda: parsed(
        f"""g (float[1,1,2,2] x, float[1,4] r, int64[1] i) => (float[] y)
        {{ y = RoiAlign<output_height={_MANY}>(x, r, i) }}"""
    ).SerializeToString(),
    "optional": lambda: parsed(
        f"g (optional(float[{_MANY}]) x) => (bool y) {{ y = OptionalHasElement(x) }}"
    ).SerializeToString(),
}

_NEG = node("y", "Neg", "x")
_NODES, _NESTING, _UNPACKED = f"{MAX_NODES:,} nodes", "levels of nesting", "unpacked size"

# For each file: what makes it, and a part of the message that refuses it.
REFUSED = {
    "GraphDef, nodes": (lambda: parse_text(_NEG).SerializeToString() * (MAX_NODES + 1), _NODES),
    "GraphDef as text, nodes": (lambda: _NEG.encode() * (MAX_NODES + 1), _NODES),
    "GraphDef, calls that double": (lambda: calls(40, 2), _NODES),
    "GraphDef, nested calls": (lambda: calls(MAX_NESTING + 1), _NESTING),
    "GraphDef, nested branches": (lambda: branches(MAX_NESTING + 1), _NESTING),
    "GraphDef, 2,000 nested branches": (lambda: branches(2000), _NESTING),
    "GraphDef, parts of one op": (partitions, "nodes for one op"),
    "GraphDef, tensor": (lambda: const("c", 1, shape=[1 << 20] * 2).encode(), "GiB a tensor"),
    "TF.js, nodes": (
        lambda: json.dumps({"modelTopology": {"node": [{"op": "A"}] * (MAX_NODES + 1)}}).encode(),
        _NODES,
    ),
    "JSON, nesting": (lambda: b'{"a":' * 1_000_000, "JSON is cut off or damaged"),
    "ONNX, nodes": (onnx_nodes, _NODES),
    "ONNX, calls that double": (lambda: onnx_calls(40, 2), _NODES),
    "ONNX, nested calls": (lambda: onnx_calls(MAX_NESTING + 1, 1), _NESTING),
    "ONNX, sparse tensor": (onnx_sparse, _UNPACKED),
    "TFLite, nodes": (tflite_nodes, _NODES),
    "TFLite, calls that double": (lambda: tflite.calls(40, 2).bytes(), _NODES),
    "TFLite, nested calls": (lambda: tflite.calls(MAX_NESTING + 1, 1).bytes(), _NESTING),
    "TFLite, sparse tensor": (lambda: tflite.sparse_row(1 << 30).bytes(), _UNPACKED),
    "TFLite, state": (tflite_state, _UNPACKED),
    "Keras, models that double": (lambda: keras_models(40, 2), _NODES),
    "Keras, nested models": (lambda: keras_models(MAX_NESTING + 2, 1), _NESTING),
    "Keras, array": (hdf5_array, _UNPACKED),
    "Keras, state": (keras_state, _UNPACKED),
    "Keras, zip": (
        lambda: zip_of_zeros("config.json", "metadata.json", "model.weights.h5"),
        _UNPACKED,
    ),
    ".hr, nodes": (own_nodes, _NODES),
    "zip": (lambda: zip_of_zeros("saved_model.pb"), _UNPACKED),
    "tar, size": (lambda: tar_header(1 << 32), _UNPACKED),
    "tar, files": (tar_of_files, f"{MAX_FILES:,} files"),
    "gzip": (lambda: gzip.compress(bytes(1 << 20)) * 1024, _UNPACKED),
}
