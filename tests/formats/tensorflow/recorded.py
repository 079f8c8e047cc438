"""The graphs that TensorFlow ran for these tests, and a short way to write others as text."""

import io
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"

with np.load(FIXTURES / "graphs.npz") as archive:
    CASES = dict(archive)


class Case:
    def __init__(self, name, folder, cases=CASES):
        arrays = dict(np.load(io.BytesIO(cases[name].tobytes())))
        self.path = folder / "graph.pb"
        self.path.write_bytes(arrays["graph"].tobytes())
        self.feeds = {key[5:]: x for key, x in arrays.items() if key.startswith("feed/")}
        self.fetches = [name.decode() for name in arrays["fetches"]]
        self.results = [arrays[f"result/{i}"] for i in range(len(self.fetches))]


def node(name, op, *inputs, **attributes):
    """A node of a text GraphDef. An attribute is given as the text of its value."""
    listed = "".join(f' input: "{source}"' for source in inputs)
    listed += "".join(f' attr {{ key: "{k}" value {{ {v} }} }}' for k, v in attributes.items())
    return f'node {{ name: "{name}" op: "{op}"{listed} }}\n'


def dims(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def placeholder(name, dtype="FLOAT"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}")


def const(name, values, *controls, shape=()):
    dtype, field = ("INT32", "int") if np.asarray(values).dtype.kind == "i" else ("FLOAT", "float")
    tensor = f"dtype: DT_{dtype} tensor_shape {{ {dims(*shape)} }} {field}_val: {values}"
    return node(name, "Const", *controls, value=f"tensor {{ {tensor} }}")


def function(name, arguments, nodes, results, effects=()):
    signature = "".join(f' input_arg {{ name: "{argument}" }}' for argument in arguments)
    signature += "".join(f' output_arg {{ name: "r{i}" }}' for i in range(len(results)))
    body = "".join(text.replace("node {", "node_def {", 1) for text in nodes)
    body += "".join(f' ret {{ key: "r{i}" value: "{x}" }}' for i, x in enumerate(results))
    body += "".join(f' control_ret {{ key: "{x}" value: "{x}" }}' for x in effects)
    return f'function {{ signature {{ name: "{name}"{signature} }} {body} }}\n'


def library(*functions):
    return f"library {{ {''.join(functions)} }}\n"
