"""`hr.edit`: changes to a graph, and new graphs from old ones.

An edit that is refused leaves the graph as it was. After one that is not, the tensors that the
caller holds are still those of the graph, and plans are made anew.
"""

from headrace.edit.adapters.adding import add_adapters
from headrace.edit.adapters.merging import merge_adapters
from headrace.edit.batch_size import free_batch
from headrace.edit.calling import call, define
from headrace.edit.copying import copy
from headrace.edit.equivalence import difference
from headrace.edit.filling import load_weights
from headrace.edit.precision import set_dtype, set_precision
from headrace.edit.pruning import extract, prune
from headrace.edit.quantization.dequantizing import dequantize
from headrace.edit.quantization.quantizing import quantize
from headrace.edit.rewiring import rename, replace, replace_input
from headrace.edit.sources import freeze, make_constant, make_variable, set_default, unfreeze
from headrace.edit.states import expose_states

__all__ = [
    "add_adapters",
    "call",
    "copy",
    "define",
    "dequantize",
    "difference",
    "expose_states",
    "extract",
    "free_batch",
    "freeze",
    "load_weights",
    "make_constant",
    "make_variable",
    "merge_adapters",
    "prune",
    "quantize",
    "rename",
    "replace",
    "replace_input",
    "set_default",
    "set_dtype",
    "set_precision",
    "unfreeze",
]
__dir__ = __all__.copy
