"""Ops between encoded bytes and what they hold: images, sound and base64."""

from __future__ import annotations

import binascii
import io
from typing import Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir.dtypes import FLOAT32, INT32, INTEGERS, STRING, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.image import pillow
from headrace.ops.image.pillow import JpegMethod

# "animated" gives an axis of frames only for the formats that can hold several.
Frames: TypeAlias = Literal["first", "all", "animated"]
ImageFormat: TypeAlias = Literal["png", "jpeg"]

UINT8: DType = np.dtype(np.uint8)


class Decoder(Op):
    """A decoder of a file's bytes. A second input is their place in the batch for errors, or -1."""

    checks_values = True

    def require_file(self, check: Checker, contents: TensorType, place: TensorType) -> None:
        _require_strings(check, contents)
        check.rank(contents, 0, "the file's content")
        check.kind(place, INTEGERS)
        check.rank(place, 0, "the place")


def _require_strings(check: Checker, x: TensorType) -> None:
    if x.dtype != STRING:
        check.fail(f"it takes strings, not {x}.")


def _undecodable(what: str, place: Array, error: Exception) -> RunError:
    where = f" at position {place} of the batch" if place >= 0 else ""
    reason = str(error).rstrip(".") or "it is cut off"
    return RunError(f"the {what}{where} cannot be decoded: {reason}.")


@immutable
class DecodeImage(Decoder):
    """An image decoder. With `channels` 0 the file decides. JPEG shrinks by `ratio`."""

    channels: int
    dtype: DType
    frames: Frames = "first"
    jpeg: JpegMethod = "fast"
    ratio: int = 1
    name = "decode_image"

    def infer(self, check: Checker, contents: TensorType, place: TensorType) -> TensorType:
        self.require_file(check, contents, place)
        if self.channels not in range(5) or self.ratio not in (1, 2, 4, 8):
            check.fail(f"it cannot give {self.channels} channels at a ratio of {self.ratio}.")
        if self.dtype.name not in ("uint8", "uint16", "float32"):
            check.fail(f"pixels are uint8, uint16 or float32, not {self.dtype}.")
        *sides, channels = check.unknowns(3 + (self.frames == "all"))
        dims = (*sides, self.channels or channels)
        return TensorType(self.dtype, None if self.frames == "animated" else dims)

    def evaluate(self, contents: Array, place: Array) -> Array:
        try:
            image = pillow.opened(contents.item())
            if self.frames != "first" and image.format in ("GIF", "WEBP"):
                return pillow.frames(image, self.channels, self.dtype)
            still = pillow.still(image, self.channels, self.dtype, self.jpeg, self.ratio)
        except Exception as error:  # Pillow's are of many kinds
            raise _undecodable("image", place, error) from None
        return still[None] if self.frames == "all" else still


@immutable
class DecodeWav(Decoder):
    """A WAV decoder. It gives [time, channels] between -1 and 1, and the sample rate."""

    name = "decode_wav"

    def infer(
        self, check: Checker, contents: TensorType, place: TensorType
    ) -> tuple[TensorType, ...]:
        self.require_file(check, contents, place)
        return TensorType(FLOAT32, check.unknowns(2)), TensorType(INT32, ())

    def evaluate(self, contents: Array, place: Array) -> tuple[Array, ...]:
        import wave

        try:
            with wave.open(io.BytesIO(contents.item())) as file:
                channels, width, rate, count, *_ = file.getparams()
                data = file.readframes(count)
            if width != 2:
                raise ValueError(f"its samples have {width * 8} bits. Convert it to 16-bit PCM")
            if len(data) < count * channels * width:
                raise EOFError
        except (wave.Error, EOFError, RuntimeError, ValueError) as error:
            raise _undecodable("WAV file", place, error) from None
        samples = np.frombuffer(data, np.int16).reshape(count, channels)
        return samples.astype(FLOAT32) / 32768, np.array(rate, INT32)


@immutable
class EncodeImage(Op):
    """An encoder of [..., height, width, channels], with JPEG's quality. `subsampled` is 4:2:0."""

    format: ImageFormat
    subsampled: bool = True
    name = "encode_image"
    checks_values = True
    batch_axes = slice(-3)
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType, quality: TensorType) -> TensorType:
        if x.dtype != UINT8 or x.rank in (0, 1, 2):
            check.fail(f"it takes uint8 of [..., height, width, channels], not {x}.")
        check.kind(quality, INTEGERS)
        check.rank(quality, 0, "the quality")
        return TensorType(STRING, None if x.dims is None else x.dims[:-3])

    def evaluate(self, x: Array, quality: Array) -> Array:
        if x.shape[-1] not in ((1, 3) if self.format == "jpeg" else (1, 2, 3, 4)):
            raise RunError(f"{self.format.upper()} cannot hold {x.shape[-1]} channels.")
        if not 0 <= quality <= 100:
            raise RunError(f"the quality ({quality}) must lie in 0..100.")
        files = np.empty(x.shape[:-3], STRING)
        for at in np.ndindex(files.shape):
            files[at] = pillow.encoded(x[at], self.format, int(quality), self.subsampled)
        return files


@immutable
class EncodeBase64(Op):
    """A base64 encoder, in the alphabet for URLs, which has - and _."""

    padded: bool
    name = "encode_base64"
    batch_axes = None

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        _require_strings(check, x)
        return x.with_dims(x.dims)

    def evaluate(self, x: Array) -> Array:
        alphabet, dropped = bytes.maketrans(b"+/", b"-_"), b"\n" if self.padded else b"\n="
        texts = [binascii.b2a_base64(item).translate(alphabet, dropped) for item in x.flat]
        return np.array(texts, STRING).reshape(x.shape)


@immutable
class DecodeBase64(Op):
    """A base64 decoder for either alphabet, padded or not. It takes a place as a `Decoder` does."""

    name = "decode_base64"
    checks_values = True

    def infer(self, check: Checker, x: TensorType, place: TensorType) -> TensorType:
        _require_strings(check, x)
        return x.with_dims(x.dims)

    def evaluate(self, x: Array, place: Array) -> Array:
        alphabet, items = bytes.maketrans(b"-_", b"+/"), list[bytes]()
        try:
            for text in x.flat:
                padded = text.translate(alphabet) + b"=" * (-len(text) % 4)
                items.append(binascii.a2b_base64(padded, strict_mode=True))
        except binascii.Error as error:
            at = np.array(len(items)) if x.ndim else place
            raise _undecodable("base64 text", at, error) from None
        return np.array(items, STRING).reshape(x.shape)
