"""The passes that the CPU back end runs, in their order, with its limits for the general ones."""

import functools

from headrace.backends.cpu.passes import (
    complex_parts,
    conv_expansions,
    halves,
    nbits,
    qdq,
    quantised,
    weight_only,
)
from headrace.backends.cpu.passes.cache_fusion import fuse_caches
from headrace.backends.cpu.passes.multi_output_fusion import merge_loops
from headrace.backends.cpu.passes.prologue_fusion import fuse_prologues
from headrace.backends.cpu.passes.rematerialization import rematerialize
from headrace.backends.cpu.passes.rowwise_fusion import chain_rows
from headrace.backends.cpu.passes.strip_fusion import chain_strips
from headrace.backends.cpu.passes.transpose_fusion import fuse_transposes
from headrace.compiler.backend import Pipeline
from headrace.compiler.passes import expansions, folding
from headrace.compiler.passes.attention import attention_rules
from headrace.compiler.passes.attention_backward import attention_gradient_region
from headrace.compiler.passes.fusion import fuse_elementwise

_MAX_HEAD_SIZE = 256  # a block of queries and a chunk of keys lie in a thread's workspace
_MAX_FUSED_NODES = 32  # a longer formula compiles slowly, and no longer fits the registers

PIPELINE = Pipeline(
    expansions=(
        *complex_parts.EXPANSIONS,
        *halves.EXPANSIONS,
        *nbits.EXPANSIONS,
        *weight_only.EXPANSIONS,
        *expansions.EXPANSIONS,
        *conv_expansions.EXPANSIONS,
        *quantised.EXPANSIONS,
    ),
    regions=(attention_gradient_region(_MAX_HEAD_SIZE),),
    rules=(*folding.RULES, *qdq.RULES, *weight_only.RULES, *attention_rules(_MAX_HEAD_SIZE)),
    passes=(rematerialize,),
    fusions=(
        functools.partial(fuse_elementwise, max_nodes=_MAX_FUSED_NODES),
        fuse_prologues,
        merge_loops,
        chain_strips,
        chain_rows,
        fuse_transposes,
        fuse_caches,
    ),
)
