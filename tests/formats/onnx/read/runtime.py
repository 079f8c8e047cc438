"""Models of one node, and their comparison with ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from formats.onnx.read.texts import loaded

OPSETS = {"": 17, "com.microsoft": 1, "ai.onnx.ml": 3}


def one_node(op, inputs, outputs=1, *, constants=(), opsets=OPSETS, **attributes):
    """A model and its feeds. `inputs` are arrays, with None for one that is left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    domain, _, op = op.rpartition(".")
    feeds = {
        n: x for i, (n, x) in enumerate(zip(names, inputs, strict=True)) if n and i not in constants
    }
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]][: x.ndim]
        )
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        "g",
        declared,
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(inputs[i], names[i]) for i in constants],
    )
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def in_onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def agrees(model, feeds, backend="numpy", *, rtol=1e-4, atol=1e-5):
    """The loaded graph, once all its outputs are those of ONNX Runtime."""
    expected, g = in_onnx_runtime(model, feeds), loaded(model)
    for ours, theirs in zip(
        g.run(feeds, list(g.outputs.values()), backend=backend), expected, strict=True
    ):
        if theirs.dtype == object:
            assert [x.decode() for x in ours.flat] == list(theirs.flat)
        else:
            np.testing.assert_allclose(ours, theirs, rtol, atol, strict=True)
    return g
