"""What a kill leaves of a model that has several files."""

import os
import re
import shutil

import numpy as np
import onnx
import pytest

import headrace as hr
from headrace.formats.onnx.write import protos

X = {"x": np.ones((1, 30), "f")}


def two_layers(value):
    g = hr.Graph()
    x, w = g.placeholder("x", "float32", [None, 30]), np.arange(900, dtype="f").reshape(30, 30)
    g.outputs = {"y": x @ g.variable("a", w * value) @ g.variable("b", -w * value)}
    return g


def answer(path):
    return hr.load(path).run(X, backend="numpy")["y"][0, 0]


@pytest.fixture(params=["like", "export"])
def save(request, tmp_path, monkeypatch):
    """Saves new weights over the model in `home`."""
    (tmp_path / "home").mkdir()
    path = tmp_path / "home/m.onnx"
    if request.param == "export":
        monkeypatch.setattr(protos, "_MAX_MESSAGE", 3000)
        two_layers(1).save(path)
        return lambda: two_layers(2).save(path)
    two_layers(1).save(path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False)
    g = hr.load(path)
    for x in hr.edit.unfreeze(g).values():
        g.set_value(x, x.value * 2)
    return lambda: g.save(path, like=path)


def test_a_kill_between_any_two_moves_leaves_no_mixture_and_loses_nothing(
    save, tmp_path, monkeypatch
):
    home, replace, moments = tmp_path / "home", os.replace, []
    old = answer(home)

    def watched(source, target):
        replace(source, target)
        moments.append(shutil.copytree(home, tmp_path / str(len(moments))))

    monkeypatch.setattr(os, "replace", watched)
    save()
    assert answer(home) == 4 * old and not list(home.glob(".*"))
    broken = [x for x in moments if not (x / "m.onnx").exists()]
    assert len(broken) >= 3
    assert {answer(x) for x in moments if x not in broken} <= {old, 4 * old}
    for left in broken:
        for path in (left, left / "m.onnx"):
            with pytest.raises(hr.FormatError, match=r"a save of 'm\.onnx' was interrupted"):
                hr.load(path)
        (stage,) = left.glob(".*")
        for version, expected in [("old", old), ("new", 4 * old)]:
            mended = shutil.copytree(left, f"{left}{version}")
            shutil.copytree(stage / version, mended, dirs_exist_ok=True)
            assert answer(mended) == expected


def interrupted(save, home, monkeypatch):
    """Leaves a save as a kill does once the old files have left, and gives the error's text."""
    replace = os.replace

    def failing(source, target):
        if ".headrace-" not in str(target):
            raise OSError(5, "Input/output error")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(hr.FormatError, match="Input/output error"):
        patch.setattr(os, "replace", failing)
        save()
    with pytest.raises(hr.FormatError, match="was interrupted") as error:
        hr.load(home)
    return str(error.value)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")
def test_the_advice_follows_links_as_in_a_hubs_cache(save, tmp_path, monkeypatch):
    home, blobs = tmp_path / "home", tmp_path / "blobs"
    old = answer(home)
    blobs.mkdir()
    for number, path in enumerate(list(home.iterdir())):
        path.symlink_to(path.rename(blobs / str(number)))
    advice = interrupted(save, home, monkeypatch)
    (stage,) = blobs.glob(".*")
    for version, expected in [("old", old), ("new", 4 * old)]:
        for name, place in re.findall(r"'([^']*)' belongs at '([^']*)'", advice):
            shutil.copy(stage / version / name, place)
        assert answer(home) == expected


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_advice_is_for_the_latest_save(save, tmp_path, monkeypatch, names):
    home, (stale, latest) = tmp_path / "home", (f".headrace-{x}.tmp" for x in names)
    interrupted(save, home, monkeypatch)
    (stage,) = home.glob(".*")
    shutil.copytree(stage.rename(home / latest), home / stale)
    os.utime(home / stale / "unfinished", (0, 0))
    with pytest.raises(hr.FormatError, match=f"delete '{latest}'"):
        hr.load(home)


def test_the_old_files_are_kept_if_they_cannot_be_put_back(save, tmp_path, monkeypatch):
    home = tmp_path / "home"
    old = answer(home)
    interrupted(save, home, monkeypatch)
    (stage,) = home.glob(".*")
    assert answer(stage / "old") == old
