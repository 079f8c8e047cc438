"""A damaged or hostile SavedModel gets a clear error, and reaches nothing outside its folder."""

import contextlib
import io

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.saved.models import MODELS, WORDS, X, assert_answers

DATA = "variables.data-00000-of-00001"


def assert_refused(path, problem, **options):
    with pytest.raises(hr.FormatError, match=problem) as caught:
        hr.load(path, **options)
    assert str(path) in str(caught.value)


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[place] ^= 0x10
    file.write_bytes(data)


@pytest.mark.parametrize("name", ["classifier", "text"])
def test_a_changed_byte_of_a_shard_is_found_wherever_it_lies(name, copy_of):
    shard = (folder := copy_of(name)) / "variables" / DATA
    for place in range(0, shard.stat().st_size, 53):
        flip(shard, place)
        assert_refused(folder, f"'{DATA}' is cut off or damaged at the tensor")
        flip(shard, place)


def test_a_damaged_index(copy_of):
    index = (folder := copy_of("classifier")) / "variables" / "variables.index"
    flip(index, 20)
    assert_refused(folder, "'variables.index' is cut off or damaged: the checksum")
    index.write_bytes(index.read_bytes()[:-9])
    assert_refused(folder, "'variables.index' is cut off")
    index.unlink()
    assert_refused(folder, "'variables.index' does not exist")


@pytest.mark.parametrize("number", range(4))
def test_a_shard_that_is_short_or_missing(number, copy_of):
    shard = (folder := copy_of("sharded")) / "variables" / f"variables.data-0000{number}-of-00004"
    shard.write_bytes(shard.read_bytes()[:-1])
    assert_refused(folder, f"'{shard.name}' is cut off")
    shard.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert_refused(folder, f"'{shard.name}' is only a Git LFS pointer")
    shard.unlink()
    assert_refused(folder, f"'{shard.name}' does not exist")


def test_another_models_checkpoint(copy_of):
    folder = copy_of("text")
    for file in (MODELS / "classifier" / "variables").iterdir():
        (folder / "variables" / file.name).write_bytes(file.read_bytes())
    assert_refused(folder, "the checkpoint 'variables.index' lacks '(labels|spans|dense)/")


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("size: 70", "size: 71", r"'kernel/part_0' is float32\[4, 71\].*holds float32\[4, 70\]"),
        ("4 140 0,4:70,70", "4 140 0,4:71,70", "'kernel'.*does not fit its shape"),
        ("4 140 0,4:70,70", "4 141 0,4:70,70", "'kernel'.*asks for the part"),
        ('name: "y:0"', 'name: "z:0"', "signature names 'z'"),
    ],
)
def test_a_graph_that_contradicts_itself_or_its_checkpoint(old, new, problem, edited):
    assert_refused(edited(old, new), problem, signature="project")


def test_a_missing_or_malformed_asset(copy_of):
    asset = (folder := copy_of("text")) / "assets" / "birds.txt"
    asset.write_text("wren\n\nowl\n")
    assert_refused(folder, "line 2 of the asset 'assets/birds.txt' is empty")
    asset.unlink()
    assert_refused(folder, "the asset 'assets/birds.txt' does not exist")


@pytest.mark.parametrize("name", ["../../secret.txt", "..\\\\..\\\\secret.txt", "{}/secret.txt"])
def test_an_assets_name_cannot_leave_the_folder(name, edited, tmp_path):
    (tmp_path / "secret.txt").write_text("owl\n")
    listed = f'asset_file_def {{ filename: "{name.format(tmp_path)}" }}'
    folder = edited("saver_def {", listed + " saver_def {")
    assert_refused(folder, "secret.txt.*the model's folder", signature="number")


def test_a_table_cannot_read_a_file_that_is_no_asset(edited, tmp_path):
    (tmp_path / "secret.txt").write_text("owl\n")
    file = edited('"./birds.txt"', f'"{tmp_path}/secret.txt"') / "saved_model.pbtxt"
    file.write_text(file.read_text().replace("saved_model_assets", "unknown"))
    with pytest.raises(hr.UnsupportedError, match=r"secret\.txt', which is no asset"):
        hr.load(file, signature="number").run({"words": WORDS})


@pytest.mark.parametrize("name", ["assets/birds.txt", "assets", f"variables/{DATA}"])
def test_a_link_cannot_leave_the_folder(name, copy_of, tmp_path):
    path = (folder := copy_of("text")) / name
    path.symlink_to(path.rename(tmp_path / "elsewhere"))
    assert_refused(folder, "is a link that leaves the model's folder")


def test_the_links_of_a_hubs_cache_work(tmp_path):
    (tmp_path / "blobs").mkdir()
    files = [file for file in (MODELS / "text").rglob("*") if file.is_file()]
    for number, file in enumerate(files):
        (blob := tmp_path / "blobs" / str(number)).write_bytes(file.read_bytes())
        link = tmp_path / "snapshots" / "main" / file.relative_to(MODELS / "text")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(blob)
    g = hr.load(tmp_path / "snapshots" / "main")
    assert_answers(g.run({"words": WORDS}, backend="numpy"), "text")


@pytest.mark.parametrize(
    ("output", "op"), [("written", "WriteFile"), ("read", "ReadFile"), ("called", "PyFunc")]
)
def test_files_and_python_are_out_of_reach(output, op, tmp_path, backend):
    (tmp_path / "there").write_text("secret")
    g = hr.load(MODELS / "classifier", signature="unsafe")
    with pytest.raises(hr.UnsupportedError, match=op):
        g.run({"words": [str(tmp_path / "new"), str(tmp_path / "there")]}, output, backend=backend)
    assert not (tmp_path / "new").exists()


def test_a_file_object_cannot_bring_its_variables():
    file = io.BytesIO((MODELS / "classifier" / "saved_model.pb").read_bytes())
    with pytest.raises(hr.FormatError, match="in other files, so give its path"):
        hr.load(file)


@pytest.mark.parametrize("name", ["classifier/saved_model.pb", "training/model-7.meta"])
def test_a_graph_that_is_cut_off(name, copy_of):
    file = copy_of(name.partition("/")[0]).parent / name
    file.write_bytes(file.read_bytes()[:9001])
    assert_refused(file, "cut off or damaged")


@pytest.mark.parametrize("name", ["classifier", "text"])
def test_random_damage_raises_only_our_errors(name, copy_of):
    file = copy_of(name) / "saved_model.pb"
    for place in np.random.default_rng(0).integers(file.stat().st_size, size=40):
        flip(file, place)
        with contextlib.suppress(hr.Error):
            g = hr.load(file)
            g.run({key: X if key == "x" else WORDS for key in g.inputs}, backend="numpy")
        flip(file, place)
