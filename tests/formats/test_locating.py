"""Models as people have them: in odd paths, in folders, in archives and with byte-order marks."""

import codecs
import gzip
import io
import shutil
import tarfile
import tempfile

import pytest

import headrace as hr
from formats.tensorflow.recorded import node, placeholder
from fuzzing.damage import unzipped, zipped
from fuzzing.seeds import MODELS
from fuzzing.trials import seeds_of

GRAPH = (placeholder("x") + node("y", "Neg", "x")).encode()


def written(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def content(g):
    """The summary, and the weights, which may be mapped from a file that is gone."""
    weights = [x for x in g.tensors if x.producer.kind in ("variable", "constant")]
    return str(g.summary()), [x.tolist() for x in g.run({}, weights[:4], backend="numpy")]


@pytest.mark.parametrize("format", MODELS)
def test_a_model_loads_from_its_folder_and_from_archives_of_it(format, tmp_path):
    files = seeds_of(format)[format == "saved-model"]
    folder = written(tmp_path / "Téléchargements [1]/mon modèle 模型", files)
    written(folder, {"README.md": b"", f"._{next(iter(files))}": b"", "test_data/input_0.pb": b""})
    expected = content(hr.load(folder / next(iter(files))))
    archives = [
        shutil.make_archive(tmp_path / "flat", "gztar", folder),
        shutil.make_archive(tmp_path / "nested", "zip", folder.parent),
    ]
    for path in (folder, folder.parent, *archives):
        assert content(hr.load(path)) == expected


@pytest.mark.parametrize("kind", ["tar", "bztar", "xztar", "zip"])
def test_an_archive_may_be_a_file_object_and_leaves_nothing_behind(kind, tmp_path, monkeypatch):
    path = shutil.make_archive(tmp_path / "a", kind, written(tmp_path / "in", {"g.pbtxt": GRAPH}))
    monkeypatch.setattr(tempfile, "tempdir", str(written(tmp_path / "scratch", {"mark": b""})))
    with open(path, "rb") as file:
        assert hr.load(file).run({"x": 1.0}, "y", backend="numpy") == -1
    assert [x.name for x in (tmp_path / "scratch").iterdir()] == ["mark"]


def test_a_single_file_may_be_compressed():
    assert "y" in hr.load(io.BytesIO(gzip.compress(GRAPH)))


def test_a_frozen_graph_goes_before_that_of_training_and_two_are_refused(tmp_path):
    others = dict.fromkeys(["eval.pbtxt", "model.ckpt.meta", "config.json"], b"")
    assert "y" in hr.load(written(tmp_path, {"frozen.pb": GRAPH, **others}))
    with pytest.raises(hr.FormatError, match=r"several models: 'frozen\.pb', 'other\.onnx'"):
        hr.load(written(tmp_path, {"other.onnx": b""}))


@pytest.mark.parametrize("name", ["../graph.pb", "a/../../graph.pb", "..\\graph.pb", "{}/graph.pb"])
def test_an_archive_writes_nothing_outside_its_folder(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(hr.FormatError, match="outside the archive"):
        hr.load(io.BytesIO(zipped({name.format(tmp_path): GRAPH})))
    assert list(tmp_path.iterdir()) == []


def test_the_links_of_an_archive_are_left_out(tmp_path):
    link = tarfile.TarInfo("graph.pb")
    link.type, link.linkname = tarfile.SYMTYPE, str(written(tmp_path, {"g": GRAPH}) / "g")
    with pytest.raises(hr.FormatError, match="archive holds no"):
        hr.load(io.BytesIO(link.tobuf()))


def test_a_changed_byte_of_a_compressed_archive_is_noticed(tmp_path):
    tar = shutil.make_archive(tmp_path / "a", "tar", written(tmp_path / "in", {"g.pbtxt": GRAPH}))
    with open(tar, "rb") as file:
        stored = gzip.compress(file.read(), compresslevel=0)
    for data in (stored, zipped({"g.pbtxt": GRAPH})):
        with pytest.raises(hr.FormatError, match="damaged"):
            hr.load(io.BytesIO(data.replace(b'"Neg"', b'"Abs"')))


@pytest.mark.parametrize("format", ["tfjs-graph", "tfjs-layers", "keras-archive", "graphdef-text"])
def test_text_may_start_with_a_byte_order_mark(format, tmp_path):
    def marked(files):
        return {
            name: zipped(marked(unzipped(data)))
            if name.endswith(".keras")
            else codecs.BOM_UTF8 * name.endswith((".json", ".pbtxt")) + data
            for name, data in files.items()
        }

    files = seeds_of(format)[0]
    plain, changed = written(tmp_path / "a", files), written(tmp_path / "b", marked(files))
    assert content(hr.load(changed)) == content(hr.load(plain))
