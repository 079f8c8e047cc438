"""Generated models give the answers that Keras 2 and 3 gave. See fixtures/make_models.py."""

import tarfile
from pathlib import Path

import pytest

import headrace as hr
from formats.keras.recorded_models import Recorded
from headrace.layers.registry import LAYERS

with tarfile.open(Path(__file__).parent / "fixtures" / "models.tar.xz") as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}
NAMES = sorted({name.split("/")[0] for name in FILES})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras-models")
    for name, data in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return {name: Recorded(folder / name) for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_a_model_gives_the_answers_of_keras(models, name, backend):
    model = models[name]
    assert model.disagreements(hr.load(model.path), backend) == []


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_them_after_a_round_trip(models, name, tmp_path):
    model = models[name]
    hr.load(model.path).save(tmp_path / "model.hr")
    assert model.disagreements(hr.load(tmp_path / "model.hr"), "numpy") == []


def test_every_class_of_layer_occurs_in_a_model(models):
    occurring = {name for model in models.values() for name in model.case["classes"]}
    assert set(LAYERS) - occurring == set()
