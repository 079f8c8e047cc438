"""Writes small TFLite files. As in `flat_buffer`, a dict is a table of slots."""

import io
import zipfile

import numpy as np

import headrace as hr
from formats.samediff.writing import flat_buffer
from headrace.formats.tflite.schema import OPS, TYPES

I32 = np.int32


class Subgraph:
    def __init__(self, file):
        self.file, self.index = file, I32(len(file.subgraphs))
        self.tensors, self.inputs, self.outputs, self.operators = [], [], [], []
        file.subgraphs.append(self)

    def tensor(self, name, shape=(), type="float32", scale=None, zero=0, slots=None):
        table = {0: I32(shape), 1: np.int8(TYPES.index(type)), 3: name, **(slots or {})}
        if scale is not None:
            scales = np.float32(scale).reshape(-1)
            table[4] = {2: scales, 3: np.full(len(scales), zero, np.int64)}
        self.tensors.append(table)
        return len(self.tensors) - 1

    def input(self, *description, **more):
        self.inputs.append(self.tensor(*description, **more))
        return self.inputs[-1]

    def constant(self, name, value, *quantization, slots=None):
        self.file.buffers.append({0: value.reshape(-1).view(np.uint8)})
        slots = {2: I32(len(self.file.buffers) - 1), **(slots or {})}
        return self.tensor(name, value.shape, value.dtype.name, *quantization, slots=slots)

    def op(self, op, inputs, result, options=None, slots=None):
        """`result` is a tensor or a name, and becomes the output. `options` is (code, table)."""
        code = {3: I32(OPS.index(op))} if op in OPS else {1: op, 3: I32(OPS.index("CUSTOM"))}
        self.file.codes.append(code)
        result = self.tensor(result) if isinstance(result, str) else result
        self.outputs = self.outputs if result is None else [result]
        table = {0: I32(len(self.file.codes) - 1), 1: I32(inputs), **(slots or {})}
        table[2] = I32([] if result is None else [result])
        self.operators.append(table | ({3: np.int8(options[0]), 4: options[1]} if options else {}))
        return result


class File:
    def __init__(self):
        self.subgraphs, self.codes, self.buffers = [], [], [{0: np.uint8([])}]
        self.signatures, self.metadata, self.tail = [], [], b""
        self.main = Subgraph(self)

    def sign(self, key, subgraph, given, result):
        ports = (
            [{0: given, 1: I32(subgraph.inputs[0])}],
            [{0: result, 1: I32(subgraph.outputs[0])}],
        )
        self.signatures.append({**dict(enumerate(ports)), 2: key, 4: subgraph.index})

    def describe(self, mean, std, labels):
        """Adds the metadata of a classifier of images."""
        unit = {0: np.int8(1), 1: {0: np.float32(mean), 1: np.float32(std)}}
        about = {2: [{4: [unit]}], 3: [{6: [{0: "labels.txt", 2: np.int8(2)}]}]}
        self.buffers.append({0: np.frombuffer(flat_buffer({3: [about]}, b"M001"), np.uint8)})
        self.metadata.append({0: "TFLITE_METADATA", 1: I32(len(self.buffers) - 1)})
        with zipfile.ZipFile(tail := io.BytesIO(), "w") as archive:
            archive.writestr(zipfile.ZipInfo("labels.txt"), "\r\n".join(labels) + "\r\n")
        self.tail = tail.getvalue()

    def bytes(self):
        subgraphs = [
            {0: x.tensors, 1: I32(x.inputs), 2: I32(x.outputs), 3: x.operators}
            for x in self.subgraphs
        ]
        root = {0: I32(3), 1: self.codes, 2: subgraphs, 4: self.buffers}
        return flat_buffer(root | {6: self.metadata, 7: self.signatures}, b"TFL3") + self.tail

    def load(self, **options):
        return hr.load(io.BytesIO(self.bytes()), **options)


def one_op(op, options=None, slots=None):
    """A file of y = op(x), for vectors of two."""
    main = (file := File()).main
    main.op(op, [main.input("x", [2])], "y", options, slots)
    return file


def call(subgraph, callee, x, name):
    slots = {11: np.int8(21), 12: {0: "odml.any", 1: I32(callee)}}
    return subgraph.op("STABLEHLO_COMPOSITE", [x], name, slots=slots)


def calls(depth, width):
    """A file in which each subgraph calls the next `width` times, and the last negates."""
    file = File()
    for level in range(depth + 1):
        subgraph = Subgraph(file) if level else file.main
        x = subgraph.input(f"x{level}", [2])
        for i in range(width if level < depth else 0):
            x = call(subgraph, level + 1, x, f"y{level}_{i}")
    subgraph.op("NEG", [x], "negated")
    return file


def sparse_row(length):
    """A file whose sparse constant has one element."""
    main = (file := File()).main
    level = {0: np.int8(1), 2: np.int8(1), 3: {0: I32([0, 1])}, 4: np.int8(1), 5: {0: I32([2])}}
    slots = {0: I32([length]), 6: {0: I32([0]), 2: [level]}}
    main.op("DENSIFY", [main.constant("w", np.float32([7]), slots=slots)], "y")
    return file


def classifier(type="float32", scale=None, zero=0):
    """A file whose three scores are the channels of an image of one pixel."""
    main = (file := File()).main
    x, y = (main.tensor(k, n, type, scale, zero) for k, n in (("x", [1, 1, 1, 3]), ("y", [1, 3])))
    main.inputs = [x]
    main.op("RESHAPE", [x, main.constant("sizes", I32([1, 3]))], y)
    return file
