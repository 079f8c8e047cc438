"""Image decoding and encoding through Pillow, with TensorFlow's results."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace.errors import MAX_TENSOR_BYTES
from headrace.ir.dtypes import Array, DType

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

# libjpeg's accurate or fast DCT, with colours interpolated; or its fast one, with them repeated.
JpegMethod: TypeAlias = Literal["accurate", "fast", "fastest"]

# Pillow knows many more, some of which run other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")


def opened(data: bytes) -> ImageFile:
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(
            f"its {len(data)} bytes, which start with {data[:12]!r}, are no JPEG, PNG, GIF, BMP "
            "or WebP file. Feed a file's content, not its name"
        ) from None


def frames(image: ImageFile, channels: int, dtype: DType) -> Array:
    """All frames of an animation; or a still image as one frame."""
    count = getattr(image, "n_frames", 1)
    if count * image.width * image.height * 4 * dtype.itemsize > MAX_TENSOR_BYTES:
        raise ValueError(f"its {count} frames of {image.width} x {image.height} are too large")
    stills = []
    for index in range(count):
        image.seek(index)
        stills.append(still(image, channels, dtype))
        channels = stills[0].shape[-1]
    return np.stack(stills)


def still(
    image: ImageFile, channels: int, dtype: DType, method: JpegMethod = "fast", ratio: int = 1
) -> Array:
    """[height, width, channels]. With `channels` 0 the file decides."""
    if image.format in ("JPEG", "MPO"):
        pixels = _jpeg(image, channels, method, ratio)
    elif image.mode.startswith("I"):
        pixels = np.asarray(image).astype(np.uint16)[..., None]
    elif dtype != np.uint8 and any(";16B" in str(tile[3]) for tile in image.tile):
        raise ValueError("Pillow gives only 8 of its 16 bits of colour. Decode it as uint8")
    else:
        pixels = _eight_bits(image)
    pixels = _with_channels(pixels, channels or pixels.shape[-1], image)
    if dtype.kind == "f":
        return np.asarray(pixels.astype(dtype) * dtype.type(1 / np.iinfo(pixels.dtype).max))
    if dtype.itemsize > pixels.itemsize:
        return np.asarray(pixels.astype(dtype) * (257 if image.format == "PNG" else 256))
    return pixels if dtype == pixels.dtype else (pixels >> 8).astype(dtype)


def _eight_bits(image: Image) -> Array:
    if image.format == "GIF":  # what is transparent is black
        colours = np.asarray(image.convert("RGBA"))
        return np.where(colours[..., 3:] > 0, colours[..., :3], 0)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.atleast_3d(np.asarray(image.convert(mode + "A" * image.has_transparency_data)))


def _with_channels(pixels: Array, channels: int, image: Image) -> Array:
    if channels == pixels.shape[-1]:
        return pixels
    colour, alpha = np.split(pixels, [3 if pixels.shape[-1] > 2 else 1], axis=-1)
    if channels > 2:
        colour = np.broadcast_to(colour, (*colour.shape[:2], 3))
    elif colour.shape[-1] == 3:
        colour = _grey(colour, image)
    if channels % 2:
        return np.ascontiguousarray(colour)
    opaque = np.full_like(colour[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, alpha if alpha.size else opaque], axis=-1)


def _grey(colour: Array, image: Image) -> Array:
    """As libpng weighs the channels: in linear light, if the file states its gamma."""
    weights, info = np.array([[9797], [19234], [3737]]), image.info
    standard = "srgb" in info or b"sRGB" in (info.get("icc_profile") or b"")
    gamma = 0.45455 if standard else info.get("gamma") or 1
    if abs(gamma - 1) < 0.05:
        return np.asarray((colour @ weights) >> 15, np.uint8)
    levels = np.arange(256) / 255
    to_linear, back = (
        np.rint(levels**power * 255).astype(np.uint8) for power in (1 / gamma, gamma)
    )
    mixed = back[(to_linear[colour] @ weights + 16384) >> 15]
    return np.where(np.ptp(colour, -1, keepdims=True) == 0, colour[..., :1], mixed)


def _jpeg(image: ImageFile, channels: int, method: JpegMethod, ratio: int) -> Array:
    """Pillow ties the fast DCT to repeated colours, so for "fast" they are interpolated here."""
    coloured = image.mode == "RGB" and channels != 1
    factors = [layer[1:3] for layer in getattr(image, "layer", ())]
    halved = coloured and factors in ([(2, 2), (1, 1), (1, 1)], [(2, 1), (1, 1), (1, 1)])
    width, height = image.size
    # libjpeg interpolates only rows of some length, and colours that shrinking leaves halved.
    by_hand = halved and method == "fast" and width > 4 * ratio and ratio * factors[0][1] ** 2 < 8
    mode = "YCbCr" if by_hand else "L" if channels == 1 else image.mode
    image.draft(mode, (max(width // ratio, 1), max(height // ratio, 1)))
    if image.size != (-(-width // ratio), -(-height // ratio)):
        raise ValueError(f"Pillow cannot shrink its {width} x {height} pixels by {ratio}")
    image.decoderconfig = (image.decoderconfig[0], method != "accurate")
    if by_hand:
        return _interpolated(np.asarray(image), factors[0][1])
    return np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image))


def _interpolated(planes: Array, down: int) -> Array:
    """RGB, from YCbCr whose colours were stored for two columns and `down` rows at a time."""
    height, width, _ = planes.shape
    chroma = np.moveaxis(planes[::down, ::2, 1:], -1, 0).astype(np.int16)
    if down == 2:
        chroma = _doubled(_doubled(chroma, 1, (0, 0)), 2, (8, 7)) >> 4
    else:
        chroma = _doubled(chroma, 2, (1, 2)) >> 2
    blue, red = chroma[:, :height, :width].astype(np.int32) - 128
    shifts = (red * 91881, blue * -22554 - red * 46802, blue * 116130)  # JFIF's, times 2 ** 16
    channels = [(planes[..., 0] + ((shift + 32768) >> 16)).clip(0, 255) for shift in shifts]
    return np.stack(channels, axis=-1, dtype=np.uint8, casting="unsafe")


def _doubled(x: Array, axis: int, roundings: tuple[int, int]) -> Array:
    """Twice the samples, each three parts of the nearer old one and one part of the farther."""
    at = np.arange(x.shape[axis])
    halves = [
        x * 3 + x.take(at + step, axis, mode="clip") + rounding
        for step, rounding in zip((-1, 1), roundings, strict=True)
    ]
    return np.stack(halves, axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def encoded(pixels: Array, format: str, quality: int, subsampled: bool) -> bytes:
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    file = io.BytesIO()
    image.save(file, format, quality=max(quality, 1), subsampling=2 * subsampled)
    return file.getvalue()
