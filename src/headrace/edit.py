"""`hr.edit`: changes to a graph, and new graphs from old ones.

An edit that is refused leaves the graph as it was. After one that is not, the tensors that the
caller holds are still those of the graph, and plans are made anew.
"""

from headrace.edits.adapters.adding import add_adapters
from headrace.edits.adapters.merging import merge_adapters
from headrace.edits.batch_size import free_batch
from headrace.edits.calling import call, define
from headrace.edits.copying import copy
from headrace.edits.equivalence import difference
from headrace.edits.filling import load_weights
from headrace.edits.precision import set_dtype, set_precision
from headrace.edits.pruning import extract, prune
from headrace.edits.quantization.dequantizing import dequantize
from headrace.edits.rewiring import rename, replace, replace_input
from headrace.edits.sources import freeze, make_constant, make_variable, set_default, unfreeze
from headrace.edits.states import expose_states
from headrace.quantizer.quantizing import quantize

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
