"""Whole models on which the generator once found a fault. See generator/record.py and keep.py."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from formats.keras.generator import compare

with tarfile.open(Path(__file__).parent / "generator" / "faults.tar.xz") as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}
NAMES = sorted({name.split("/")[0] for name in FILES})
# These files lack something that bears on the result. All others must agree.
REFUSALS = {
    "garbled_wiring_that_fits_a_namesake": "loses the inputs of such a layer",
    "garbled_wiring_under_a_shared_model": "loses the inputs of such a layer",
    "json_without_its_version": "does not say which one wrote it",
    "mask_merged_with_an_opaque_layer": "does not say which one wrote it",
    "shared_under_a_garbled_name": "gradient of a shared layer twice",
    "slots_that_fit_either_model": "whether the nested model 'layer_0' or 'layer_1' was frozen",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    for name, data in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize("name", [name for name in NAMES if name not in REFUSALS])
def test_it_predicts_and_trains_as_its_keras_did(models, name):
    assert {(x.verdict, x.reason) for x in compare.compare_model(models / name)} == {("agrees", "")}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_file_that_lacks_something_is_refused(models, name):
    (finding,) = compare.compare_model(models / name)
    assert finding.verdict == "refused"
    assert REFUSALS[name] in finding.reason


def test_a_model_that_may_have_been_frozen_is_trained_as_the_user_says(models):
    folder = models / "slots_that_fit_either_model"
    arrays = compare.read_arrays(folder / "arrays.npz")
    g = hr.load(folder / "model.h5", optimizer_state=False)
    before = {name: x.value for name, x in g.variables.items()}
    batch = {"x": arrays["batches/x"][1], "y": arrays["batches/y"][1]}
    loss = hr.fit_batch(g, batch, variables=["layer_1/layer_0/*"], backend="numpy")["loss"]
    np.testing.assert_allclose(loss, arrays["losses"][0], rtol=1e-5)
    moved = {name for name, x in g.variables.items() if (x.value != before[name]).any()}
    assert moved == {"layer_1/layer_0/kernel", "layer_1/layer_0/bias"}


@pytest.mark.parametrize("answer", ["before/y", "losses", "after/y"])
@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_the_comparison_sees_an_error_in_each_answer(models, tmp_path, answer, error):
    folder = shutil.copytree(models / "logits_behind_a_sigmoid", tmp_path / "changed")
    arrays = compare.read_arrays(folder / "arrays.npz")
    arrays[answer].flat[-1] += error
    np.savez(folder / "arrays.npz", **arrays)
    (finding,) = compare.compare_model(folder)
    assert finding.verdict == "wrong"
    assert finding.reason.startswith(answer)
