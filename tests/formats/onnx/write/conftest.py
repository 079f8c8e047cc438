"""Exports a graph, and has ONNX's checker and ONNX Runtime judge the file."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace as hr


class Exported:
    def __init__(self, graph, path):
        graph.save(path)
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.graph, self.path, self.model = graph, path, onnx.load(path)
        self.session = onnxruntime.InferenceSession(path, options)
        self.ops = Counter(node.op_type for node in self.model.graph.node)

    def run(self, **feeds):
        return self.session.run(None, feeds)

    def agrees(self, **feeds):
        """ONNX Runtime and our own reader must both give what the graph gives."""
        expected = list(self.graph.run(feeds, backend="numpy").values())
        read_back = hr.load(self.path).run(feeds, backend="numpy").values()
        for results in (self.run(**feeds), read_back):
            for actual, wanted in zip(results, expected, strict=True):
                _assert_same(actual, wanted)


def _assert_same(actual, wanted):
    if isinstance(wanted, list):
        for pair in zip(actual, wanted, strict=True):
            _assert_same(*pair)
    elif wanted.dtype == object:
        encoded = [text.encode() if isinstance(text, str) else text for text in actual.flat]
        assert (actual.shape, encoded) == (wanted.shape, list(wanted.flat))
    elif wanted.dtype.kind == "f":
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.fixture
def exported(tmp_path):
    return lambda graph: Exported(graph, tmp_path / "m.onnx")


@pytest.fixture
def check(exported):
    """Exports `build(*inputs)` with declared sizes and with open ones, and gives the last."""

    def check(build, *arrays, open_axes=None):
        for is_open in (False, True):
            g = hr.Graph(seed=0)
            feeds = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
            inputs = []
            for name, array in feeds.items():
                axes = (range(array.ndim) if open_axes is None else open_axes) if is_open else ()
                shape = [None if i in axes else size for i, size in enumerate(array.shape)]
                inputs.append(g.placeholder(name, array.dtype, shape))
            results = build(*inputs)
            results = results if isinstance(results, list | tuple) else [results]
            g.outputs = {f"y{i}": y for i, y in enumerate(results)}
            model = exported(g)
            model.agrees(**feeds)
        return model

    return check
