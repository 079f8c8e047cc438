"""What `headrace run` makes of an image file."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import headrace as hr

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
        (["--pixel-range", "0..1"], [0, 0.2, 1], "0..1"),
        (["--pixel-range", "-1..1"], [-1, -0.6, 1], "-1..1"),
        (["--pixel-range", "0..255"], [0, 51, 255], "0..255"),
    ],
)
def test_the_range_of_float_pixels_is_chosen_and_printed(fed, options, expected, stated):
    image = Image.fromarray(np.uint8([[0, 51, 255]]))
    array, note = fed(image, "float", [1, 1, 3, 1], *options)
    np.testing.assert_array_equal(array.ravel(), np.float32(expected))
    assert note == f"image.png feeds 'x:0': 3x1, grey, --pixel-range {stated}"


def test_a_range_with_a_mean_for_each_channel(fed):
    array, _ = fed(Image.fromarray(PIXELS), "float", [1, 3, 2, 5], "--pixel-range", "imagenet")
    expected = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(array[0], expected.transpose(2, 0, 1), atol=1e-6)
    array, _ = fed(Image.fromarray(PIXELS), "float", [1, 2, 5, 3], "--pixel-range", "caffe")
    np.testing.assert_allclose(array[0], PIXELS[..., ::-1] - [103.939, 116.779, 123.68], atol=1e-5)


def test_floats_keep_all_16_bits(fed):
    grey = np.uint16([[1, 300, 65535]])
    array, _ = fed(Image.fromarray(grey), "float", [1, 1, 3, 3], "--pixel-range", "0..1")
    np.testing.assert_allclose(array[0], np.dstack([grey / 65535] * 3), rtol=1e-6)


def scaling_model(before):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 2, 5, 3])
    g.outputs = {"x": x, "y": hr.nn.conv(before(x), np.ones((1, 1, 3, 2), np.float32))}
    g.save("model.hr")
    Image.fromarray(PIXELS).save("image.png")
    return "model.hr"


@pytest.mark.parametrize(
    ("before", "unit"), [(lambda x: x / 255, 1), (lambda x: (x - 0.45) / 0.22, 255)]
)
def test_a_model_that_scales_its_input_tells_the_range(headrace, before, unit):
    note, *_ = headrace("run", scaling_model(before), "image.png", "-f", "x", "-o", "x.npy")
    assert note.endswith("(detected)")
    np.testing.assert_allclose(np.load("x.npy")[0], PIXELS / unit, rtol=1e-6)


@pytest.mark.parametrize(
    "before", [lambda x: x, lambda x: x / 60, lambda x: x * 0.448 - 0.088, hr.sqrt]
)
@pytest.mark.parametrize("command", ["run", "check"])
def test_a_range_that_the_model_does_not_tell_is_asked_for(headrace, before, command):
    problem = headrace.error(command, scaling_model(before), "image.png")
    assert "as in --pixel-range 0..1." in problem and "-1..1" in problem and "caffe" in problem
    headrace(command, "model.hr", "image.png", "--pixel-range", "0..1")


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
