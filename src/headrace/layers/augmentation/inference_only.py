"""The augmenting layers that load, but cannot be trained."""

from __future__ import annotations

from headrace.functional.tensor import Tensor
from headrace.layers.augmentation.drawing import (
    COMMON,
    images,
)
from headrace.layers.noise import in_training
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.foreign import Opaque
from headrace.ops.operands import apply

# Each with the options that bear on its training form alone.
INFERENCE_ONLY = {
    "AugMix": "value_range num_chains chain_depth factor alpha all_ops interpolation",
    "CutMix": "factor",
    "MixUp": "alpha",
    "Mosaic": "offset",
    "RandomElasticTransform": "factor scale interpolation fill_mode fill_value value_range",
    "RandomPerspective": "factor scale interpolation fill_value",
}


@layer("MaxNumBoundingBoxes", ignoring=["max_number", "fill_value", "data_format", *COMMON])
def max_num_bounding_boxes(site: Site, x: Tensor) -> Tensor:
    """Images without boxes, as they are."""
    return images(x)


def _inference_only(site: Site, x: Tensor, *, kind: str) -> Tensor:
    """x, in any run but one in training."""
    reason = (
        "it is computed at inference only, where it changes nothing. To train without it, load "
        f"with custom={{'{kind}': lambda x: x}}"
    )
    lacking = Opaque(kind, reason, (images(x).type,))
    return in_training(site, x, lambda: apply(lacking, x))


for _kind, _options in INFERENCE_ONLY.items():
    _ignored = [*_options.split(), "seed", "data_format", *COMMON]
    layer(_kind, ignoring=_ignored, fixing={_kind: {"kind": _kind}})(_inference_only)
