"""Image layers that change colours or mix images in training, and do nothing at inference."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import UnsupportedError
from headrace.functional import random
from headrace.functional.array import maths
from headrace.functional.image.colours import adjust_contrast
from headrace.functional.tensor import Tensor
from headrace.layers.axes import in_format, sizes
from headrace.layers.images import Factor
from headrace.layers.noise import in_training
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.foreign import Opaque
from headrace.ops.operands import apply, is_tensor

_COMMON = ["rng_type", "bounding_box_format"]

# The layers whose training form is lacking, each with the options that bear on that form alone.
INFERENCE_ONLY = {
    "AugMix": "value_range num_chains chain_depth factor alpha all_ops interpolation",
    "CutMix": "factor",
    "Equalization": "value_range bins",
    "MixUp": "alpha",
    "Mosaic": "offset",
    "RandAugment": "value_range num_ops factor interpolation",
    "RandomColorDegeneration": "factor value_range",
    "RandomColorJitter": "value_range brightness_factor contrast_factor saturation_factor "
    "hue_factor",
    "RandomElasticTransform": "factor scale interpolation fill_mode fill_value value_range",
    "RandomErasing": "factor scale fill_value value_range",
    "RandomGaussianBlur": "factor kernel_size sigma value_range",
    "RandomGrayscale": "factor",
    "RandomHeight": "factor interpolation",
    "RandomHue": "factor value_range",
    "RandomInvert": "factor value_range",
    "RandomPerspective": "factor scale interpolation fill_value",
    "RandomPosterization": "factor value_range",
    "RandomSaturation": "factor value_range",
    "RandomSharpness": "factor value_range",
    "RandomShear": "x_factor y_factor interpolation fill_mode fill_value",
    "RandomWidth": "factor interpolation",
    "Solarization": "addition_factor threshold_factor value_range",
}


@layer("RandomBrightness", ignoring=["data_format", *_COMMON])
def random_brightness(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Sequence[float] = (0, 255),
    seed: int | None = None,
) -> Tensor:
    """In training, shifts each image's values by up to the fraction `factor` of `value_range`."""
    low, high = sorted(factor if isinstance(factor, Sequence) else (-factor, factor))
    start, end = sorted(value_range)

    def changed() -> Tensor:
        draws = random.uniform(_per_image(x), low, high, dtype=x.dtype, seed=seed, graph=x.graph)
        return maths.clip(x + draws * (end - start), start, end)

    return in_training(site, _images(x), changed)


@layer("RandomContrast", ignoring=_COMMON)
def random_contrast(
    site: Site,
    x: Tensor,
    factor: Factor,
    *,
    value_range: Sequence[float] = (0, 255),
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """In training, scales each image's contrast by a random factor.

    The factor is from `1 - factor[0]` to `1 + factor[1]`. As in Keras 3, a single number means
    `(0, factor)`.
    """
    keras3 = site.dialect.keras3
    less, more = factor if isinstance(factor, Sequence) else (0 if keras3 else factor, factor)

    def changed(x: Tensor) -> Tensor:
        shape = _per_image(x) if keras3 else []  # Keras 2 draws once for the batch
        draws = random.uniform(shape, 1 - less, 1 + more, dtype=x.dtype, seed=seed, graph=x.graph)
        return maths.clip(adjust_contrast(x, draws), *value_range)

    return in_training(site, _images(x), lambda: in_format(x, data_format, changed))


@layer("MaxNumBoundingBoxes", ignoring=["max_number", "fill_value", "data_format", *_COMMON])
def max_num_bounding_boxes(site: Site, x: Tensor) -> Tensor:
    """Images without boxes, as they are."""
    return _images(x)


def _inference_only(site: Site, x: Tensor, *, kind: str) -> Tensor:
    """x, in any run but one in training."""
    reason = (
        "it is computed at inference only, where it changes nothing. To train without it, load "
        f"with custom={{'{kind}': lambda x: x}}"
    )
    lacking = Opaque(kind, reason, (_images(x).type,))
    return in_training(site, x, lambda: apply(lacking, x))


for _kind, _options in INFERENCE_ONLY.items():
    _ignored = [*_options.split(), "seed", "data_format", *_COMMON]
    layer(_kind, ignoring=_ignored, fixing={_kind: {"kind": _kind}})(_inference_only)


def _images(x: Tensor) -> Tensor:
    if not is_tensor(x):
        raise UnsupportedError("only images are supported, not a dict with labels or boxes.")
    return x


def _per_image(x: Tensor) -> list[int | Tensor]:
    return [*sizes(x)[:-3], 1, 1, 1]
