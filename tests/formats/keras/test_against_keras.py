"""Generated models give the answers that Keras 2 and 3 gave. See fixtures/make_models.py."""

import json
import re
import tarfile
from pathlib import Path

import pytest

import headrace as hr
from formats.keras.recorded_models import Recorded
from headrace.layers.registry import LAYERS

FIXTURES = Path(__file__).parent / "fixtures"
# Other names of a class that is there. Today's Keras writes none of them into a file.
ALIASES = (
    r"(Separable)?Convolution.*|Deconv.*|(Global)?(Avg|Max)Pool\dD"
    r"|BatchNormalizationV\d|SyncBatchNormalization|GroupQueryAttention"
)

with tarfile.open(FIXTURES / "models.tar.xz") as archive:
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


def test_every_class_of_layer_occurs_in_a_generated_model():
    occurring = json.loads((FIXTURES / "classes.json").read_text())
    occurring = {
        *occurring,
        *json.loads((FIXTURES.parent / "preprocessing/classes.json").read_text()),
        *("CuDNNGRU", "CuDNNLSTM", "LocallyConnected1D", "LocallyConnected2D"),  # in test_older.py
    }
    assert [
        name for name in LAYERS if name not in occurring and not re.fullmatch(ALIASES, name)
    ] == []
