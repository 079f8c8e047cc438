"""Sound models of each format, from the tests' fixtures. Large graphs are cut into small ones.

A seed is a dict from file names to bytes. The first file is the one to load.
"""

import bz2
import gzip
import io
import json
import lzma
import math
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
from google.protobuf import json_format, text_format

import headrace as hr
from data.test_text_files import SAVED
from formats.hr.saved import as_bytes, load_bytes
from formats.keras.lambdas.lambda_files import CODE, lambda_layer
from formats.onnx.read.fixtures.nodes import cases
from formats.onnx.read.texts import parsed
from formats.samediff.test_control_flow import counting
from formats.samediff.test_training import ADAM, bowl, of
from formats.samediff.writing import File
from formats.tflite import recorded as tflite_models
from formats.tflite.writing import calls, classifier
from fuzzing.damage import SOUND, unzipped, zipped
from headrace.formats.dataflow.definitions import Ref
from headrace.formats.samediff.container import Role, read_model
from headrace.formats.tensorflow.graphdef import FunctionLibrary, parse_binary, read_nodes
from headrace.formats.tensorflow.schema import new_message
from headrace.formats.tensorflow.tensors import read_tensor
from keras_files import sequential

TESTS = Path(__file__).parents[1]
_MOST_NODES = 40
_MOST_KERAS_BYTES = 37_000

_ONNX_CONTROL_FLOW = [
    """g (float[n] x, bool c) => (float[] y) { y = If(c) <
        then_branch = a () => (float[] p) { p = Neg(x) },
        else_branch = b () => (float[] q) { q = Concat<axis=0>(x, x) }> }""",
    """g (float[2] x, int64 n) => (float[] y, float[] all) { y, all = Loop(n, , x) <
        body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] u)
        { d = Identity(c) t = Add(s, x) u = Relu(t) }> }""",
    """g (float[2] s, float[n,2] x) => (float[] y, float[] z) { y, z = Scan(s, x) <
        num_scan_inputs = 1, body = b (float[2] a, float[2] r) => (float[2] t, float[2] u)
        { t = Add(a, r) u = Identity(t) }> }""",
    """g (float[4,2] x) => (float[] y) <int64 i = {1}> { s = SplitToSequence(x)
        a = SequenceAt(s, i) y = local.f<alpha=0.5>(a) }
        <domain: "local", opset_import: ["": 21]>
        f <alpha> (v) => (w) { w = LeakyRelu<alpha: float = @alpha>(v) }""",
]


def _folder(path, first):
    files = {str(x.relative_to(path)): x.read_bytes() for x in path.rglob("*") if x.is_file()}
    return {first: files[first], **files}


def _small_graphs():
    """For each set of ops in the recorded graphs, one result with the nodes that it needs."""
    seen = set()
    for family in ("graphs", "maths", "networks", "text", "uneven"):
        with np.load(TESTS / f"formats/tensorflow/fixtures/{family}.npz") as cases:
            recorded = [np.load(io.BytesIO(case.tobytes())) for case in cases.values()]
        for case in recorded:
            whole = parse_binary(case["graph"].tobytes())
            nodes = {node.name: node for node in whole.node}
            for fetch in case["fetches"]:
                needed = _needed(fetch.decode(), nodes)
                ops = frozenset(node.op for node in needed)
                if len(needed) <= _MOST_NODES and ops not in seen:
                    seen.add(ops)
                    yield _graph_of(needed, whole)


def _needed(fetch, nodes):
    found, pending = {}, [fetch]
    while pending and len(found) <= _MOST_NODES:
        name = Ref.parse(pending.pop().lstrip("^")).node
        if name in nodes and name not in found:
            found[name] = nodes[name]
            pending += nodes[name].input
    return list(found.values())[::-1]


def _graph_of(nodes, whole):
    graph = new_message("GraphDef")
    graph.node.extend(nodes)
    graph.versions.CopyFrom(whole.versions)
    if functions := whole.library.function:
        called = FunctionLibrary(whole).needed_by(read_nodes(graph))
        graph.library.function.extend(f for f in functions if f.signature.name in called)
    return graph


def graphdef():
    return ({"graph.pb": x.SerializeToString(deterministic=True)} for x in _small_graphs())


def graphdef_text():
    return ({"graph.pbtxt": text_format.MessageToBytes(x)} for x in _small_graphs())


def saved_model():
    fixtures = TESTS / "formats/tensorflow/saved/fixtures"
    yield _folder(fixtures / "training", "model-7.meta")
    for name in ("classifier", "old", "sharded", "text"):
        yield _folder(fixtures / name, "saved_model.pb")


def _tfjs(topology, weights):
    entries = [{"name": k, "shape": x.shape, "dtype": x.dtype.name} for k, x in weights.items()]
    manifest = [{"paths": ["shard"], "weights": entries}]
    document = {"modelTopology": topology, "weightsManifest": manifest}
    return {
        "model.json": json.dumps(document, sort_keys=True).encode(),  # protobuf's order varies
        "shard": b"".join(x.tobytes() for x in weights.values()),
    }


def tfjs_graph():
    recorded = _folder(TESTS / "formats/tensorflow/fixtures/tfjs", "model.json")
    for graph in _small_graphs():
        held = {x.name: read_tensor(x.attr["value"].tensor) for x in graph.node if x.op == "Const"}
        plain = all(getattr(x, "dtype", None) in ("float32", "int32") for x in held.values())
        if plain and not graph.library.function:
            yield recorded  # it alone has a signature and quantised weights
            yield _tfjs(json_format.MessageToDict(graph), held)


def _keras(suffix, most_bytes=_MOST_KERAS_BYTES):
    with tarfile.open(TESTS / "formats/keras/fixtures/models.tar.xz") as archive:
        for entry in archive:
            if entry.name.endswith(suffix) and entry.size < most_bytes:
                yield archive.extractfile(entry).read()


def keras_h5():
    for data in _keras("-h5/model.h5"):
        SOUND.add(data)
        yield {"model.h5": data}


def keras_archive():
    for data in _keras(".keras"):
        SOUND.update([data, unzipped(data)["model.weights.h5"]])
        yield {"model.keras": data}


def tfjs_layers():
    """The small models whole, and each layer of any model alone."""
    for data in _keras("keras2-h5/model.h5", math.inf):
        with h5py.File(io.BytesIO(data)) as file:
            config = json.loads(file.attrs["model_config"])
            weights = {
                name: {x[:-2]: group[x][()] for x in group.attrs["weight_names"]}
                for name, group in file["model_weights"].items()
            }
        if len(data) < _MOST_KERAS_BYTES:
            joined = {key: x for own in weights.values() for key, x in own.items()}
            yield from [_tfjs({"model_config": config}, joined)] * 8
        graph = load_bytes(data)
        for layer in config["config"]["layers"]:
            match layer.get("inbound_nodes"):
                case [[[str(source), *_]]] if source in graph:
                    alone = sequential(graph[source].shape[1:], layer)
                    yield _tfjs({"model_config": alone}, weights[layer["name"]])


def keras_lambda():
    for functions in CODE.values():
        for function in functions.values():
            yield _tfjs({"model_config": sequential([3, 4], lambda_layer(function))}, {})


def own():
    for path in sorted((TESTS / "formats/hr/fixtures").glob("*.hr")):
        if path.stat().st_size < 12_000:
            yield {"model.hr": path.read_bytes()}
    for seed in list(graphdef())[::4]:
        try:
            data = as_bytes(load_bytes(seed["graph.pb"]))
        except hr.FormatError:  # the cut left half of a loop
            continue
        if len(data) < 12_000:
            yield {"model.hr": data}


def onnx():
    models = [parsed(text, '"": 21, "local": 1') for text in _ONNX_CONTROL_FLOW] * 8
    models += [case.model() for case in cases().values()]
    return ({"model.onnx": model.SerializeToString()} for model in models)


def samediff():
    """Each case of the recorded ops alone, a loop, and a model with a training set-up."""
    model = read_model((TESTS / "formats/samediff/fixtures/ops.fb").read_bytes())
    variables = {x.id: x for x in model.variables}
    for op in model.operations:
        inputs = [variables[key] for key in op.inputs]
        if all(x.role is not Role.RESULT and x.dtype != object for x in inputs):
            results = [x for x in model.variables if x.id[0] == op.id]
            yield {"model.fb": _samediff_op(op, inputs, results).bytes()}
    counting(loop := File())
    for file in (loop, bowl(of("Adam", **ADAM))):
        yield from [{"model.fb": file.bytes()}] * 30


def _samediff_op(op, inputs, results):
    file, held = File(), op.attributes
    for x in inputs:
        if x.value is None:
            file.placeholder(x.name, x.shape and [n or -1 for n in x.shape], x.dtype)
        else:
            file.constant(x.name, x.value)
    arguments = {
        x: held[x] for x in ("ints", "floats", "flags", "dimensions", "scalar") if x in held
    }
    names, dtypes = [x.name for x in results], [x.dtype for x in results]
    legacy = not held["_positional"]
    file.op(op.op, names, *(x.name for x in inputs), dtype=dtypes, legacy=legacy, **arguments)
    return file


def tflite():
    (described := classifier("int8", 1 / 255, -128)).describe([0], [255], "rgb")
    written = [described.bytes(), calls(2, 2).bytes()]
    for data in (*written, *map(tflite_models.model_bytes, tflite_models.cases())):
        yield {"model.tflite": data}


def tfrecord():
    yield {"examples.tfrecord": (TESTS / "data/fixtures/examples.tfrecord").read_bytes()}


def _text_tables(suffix):
    for form, content in SAVED.items():
        if form.startswith("json") == (suffix == ".jsonl"):
            yield {f"rows{suffix}": content.encode() if isinstance(content, str) else content}


def archive():
    files = _folder(TESTS / "formats/tensorflow/fixtures/tfjs", "model.json")
    files = {f"modèle/{name}": data for name, data in files.items()}
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        yield {"model.zip": zipped(files, method)}
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=format) as tar:
            for name, data in files.items():
                (entry := tarfile.TarInfo(name)).size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        yield from [{"model.tar": buffer.getvalue()}] * 2
    for compress in (lambda x: gzip.compress(x, mtime=0), bz2.compress, lzma.compress):
        yield {"model": compress(buffer.getvalue())}


MODELS = {
    "graphdef": graphdef,
    "graphdef-text": graphdef_text,
    "saved-model": saved_model,
    "tfjs-graph": tfjs_graph,
    "tfjs-layers": tfjs_layers,
    "keras-h5": keras_h5,
    "keras-archive": keras_archive,
    "keras-lambda": keras_lambda,
    "hr": own,
    "onnx": onnx,
    "samediff": samediff,
    "tflite": tflite,
}
TABLES = {
    "tfrecord": tfrecord,
    "csv": lambda: _text_tables(".csv"),
    "json-lines": lambda: _text_tables(".jsonl"),
}
SEEDS = {**MODELS, "archive": archive, **TABLES}
