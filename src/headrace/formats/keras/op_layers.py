"""TensorFlowOpLayer: one node of a TensorFlow graph, as tf.keras saved plain ops until 2.3."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf import json_format

from headrace.errors import UnsupportedError
from headrace.formats.common.json_fields import expected
from headrace.formats.dataflow.definitions import NodeDef
from headrace.formats.keras.configs import decoded
from headrace.formats.tensorflow.graphdef import parse_binary, read_nodes
from headrace.formats.tensorflow.importer import convert_deferred
from headrace.formats.tensorflow.ops import CONVERTERS
from headrace.formats.tensorflow.schema import new_message
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT32, kind_of


def call_op_layer(graph: Builder, config: Mapping[str, Any], tensors: Sequence[Tensor]) -> Any:
    """The call gives the tensors. The config holds the constants, by their places among those."""
    node, inputs = _node_of(config["node_def"]), list(tensors)
    if node.op not in CONVERTERS:
        raise UnsupportedError(f"its TensorFlow op {node.op} is not supported")
    constants = {
        int(place): x for place, x in expected(config.get("constants") or {}, dict).items()
    }
    for place in sorted(constants):
        inputs.insert(place, _constant(graph, decoded(constants[place]), node))
    outputs, baked = convert_deferred(node.op, node.attributes, inputs)
    if not outputs:
        raise UnsupportedError(f"its TensorFlow op {node.op} has no result")
    for y in outputs:
        y.producer.baked += tuple(baked)
    return list(outputs)


def _node_of(record: Any) -> NodeDef:
    """TensorFlow 1.14 wrote the message's bytes as text, and later versions its JSON."""
    graph = new_message("GraphDef")
    if isinstance(record, str):
        if (message := parse_binary(record.encode(), "NodeDef")) is None:
            raise UnsupportedError("its node_def is damaged")
        graph.node.append(message)
    else:
        try:
            json_format.ParseDict(record, graph.node.add(), ignore_unknown_fields=True)
        except Exception as error:  # protobuf lets many kinds through, even a SystemError
            raise UnsupportedError(f"its node_def is damaged: {str(error)[:200]}") from None
    return read_nodes(graph)[0]


def _constant(graph: Builder, value: Any, node: NodeDef) -> Tensor:
    """JSON has lost its dtype. It is the op's own, if that is of the same kind."""
    array = np.asarray(value)
    kind, own = array.dtype.kind if array.size else "i", node.attributes.get("T")
    if kind == "O":
        raise UnsupportedError("one of its constants is no array")
    if kind not in "fi":
        return graph.constant(value)
    if isinstance(own, np.dtype) and kind_of(own) == kind and (kind == "f" or own.itemsize > 4):
        return graph.constant(array.astype(own))
    is_operand = isinstance(own, np.dtype) and own.kind in "iu" and node.attributes.keys() <= {"T"}
    return graph.constant(array.astype(FLOAT32 if kind == "f" else own if is_operand else INT32))
