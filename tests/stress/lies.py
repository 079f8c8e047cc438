"""Runs graphs whose declared shapes are false between guard pages. Each is right, or refuses."""

import numpy as np

import headrace as hr
from formats.hr.saved import load_bytes, resaved
from formats.onnx.read.texts import loaded
from formats.tensorflow.recorded import const, dims, function, library, node, placeholder
from stress import guard_pages

CLAIMED = 1000  # each graph says that a vector has this size, and then squares it


def from_text(*nodes):
    return load_bytes("".join([placeholder("x"), *nodes, node("y", "Square", "lie")]).encode())


def graphs():
    shape = f"shape {{ {dims(CLAIMED)} }}"
    shapes, floats = f"list {{ {shape} }}", "type: DT_FLOAT"
    yield from_text(node("lie", "Identity", "x", _output_shapes=shapes))
    yield from_text(node("lie", "PlaceholderWithDefault", "x", shape=shape))
    yield from_text(node("lie", "EnsureShape", "x", shape=shape))
    yield from_text(
        const("yes", 1),
        node(
            "lie",
            "If",
            "yes",
            "x",
            then_branch='func { name: "same" }',
            else_branch='func { name: "same" }',
            output_shapes=shapes,
        ),
        library(function("same", ["a"], [], ["a"])),
    )
    yield from_text(
        const("zero", 0),
        const("one", 1),
        const("size", [CLAIMED], shape=[1]),
        node("blank", "TensorListReserve", "size", "one", element_dtype=floats),
        node("list", "TensorListSetItem", "blank", "zero", "x", element_dtype=floats),
        node("lie", "TensorListGetItem", "list", "zero", "size", element_dtype=floats),
    )
    declared = f"float[{CLAIMED}]"
    yield loaded(f"g (float[n] x) => ({declared} y) <{declared} a> {{ a = Neg(x) y = Mul(a, a) }}")
    yield loaded(f"""g (float[n] x) => ({declared} y) <int64 once = {{1}}> {{ y = Loop(once, , x) <
        body = b (int64 i, bool c, {declared} s) => (bool d, {declared} t)
        {{ d = Identity(c) t = Mul(s, s) }}> }}""")

    g = hr.Graph()
    lying = hr.numpy_function(lambda x: x, outputs=[("float32", [CLAIMED])])
    hr.square(lying(g.placeholder("x", "float32", [None])))
    yield g

    g = hr.Graph()
    hr.square(g.placeholder("x", "float32", [CLAIMED]))
    yield resaved(g)


def main(side):
    guard_pages.install(side)
    outcomes = []
    for g in graphs():
        for size in (CLAIMED, 0, 3, CLAIMED - 1, CLAIMED + 1, 50 * CLAIMED):
            x = np.arange(size, dtype=np.float32)
            try:
                (y,) = g.run(dict.fromkeys(g.inputs, x)).values()
            except (hr.FeedError, hr.ShapeError, hr.RunError):
                assert size != CLAIMED
                outcomes.append("refused")
            else:
                np.testing.assert_array_equal(y, x * x, strict=True)
                outcomes.append("right")
    print(*outcomes)
