"""The SameDiff ops that are read, those that a real file confirms, and some that are not read."""

import headrace.formats.samediff.ops  # noqa: F401 (it registers the converters)
from headrace.formats.samediff.registry import CONVERTERS
from headrace.formats.samediff.translation import FLOW

READ = {name: CONVERTERS[name] for name in CONVERTERS if name.isidentifier()}
READ |= dict.fromkeys(FLOW, READ["noop"])

# These are in files that Deeplearning4j wrote. The others follow its source alone.
CHECKED = (
    *FLOW,
    *("Assert", "add", "all", "assign", "avgpool3dnew", "biasadd", "cast", "concat", "conv2d"),
    *("conv3dnew", "equals", "expand_dims", "identity", "identity_n", "less", "less_equal"),
    *("log_loss", "lstmLayer", "maxpool2d", "maxpool3dnew", "mmul", "neg", "noop", "pad", "range"),
    *("reduce_mean", "reduce_sum", "relu", "reshape", "scatter_nd_update", "softmax", "stack"),
    *("stridedslice", "subtract", "tanh", "tensorarraygatherv3", "tensorarrayreadv3"),
    *("tensorarrayscatterv3", "tensorarraysizev3", "tensorarraysplitv3", "tensorarrayv3"),
    *("tensorarraywritev3", "tile", "transpose"),
)

LACKING = {
    "their meaning differs between releases": ("dropout", "mean_pairwssqerr_loss"),
    "their Java and native halves disagree on the arguments": ("top_k",),
    "their arguments were not established": (
        *("col2im", "create_list", "ctc_loss", "dilation2d", "dot_product_attention_v2"),
        *("extract_image_patches", "max_pool_with_argmax", "sru", "sruCell"),
        "where_np",
    ),
}
