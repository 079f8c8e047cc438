"""Decoding and encoding. tests/formats/tensorflow/ops/test_networks.py has TensorFlow's pixels."""

import io
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from formats.tensorflow.recorded import FIXTURES, Case, node, placeholder

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 2, 3), "u1")


def saved(format, pixels=PIXELS):
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def sound(width=2):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, width, 8000, 0, "NONE", ""))
        writer.writeframes(np.int16([16384, -32768]).tobytes())
    return file.getvalue()


def test_a_saved_graph_gives_its_answers(backend):
    g = hr.load(Path(__file__).parents[1] / "formats/hr/fixtures/media.hr")
    results = g.run({"pixels": PIXELS, "sound": sound()}, backend=backend)
    np.testing.assert_array_equal(results["image"], PIXELS, strict=True)
    assert results["samples"].tolist() == [[0.5], [-1]]
    assert results["scores"].tolist() == [[0.75, 0.25, 0]]


@pytest.mark.parametrize(
    "bad", [b"", b"cat.png", saved("PNG")[:50], saved("JPEG")[:-30], saved("TIFF")]
)
def test_a_bad_image_is_named_by_its_place(backend, bad):
    g = hr.Graph()
    files = g.placeholder("files", "string", [None])
    _, images = hr.scan(lambda _, file: (None, hr.image.decode(file)), None, files)
    good = [saved("PNG"), saved("BMP")]
    np.testing.assert_array_equal(g.run({files: good}, images, backend=backend), [PIXELS] * 2)
    with pytest.raises(hr.RunError, match="image at position 2 of the batch cannot be decoded"):
        g.run({files: [*good, bad, *good]}, images, backend=backend)


def test_a_served_model_names_the_place(backend, tmp_path):
    with np.load(FIXTURES / "networks.npz") as cases:
        for form in ("frames", "functions"):
            case = Case(f"served-rank-{form}", tmp_path, cases)
            g = hr.load(case.path)
            good = g.run({}, "PlaceholderWithDefault")[0]
            for bad, what in ((b"bWlsbA", "image"), (b"a b", "base64 text")):
                with pytest.raises(hr.RunError, match=f"{what} at position 1 of the batch"):
                    g.run({"PlaceholderWithDefault": [good, bad]}, case.fetches, backend=backend)


def test_an_image_that_claims_to_be_huge_is_refused():
    header = bytearray(saved("BMP"))
    header[18:26] = np.int32([1 << 20, 1 << 20]).tobytes()
    g = hr.Graph()
    with pytest.raises(hr.RunError, match=r"the image cannot be decoded: .* exceeds limit"):
        g.run({}, hr.image.decode(g.constant(bytes(header))))


@pytest.mark.parametrize(
    ("file", "reason"),
    [(sound(1), "have 8 bits"), (sound()[:-1], "cut off"), (b"OggS" * 9, "RIFF")],
)
def test_a_bad_sound_is_refused(tmp_path, file, reason):
    path = tmp_path / "graph.pbtxt"
    path.write_text(placeholder("file", "STRING") + node("wav", "DecodeWav", "file"))
    with pytest.raises(hr.RunError, match=f"WAV file cannot be decoded: .*{reason}"):
        hr.load(path).run({"file": file}, "wav")


def test_pillow_reads_what_is_encoded():
    g = hr.Graph()
    smooth = np.add.outer(np.arange(16), np.arange(16))[..., None] * np.array([1, 3, 5])
    batch = g.constant(np.stack([smooth, 255 - smooth]).astype("u1"))
    png, fine, coarse = (
        np.stack(
            [Image.open(io.BytesIO(file)) for file in g.run({}, hr.image.encode(batch, **how))]
        )
        for how in ({}, {"format": "jpeg"}, {"format": "jpeg", "quality": 5})
    )
    np.testing.assert_array_equal(png, batch.value)
    assert abs(fine - png.astype(int)).mean() < 2 < abs(coarse - png.astype(int)).mean()
    with pytest.raises(hr.RunError, match="JPEG cannot hold 2 channels"):
        g.run({}, hr.image.encode(batch[..., :2], "jpeg"))
