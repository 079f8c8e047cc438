"""Preprocessing and rarer layers against the answers that make_fixtures.py recorded."""

import json
import re
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace.formats.keras.support import READ

HERE = Path(__file__).parent
with tarfile.open(HERE / "models.tar.xz") as archive:
    FILES = [name for name in archive.getnames() if not name.endswith(".json")]
# Keras 3 leaves an adapted vocabulary out of an .h5 file.
INCOMPLETE = ["keras-adapted_lookups.h5", "keras-adapted_texts.h5", "keras-pipelines.h5"]
WHOLE = [name for name in FILES if name not in INCOMPLETE]

LEFT_OUT = {
    "it is abstract": {"Layer", "Wrapper", "AbstractRNNCell"},
    "it holds code": {"Lambda", "FlaxLayer", "JaxLayer", "TorchModuleWrapper"},
    "it holds only the path of a SavedModel, which hr.load opens itself": {"TFSMLayer"},
    "it is part of a model's wiring": {"InputLayer", "Pipeline", "StackedRNNCells"},
    "it is experimental, and changes its vocabulary as it trains": {
        "DynamicEmbedding",
        "DynamicLookup",
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with tarfile.open(HERE / "models.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def array(record):
    return np.array(record["values"], record["dtype"])


def recorded(path):
    case = json.loads(path.with_suffix(".json").read_text())
    return ({key: array(x) for key, x in case[part].items()} for part in ("feeds", "answers"))


def disagreements(g, path, backend):
    feeds, answers = recorded(path)
    outputs = [g.outputs[key] for key in answers] if "dict" in path.name else g.outputs.values()
    found = []
    results = g.run(feeds, list(outputs), backend=backend)
    for (label, answer), result in zip(answers.items(), results, strict=True):
        if (result.dtype, result.shape) != (answer.dtype, answer.shape):
            found.append(f"{label}: {result.dtype}{result.shape}, not {answer.dtype}{answer.shape}")
        elif answer.dtype == object:
            if result.tolist() != np.char.encode(answer.astype(str)).tolist():
                found.append(f"{label}: {result}")
        elif answer.dtype.kind == "i":
            if (result != answer).any():
                found.append(f"{label}: {result}")
        elif not np.allclose(result, answer, 1e-4, 1e-5 * max(1, np.abs(answer).max())):
            found.append(f"{label}: off by {np.abs(result - answer).max():.2g}")
    return found


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_gives_the_answers_of_keras(folder, name):
    assert disagreements(hr.load(folder / name), folder / name, "numpy") == []


@pytest.mark.parametrize("name", [x for x in WHOLE if re.fullmatch(r"keras-.*\.keras", x)])
def test_it_gives_them_natively_after_a_round_trip(folder, name, tmp_path):
    hr.load(folder / name).save(tmp_path / "model.hr")
    assert disagreements(hr.load(tmp_path / "model.hr"), folder / name, "native") == []


def test_every_layer_of_keras_is_read_or_has_a_reason():
    listed = json.loads((HERE / "layers.json").read_text())
    theirs = {name for names in listed.values() for name in names}
    assert theirs - READ.keys() == set().union(*LEFT_OUT.values())


def test_an_unpacked_archive_has_its_vocabularies(folder, tmp_path):
    path = folder / "keras-adapted_texts.keras"
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
    assert disagreements(hr.load(tmp_path), path, "numpy") == []


def rewritten(path, target, suffix, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return hr.load(target)


def test_a_vocabulary_may_have_the_line_ends_of_windows(folder, tmp_path):
    path = folder / "keras-adapted_lookups.keras"
    g = rewritten(path, tmp_path / "m.keras", ".txt", lambda x: x.replace(b"\n", b"\r\n"))
    assert disagreements(g, path, "numpy") == []


@pytest.mark.parametrize(
    ("name", "suffix", "old", "new", "message"),
    [
        ("keras-adapted_texts", ".txt", b"cat", b"c\nat", "line break"),
        ("keras-adapted_texts", ".txt", b"cat", b"c\xe9t", "not in UTF-8"),
        ("keras-texts", "config.json", b'"ragged": false', b'"stemming": true', "'stemming'"),
        ("keras-texts", "config.json", b'"whitespace"', b'{"class_name": "function"}', "never run"),
        ("tf_keras-ragged_texts", "config.json", b'ences": false', b'ences": true', "is ragged"),
    ],
)
def test_what_is_not_understood_fails_the_run(folder, tmp_path, name, suffix, old, new, message):
    path = folder / f"{name}.keras"
    g = rewritten(path, tmp_path / "m.keras", suffix, lambda x: x.replace(old, new))
    with pytest.raises(hr.Error, match=message):
        disagreements(g, path, "numpy")


def test_before_keras_3_4_a_one_hot_column_keeps_its_axis(folder, tmp_path):
    """Keras 3.0.5 gives these shapes for the same model."""
    path = folder / "keras-encodings.keras"
    g = rewritten(
        path, tmp_path / "m.keras", "metadata.json", lambda _: '{"keras_version": "3.0.5"}'
    )
    changed = disagreements(g, path, "numpy")
    assert [re.findall(r"^\w+|float32\(4, 1, 4\)", line) for line in changed] == [
        ["Discretization", "float32(4, 1, 4)"],
        ["CategoryEncoding", "float32(4, 1, 4)"],
    ]


@pytest.mark.parametrize("name", INCOMPLETE)
def test_a_lost_vocabulary_is_named(folder, name):
    g = hr.load(folder / name)
    with pytest.raises(hr.Error, match="lacks its vocabulary"):
        disagreements(g, folder / name, "numpy")
