"""What `hr.image` and `hr.nn` add to the TensorFlow ops that they share code with."""

import colorsys

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from PIL import Image

import headrace as hr
from differences import assert_gradients, doubles

X, RGB = doubles(2, 5, 4, 2), np.random.default_rng(0).random((2, 3, 2, 3))
BOXES = np.array([[0.1, 0.22, 0.83, 0.9], [0.9, 0.13, 0.3, 0.7]])
MATRIX = np.array([[0.91, 0.23, 0.17], [-0.19, 1.07, 0.31], [0.011, 0.02, 1]])


def computed(build, *arrays):
    g = hr.Graph()
    return g.run({}, build(*map(g.constant, arrays)), backend="numpy")


GRADIENTS = {
    **{
        method: (lambda x, method=method: hr.image.resize(x, [3, 7], method=method), X)
        for method in ("bicubic", "area", "lanczos3")
    },
    "crop": (lambda x, boxes: hr.image.crop_and_resize(x, boxes, [1, 0], [3, 2]), X, BOXES),
    "transform": (lambda x, m: hr.image.transform(x, m, fill_mode="reflect"), X, MATRIX),
    "hsv": (lambda x: hr.image.hsv_to_rgb(hr.image.rgb_to_hsv(x) * 0.9), RGB),
    "hue": (hr.image.adjust_hue, RGB, np.float64(0.3)),
    "saturation": (hr.image.adjust_saturation, RGB, np.float64(0.7)),
    "contrast": (hr.image.adjust_contrast, RGB, np.float64(1.4)),
    "patches": (lambda x: hr.nn.extract_patches(x, 3, strides=2, padding="same"), X),
    "dilate": (lambda x, w: hr.nn.dilate(x, w, padding="same"), X, doubles(2, 3, 2)),
    "lrn": (lambda x: hr.nn.local_response_norm(x, radius=1), RGB),
    "kept scores": (
        lambda x: hr.image.combined_non_max_suppression(BOXES[None, :, None], x, 3)[1],
        doubles(1, 2, 3),
    ),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    assert_gradients("numpy", *GRADIENTS[name], declared="rank", order=1)


@pytest.mark.parametrize(
    ("method", "pillows"),
    [("bilinear", Image.BILINEAR), ("bicubic", Image.BICUBIC), ("lanczos3", Image.LANCZOS)],
)
def test_antialiasing_is_pillows(method, pillows):
    x = doubles(23, 9).astype("f4")
    got = computed(
        lambda x: hr.image.resize(x[None, ..., None], [5, 14], method=method, antialias=True), x
    )
    np.testing.assert_allclose(got[0, ..., 0], Image.fromarray(x).resize((14, 5), pillows), 0, 1e-5)


def test_colours_are_pythons():
    hsv = np.apply_along_axis(lambda rgb: colorsys.rgb_to_hsv(*rgb), -1, RGB)
    np.testing.assert_allclose(computed(hr.image.rgb_to_hsv, RGB), hsv)
    luminance = np.apply_along_axis(lambda rgb: colorsys.rgb_to_yiq(*rgb)[:1], -1, RGB)
    np.testing.assert_allclose(computed(hr.image.rgb_to_grayscale, RGB), luminance, 0, 5e-3)


def test_a_transform_keeps_the_size_by_default():
    moved = computed(lambda x: hr.image.transform(x, [[1, 0, 0.5], [0, 1, -1], [0, 0, 1]]), X)
    expected = scipy.ndimage.shift(X, (0, 1, -0.5, 0), order=1, mode="grid-constant")
    np.testing.assert_allclose(moved, expected, 0, 1e-12)


def test_cells():
    sigmoid, (x, h, c) = scipy.special.expit, doubles(3, 2, 2)
    w, b = doubles(4, 8), doubles(8)
    i, f, new, o = np.split(np.hstack([x, h]) @ w + b, 4, 1)
    cell = sigmoid(f) * c + sigmoid(i) * np.tanh(new)
    got = computed(lambda x, h, c: list(hr.nn.lstm_cell(x, (h, c), w, b)), x, h, c)
    np.testing.assert_allclose(got, [sigmoid(o) * np.tanh(cell), cell])

    reset, update = np.split(sigmoid(np.hstack([x, h]) @ w[:, :4] + b[:4]), 2, 1)
    new = np.tanh(np.hstack([x, h * reset]) @ w[:, 4:6] + b[4:6])
    got = computed(lambda x, h: hr.nn.gru_cell(x, h, w[:, :6], b[:6]), x, h)
    np.testing.assert_allclose(got, update * h + (1 - update) * new)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: hr.image.resize(x, [2, 2], method="cubic"), "'cubic' is not one of 'bilinear'"),
        (lambda x: hr.image.resize(x.astype("u1"), [2, 2], method="area"), "Cast with hr.astype"),
        (lambda x: hr.image.resize(x, [2, 2], antialias=True, alignment="asymmetric"), "half_pix"),
        (lambda x: hr.image.transform(x, MATRIX, fill_mode="edge"), "'edge' is not one of"),
        (hr.image.rgb_to_hsv, r"float64\[2, 5, 4, 2\]"),
        (hr.image.decode, "takes strings"),
        (hr.image.encode, "takes uint8"),
        (lambda x: hr.image.combined_non_max_suppression(x, x[..., 0], 2), "1 or classes, 4"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(hr.GraphError, match=message):
        build(hr.Graph().constant(X))
