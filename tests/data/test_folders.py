"""Folders of images as people keep them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import headrace as hr
from headrace.data.opening import as_source
from headrace.data.source import Epoch, Form

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


@pytest.fixture
def save(tmp_path):
    def save(name, pixels=PIXELS, **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name, "png", **options)

    return save


def column(data, name="image", shape=None, epoch=None, size=3):
    batches = as_source(data).batches({name: Form(None, shape)}, size, epoch)
    return np.concatenate([batch[name] for batch in batches])


def test_subfolders_are_classes_and_stray_files_are_left_out(tmp_path, save):
    for name in ["dog/a.PNG", "dog/more/b.png", "cat/c.JPG", ".cache/d.png", "cat/._c.png"]:
        save(name)
    for name in ["cat/.DS_Store", "cat/Thumbs.db", "notes.pdf", "LICENSE.txt"]:
        (tmp_path / name).write_text("no image")
    folder = hr.data.images(tmp_path)
    assert folder.classes == ("cat", "dog")
    assert column(folder, "label").tolist() == [0, 1, 1]
    assert column(folder, "path")[0] == bytes(tmp_path / "cat/c.JPG")
    assert column(tmp_path).tolist() == [PIXELS.tolist()] * 3
    assert column(hr.data.images(tmp_path, classes=["dog", "x", "cat"]), "label")[0] == 2


def test_grey_16_bit_transparent_and_turned_images_make_one_batch(tmp_path, save):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    grey = PIXELS[..., 0]
    save("1.png", grey)
    save("2.png", grey.astype(np.uint16) * 257)
    save("3.png", np.zeros((4, 6, 4), np.uint8))
    save("4.png", np.rot90(PIXELS).copy(), exif=exif)
    assert hr.data.images(tmp_path).columns == ("image", "path")
    expected = [np.dstack([grey] * 3)] * 2 + [np.full((4, 6, 3), 255), PIXELS]
    np.testing.assert_array_equal(column(tmp_path, size=4), expected)


@pytest.mark.parametrize("shape", [(None, 2, 5, 3), (None, 3, 2, 5), (None, 2, 5), (8, 2, 5, 1)])
def test_the_input_decides_size_and_layout(tmp_path, save, shape):
    save("a.png")
    assert column(tmp_path, shape=shape).shape == (1, *shape[1:])


def test_options(tmp_path, save):
    save("a.png", np.uint8([[0, 51, 255]]))
    folder = hr.data.images(tmp_path, channels=1, pixel_range=(-1, 1), transform=np.negative)
    np.testing.assert_array_equal(column(folder).ravel(), np.float32([1, 0.6, -1]))
    assert column(hr.data.images(tmp_path, size=(7, 2))).shape == (1, 7, 2, 3)


def test_flips_and_crops_are_seeded_and_only_for_training(tmp_path, save):
    ramp = np.tile(np.arange(0, 250, 5, dtype=np.uint8), (4, 1))
    for number in range(20):
        save(f"{number}.png", ramp)
    folder = hr.data.images(tmp_path, channels=1, flip=True, crop=0.5)
    assert (column(folder)[..., 0] == ramp).all()
    seen = column(folder, epoch=Epoch())
    rises = seen[:, 0, -1, 0].astype(int) - seen[:, 0, 0, 0]
    assert 4 < (rises < 0).sum() < 16
    assert 120 <= abs(rises).min() < 160 and abs(rises).max() > 210
    np.testing.assert_array_equal(column(folder, epoch=Epoch(start=2)), seen[6:])
    assert (column(folder, epoch=Epoch(1)) != seen).any()


def test_a_split_keeps_the_classes_in_proportion(tmp_path, save):
    for number in range(30):
        save(f"{'ab'[number < 10]}/{number}.png")
    kept, held = hr.data.split(tmp_path, 0.2)
    assert np.bincount(column(held, "label")).tolist() == [4, 2]
    assert not set(column(kept, "path")) & set(column(held, "path"))


def test_bad_folders_are_named(tmp_path, save):
    with pytest.raises(hr.DataError, match="has no images"):
        hr.data.images(tmp_path)
    with pytest.raises(hr.DataError, match=r"Cannot read the folder '.*absent'"):
        hr.data.images(tmp_path / "absent")
    save("cat/a.png")
    save("cat/b.png", PIXELS[:2])
    with pytest.raises(hr.DataError, match=r"b\.png' has \(2, 6, 3\).*a size"):
        column(tmp_path)
    with pytest.raises(hr.DataError, match=r"feeds a tensor of shape \(None, 784\)"):
        column(tmp_path, shape=(None, 784))
    with pytest.raises(hr.DataError, match="subfolder 'cat', but the classes are 'dog'"):
        hr.data.images(tmp_path, classes=["dog"])
    (tmp_path / "cat/b.png").write_text("<html>")
    with pytest.raises(hr.DataError, match=r"b\.png' is not an image"):
        column(tmp_path)
    save("loose.png")
    with pytest.raises(hr.DataError, match=r"'loose\.png' lies in none"):
        hr.data.images(tmp_path)


def test_floats_get_the_range_that_the_model_tells_or_that_is_given(tmp_path):
    Image.fromarray(np.uint8([[0, 51]])).save(tmp_path / "a.png")

    def seen(data, before):
        g = hr.Graph()
        x = g.placeholder("x", "float32", [None, 1, 2, 1])
        hr.nn.conv(before(x), np.ones((1, 1, 1, 1), np.float32))
        return hr.predict(g, data, x, backend="numpy").ravel().tolist()

    assert seen(tmp_path, lambda x: x / 255) == [0, 51]
    assert seen(tmp_path, lambda x: 2 * x - 1) == pytest.approx([0, 0.2])
    with pytest.raises(
        hr.DataError, match=r"as in hr\.data\.images\(\.\.\., pixel_range='0\.\.1'\)"
    ):
        seen(tmp_path, hr.identity)
    given = hr.data.images(tmp_path, pixel_range="-1..1")
    assert seen(given, hr.identity) == pytest.approx([-1, -0.6])


def test_a_folder_that_lacks_a_class_keeps_the_numbers_of_the_model(tmp_path):
    (tmp_path / "c").mkdir()
    Image.fromarray(np.uint8([[0, 0, 9]])).save(tmp_path / "c" / "x.png")
    g = hr.Graph()
    image = g.placeholder("image", "uint8", [None, 1, 3, 1])
    g.outputs, g.classes = [hr.reshape(image, [-1, 3]).astype("float32")], ("a", "b", "c")
    assert hr.evaluate(g, hr.data.images(tmp_path), "accuracy", backend="numpy")["accuracy"] == 1
