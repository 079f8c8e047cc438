"""Whole models on which the generator once found a fault. See generator/record.py and keep.py."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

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
    "state_of_fewer_variables": "optimiser state does not fit",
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
