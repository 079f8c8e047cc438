"""Writes .fb files as Deeplearning4j does, with the flatbuffers package."""

import json

import flatbuffers
import numpy as np

CODES = {"bool": 1, "float16": 3, "float32": 5, "float64": 6, "bfloat16": 17, "object": 50}
CODES |= {"int8": 7, "int16": 8, "int32": 9, "int64": 10, "uint8": 11}
VARIABLE, CONSTANT, RESULT, PLACEHOLDER = range(4)
CUSTOM, LEGACY = 21, 0


def array(value, order="C"):
    """A table, as are all the dicts here: the values of its slots."""
    value = np.array(value, order=order)
    strides = [stride // value.itemsize for stride in value.strides]
    info = [value.ndim, *value.shape, *strides, 0, 1, ord(order.lower())]
    data = value.ravel(order).view(f"u{value.itemsize}").byteswap().view("u1")
    return {0: np.int64(info), 1: data, 2: np.int8(CODES[value.dtype.name]), 3: np.int8(1)}


def _pair(first, second):
    return {0: np.int32(first), 1: np.int32(second)}


def _property(name, value):
    if isinstance(value, str):
        return {0: name, 6: [value]}
    return {0: name, 5: np.uint8([value])}


class File:
    """Ops name their inputs, which may be added later."""

    def __init__(self):
        self.variables, self.nodes, self._ids = {}, [], 0
        self.losses, self.training, self.state = [], None, {}

    def _declare(self, name, role, dtype, pair, further):
        slots = {0: _pair(*pair), 1: name, 2: np.int8(CODES[np.dtype(dtype).name])}
        self.variables[name] = slots | {5: np.int32(-1), 6: np.int8(role)} | further
        return name

    def _source(self, name, role, dtype, further):
        self._ids += 1
        return self._declare(name, role, dtype, (self._ids, 0), further)

    def placeholder(self, name, shape, dtype="float32"):
        return self._source(name, PLACEHOLDER, dtype, {} if shape is None else {3: np.int64(shape)})

    def constant(self, name, value, awaits=()):
        further = {4: array(value), 7: list(awaits)}
        return self._source(name, CONSTANT, np.asarray(value).dtype, further)

    def variable(self, name, value):
        return self._source(name, VARIABLE, value.dtype, {4: array(value)})

    def op(self, kind, results, *inputs, dtype="float32", legacy=False, **arguments):
        """`results` is a name or a list of them, and `dtype` likewise."""
        names = [results] if isinstance(results, str) else results
        dtypes = dtype if isinstance(dtype, list) else [dtype] * len(names)
        self._ids += 1
        for place, (name, each) in enumerate(zip(names, dtypes, strict=True)):
            self._declare(name, RESULT, each, (self._ids, place), {})
        node = {0: np.int32(self._ids), 1: f"{kind}_{self._ids}", 6: inputs, 15: names, 16: kind}
        node[2] = np.int8(LEGACY if legacy else CUSTOM)
        lists = {"floats": (8, "f8"), "ints": (9, "i8"), "flags": (10, "u1")}
        for key, (slot, code) in (lists | {"dimensions": (11, "i4")}).items():
            node[slot] = np.array(arguments.pop(key, ()), code)
        if "scalar" in arguments:
            node[18] = array(arguments.pop("scalar"))
        node[20] = list(arguments.pop("awaits", ()))
        node[4] = [_property(*item) for item in arguments.items()]
        self.nodes.append(node)
        return results

    def bytes(self):
        nodes = [node | {6: [self.variables[x][0] for x in node[6]]} for node in self.nodes]
        root = {1: list(self.variables.values()), 2: nodes[::-1], 6: self.losses}
        if self.training is not None:
            text = self.training
            root[7] = text if isinstance(text, str) else json.dumps(text)
        root[8] = [
            {0: name, 1: list(held), 2: list(map(array, held.values()))}
            for name, held in self.state.items()
        ]
        return flat_buffer(root)


def flat_buffer(root, identifier=None):
    builder = flatbuffers.Builder()
    builder.Finish(_written(builder, root), identifier)
    return bytes(builder.Output())


def _written(builder, item):
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        places = [_written(builder, part) for part in item]
        builder.StartVector(4, len(places), 4)
        for place in reversed(places):
            builder.PrependUOffsetTRelative(place)
        return builder.EndVector()
    numbers = {slot: x for slot, x in item.items() if isinstance(x, np.generic)}
    places = {slot: _written(builder, x) for slot, x in item.items() if slot not in numbers}
    builder.StartObject(max(item) + 1)
    for slot, place in places.items():
        builder.PrependUOffsetTRelativeSlot(slot, place, 0)
    for slot, x in numbers.items():
        getattr(builder, f"Prepend{x.dtype.name.title()}Slot")(slot, x.item(), 0)
    return builder.EndObject()
