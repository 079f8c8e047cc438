"""The plain operations that Keras saves as layers, each as a function over tensors.

Keras 2 names a function of TensorFlow's. Keras 3 names a class of its own, which is filed here
under "keras.ops.". Parameters are named as each of them has it, for they may come as keywords.
"""

from headrace.layers.operations.keras_ops import keras_operations
from headrace.layers.operations.shared import Operation
from headrace.layers.operations.tf_functions import tf_operations

__all__ = ["OPERATIONS", "Operation", "all_operations"]


def all_operations() -> dict[str, Operation]:
    return {**tf_operations(), **keras_operations()}


OPERATIONS = all_operations()
