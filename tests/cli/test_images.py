"""What `headrace run` makes of an image file."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

PIXELS = np.random.default_rng(0).integers(256, size=(2, 5, 3), dtype=np.uint8)
GREY = np.round(PIXELS @ [0.299, 0.587, 0.114]).astype(np.uint8)


@pytest.fixture
def fed(headrace, echo_model):
    """The array that an input of some dtype and shape gets from an image, and the printed note."""

    def run(image, dtype, shape, *options, **saving):
        image.save("image.png", **saving)
        lines = headrace("run", echo_model(x=(dtype, shape)), "image.png", "-o", "x.npy", *options)
        return np.load("x.npy"), lines[0]

    return run


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (None, PIXELS[None]),
        ([None, None, None, None], PIXELS[None]),
        ([1, 2, 5, 3], PIXELS[None]),
        ([None, 3, None, None], PIXELS.transpose(2, 0, 1)[None]),
        ([None, 2, 5, 1], GREY[None, ..., None]),
        ([None, None, 4], np.dstack([PIXELS, np.full((2, 5), 255)])),
        ([3, 2, 5], PIXELS.transpose(2, 0, 1)),
        ([None, 2, 5], GREY[None]),
        ([2, 5], GREY),
    ],
)
def test_the_layout_and_the_channels_follow_the_input(fed, shape, expected):
    array, note = fed(Image.fromarray(PIXELS), "uint8", shape)
    assert array.tolist() == expected.tolist()
    assert note.endswith("pixels in 0..255")


@pytest.mark.parametrize(
    ("options", "expected", "stated"),
    [
        ([], [0, 0.2, 1], "0..1"),
        (["--pixel-range", "-1..1"], [-1, -0.6, 1], "-1..1"),
        (["--pixel-range", "0..255"], [0, 51, 255], "0..255"),
    ],
)
def test_the_range_of_float_pixels_is_chosen_and_printed(fed, options, expected, stated):
    image = Image.fromarray(np.uint8([[0, 51, 255]]))
    array, note = fed(image, "float", [1, 1, 3, 1], *options)
    np.testing.assert_array_equal(array.ravel(), np.float32(expected))
    assert note == f"image.png feeds 'x:0': 3x1, grey, --pixel-range {stated}"


def test_an_image_is_resized_to_the_declared_size(fed):
    image = Image.fromarray(np.uint8([[0] * 20 + [200] * 20] * 30))
    array, note = fed(image, "uint8", [2, 8])
    assert array[:, [0, 2, 5, 7]].tolist() == [[0, 0, 200, 200]] * 2
    assert "40x30 resized to 8x2" in note


def test_a_photograph_is_turned_as_its_camera_says(fed):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn clockwise
    array, _ = fed(Image.fromarray(PIXELS), "uint8", [None, None, 3], exif=exif)
    assert array.tolist() == np.rot90(PIXELS, -1).tolist()


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(np.uint16([[0, 100 * 257]])), [0, 100]),
        (Image.fromarray(np.uint8([[[0, 0, 0, 0], [9, 9, 9, 255]]])), [255, 9]),
        (Image.fromarray(np.uint8([[255, 0]])).convert("1"), [255, 0]),
        (Image.fromarray(np.uint8([[[70] * 3, [9] * 3]])).quantize(), [70, 9]),
    ],
)
def test_16_bits_transparency_one_bit_and_a_palette(fed, image, expected):
    array, _ = fed(image, "uint8", [1, 2, 3])
    assert array.tolist() == [[[value] * 3 for value in expected]]


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float", [None, 784]), ("float", [8, 2, 5, 3]), ("string", None)]
)
def test_an_input_that_is_no_image(headrace, echo_model, dtype, shape):
    Image.fromarray(PIXELS).save("image.png")
    problem = headrace.error("run", echo_model(x=(dtype, shape)), "image.png")
    assert "'image.png' is an image, but 'x:0' is" in problem


def test_images_that_cannot_be_read(headrace, echo_model):
    model = echo_model(x=("float", None))
    Image.fromarray(PIXELS).save("image.png")
    Path("cut.png").write_bytes(Path("image.png").read_bytes()[:-40])
    assert "Cannot read 'cut.png'" in headrace.error("run", model, "cut.png")
    Image.fromarray(np.float32([[0.5]])).save("depth.tiff")
    assert "32-bit pixels" in headrace.error("run", model, "depth.tiff")
