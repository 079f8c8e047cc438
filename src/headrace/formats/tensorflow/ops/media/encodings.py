"""Images, sound and base64 as served models take and give them."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional import effects
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import ensure_shape, pad, reshape, stack
from headrace.functional.image.codecs import encode, place_in_batch
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, DType
from headrace.ops.image import codecs
from headrace.ops.image.codecs import UINT8, DecodeImage, EncodeImage, Frames
from headrace.ops.image.pillow import JpegMethod
from headrace.ops.operands import apply, apply_many


def _decoded(op: DecodeImage, contents: Tensor) -> Tensor:
    return apply(op, contents, place_in_batch(contents))


@converts("DecodeImage")
def decode_image(
    contents: Tensor, *, channels: int = 0, dtype: DType = UINT8, expand_animations: bool = True
) -> Tensor:
    frames: Frames = "animated" if expand_animations else "first"
    return _decoded(DecodeImage(channels, dtype, frames), contents)


@converts("DecodeBmp", "DecodePng")
def decode_still(contents: Tensor, *, channels: int = 0, dtype: DType = UINT8) -> Tensor:
    return _decoded(DecodeImage(channels, dtype), contents)


@converts("DecodeGif", "DecodeWebP")
def decode_frames(
    contents: Tensor, *, site: Site, channels: int = 0, dtype: DType = UINT8
) -> Tensor:
    channels = 3 if site.node.op == "DecodeGif" else channels
    return _decoded(DecodeImage(channels, dtype, "all"), contents)


# A file that is cut off is always an error.
@converts(
    "DecodeJpeg", "DecodeAndCropJpeg", ignoring=["try_recover_truncated", "acceptable_fraction"]
)
def decode_jpeg(
    contents: Tensor,
    window: Tensor | None = None,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    dct_method: str = "",
) -> Tensor:
    accurate = dct_method == "INTEGER_ACCURATE"
    require(fancy_upscaling or not accurate, "the accurate DCT without fancy_upscaling")
    method: JpegMethod = "accurate" if accurate else "fast" if fancy_upscaling else "fastest"
    pixels = _decoded(DecodeImage(channels, UINT8, "first", method, ratio), contents)
    if window is None:
        return pixels
    start, end, sides = window[:2], window[:2] + window[2:], creation.shape(pixels)[:2]
    fits = reductions.all((start >= 0) & (start < end) & (end <= sides))
    check = effects.assert_that(fits, "the window must lie in the image:", window, sides)
    with pixels.graph.control_dependencies([check]):
        return pixels[start[0] : end[0], start[1] : end[1]]


@converts("ExtractJpegShape")
def jpeg_shape(contents: Tensor, *, output_type: DType = INT32) -> Tensor:
    pixels = _decoded(DecodeImage(0, UINT8, jpeg="fastest"), contents)
    return creation.shape(pixels, dtype=output_type)


@converts("EncodePng", ignoring=["compression"])
def encode_png(x: Tensor) -> Tensor:
    return encode(x)


_WITHOUT_BEARING_ON_PIXELS = (
    *("format", "progressive", "optimize_size", "xmp_metadata"),
    *("density_unit", "x_density", "y_density"),
)


@converts("EncodeJpeg", "EncodeJpegVariableQuality", ignoring=_WITHOUT_BEARING_ON_PIXELS)
def encode_jpeg(
    x: Tensor, level: Tensor | None = None, *, quality: int = 95, chroma_downsampling: bool = True
) -> Tensor:
    level = x.graph.constant(quality, INT32) if level is None else level
    return apply(EncodeImage("jpeg", chroma_downsampling), ensure_shape(x, [None] * 3), level)


@converts("DecodeWav", outputs=["audio", "sample_rate"])
def decode_wav(
    contents: Tensor, *, desired_channels: int = -1, desired_samples: int = -1
) -> Sequence[Tensor]:
    audio, rate = apply_many(codecs.DecodeWav(), contents, place_in_batch(contents))
    length, channels = creation.shape(audio)
    if desired_channels != -1:  # the last channel stands in for those that are missing
        wanted = creation.arange(audio.graph.constant(desired_channels, channels.dtype))
        audio = take(audio, maths.minimum(wanted, channels - 1), axis=1)
    if desired_samples != -1:
        silence = stack([0, maths.maximum(desired_samples - length, 0), 0, 0])
        audio = pad(audio, reshape(silence, [2, 2]))[:desired_samples]
        audio = ensure_shape(audio, [desired_samples, None])
    return audio, rate


@converts("DecodeBase64")
def decode_base64(x: Tensor) -> Tensor:
    return apply(codecs.DecodeBase64(), x, place_in_batch(x))


@converts("EncodeBase64")
def encode_base64(x: Tensor, *, pad: bool = False) -> Tensor:
    return apply(codecs.EncodeBase64(pad), x)
