"""What `like=` accepts of a graph, what it refuses, and where the copy goes."""

import dataclasses
import io
import os
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import headrace as hr
from headrace.cli.main import main
from keras_files import layer, sequential, write_h5, write_tfjs
from writeback.tuning import assert_holds, files_in, tune

X = np.random.default_rng(0).standard_normal((8, 3), "f")


def model(units=4, activation="relu"):
    rng = np.random.default_rng(1)
    shapes = {
        "first": {"kernel": (3, units), "bias": units},
        "norm": dict.fromkeys(["gamma", "beta", "moving_mean", "moving_variance"], units),
        "last": {"kernel": (units, 2), "bias": 2},
    }
    config = sequential(
        [3],
        layer("Dense", "first", units=units, activation=activation),
        layer("BatchNormalization", "norm"),
        layer("Dense", "last", units=2),
    )
    return config, {
        name: {key: rng.random(shape, "f") for key, shape in own.items()}
        for name, own in shapes.items()
    }


@pytest.fixture
def source(tmp_path):
    return write_h5(tmp_path / "model.h5", *model())


@pytest.fixture
def web(tmp_path):
    (folder := tmp_path / "web").mkdir()
    (folder / "labels.txt").write_text("cat\ndog")
    return write_tfjs(folder, *model())


def through_hr(g):
    g.save(file := io.BytesIO())
    return hr.load(io.BytesIO(file.getvalue()))


def refusal(g, target, like, kind=hr.GraphError):
    before = files_in(like.parent)
    with pytest.raises(kind) as error:
        g.save(target, like=like)
    assert files_in(like.parent) == before
    return str(error.value)


def test_a_fit_goes_back_with_its_moving_statistics(source, tmp_path):
    g = hr.load(source)
    old = {name: x.value for name, x in g.variables.items()}
    g.losses = [hr.loss.squared_error(g.placeholder("y", "float32", [None, 2]), g["last"])]
    hr.fit(g, {"x": X, "y": X[:, :2]}, optimizer=hr.optim.SGD(0.1), backend="numpy")
    new = {name: g[name].value for name in old}
    assert not any(np.array_equal(new[name], old[name]) for name in old)
    through_hr(g).save(tmp_path / "tuned.h5", like=source)
    assert_holds(tmp_path / "tuned.h5", new)


def test_names_and_freezing_do_not_count(source):
    new = tune(g := hr.load(source))
    for old, name in [("norm/gamma", "spare"), ("norm/beta", "norm/gamma"), ("spare", "norm/beta")]:
        hr.edit.rename(g, old, name)
    hr.edit.rename(g, "x", "features")
    hr.edit.rename(g, "last", "scores")
    hr.edit.freeze(g)
    through_hr(g).save(source, like=source)
    assert_holds(source, new)


def test_a_weight_that_an_edit_has_tied_goes_to_both_places(source):
    g = hr.load(source)
    hr.edit.replace(g, "norm/beta", "first/bias")
    g.save(source, like=source)
    assert_holds(source, {"norm/beta": g["first/bias"].value})


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ({"units": 5}, "'first/kernel' is float32[3, 4], where the file has float32[3, 5]"),
        ({"activation": "tanh"}, "'first' (Dense)"),
    ],
)
def test_another_model_is_refused_at_the_first_misfit(source, tmp_path, options, place):
    other = write_h5(tmp_path / "other.h5", *model(**options))
    message = refusal(hr.load(source), other, other)
    assert place in message
    assert "ONNX" in message


@pytest.mark.parametrize(
    ("edit", "place"),
    [
        (lambda g: hr.edit.replace(g, "first", hr.tanh(g["first"]), insert=True), "tanh"),
        (lambda g: hr.edit.replace(g, "norm", "first"), "'norm' (BatchNormalization)"),
        (lambda g: setattr(g, "outputs", {"more": hr.exp(g["last"])}), "exp"),
        (lambda g: setattr(g, "outputs", {**g.outputs, "more": hr.exp(g["last"])}), "'more'"),
    ],
)
def test_a_changed_structure_is_refused(source, tmp_path, edit, place):
    edit(g := hr.load(source))
    assert place in refusal(g, tmp_path / "tuned.h5", source)


def test_a_constant_that_is_no_weight_of_the_file_must_not_change(source):
    g = hr.load(source)
    epsilon = next(
        x
        for x in g.tensors
        if x.producer.kind == "constant" and (x.value == np.float32(1e-3)).all()
    )
    g.set_value(epsilon, 0.1)
    assert f"'{epsilon.name}' is not as in the file" in refusal(g, source, source)


def with_activation(tmp_path, activation):
    config, weights = model()
    config["config"]["layers"].insert(2, layer("Activation", "act", activation=activation))
    return write_h5(tmp_path / f"{activation}.h5", config, weights)


@pytest.fixture
def older(tmp_path):
    """A graph whose reader composed an activation otherwise, and its file."""
    source = with_activation(tmp_path, "softsign")
    g = hr.load(source, custom={"act": lambda x: x / (1 + abs(x))})
    g.ir.provenance = dataclasses.replace(g.ir.provenance, release="")
    return through_hr(g), source


def test_a_graph_of_another_release_goes_back_if_it_gives_the_same_answers(older):
    g, source = older
    new = tune(g)
    hr.edit.rename(g, "last/kernel", "renamed")
    through_hr(g).save(source, like=source)
    assert_holds(source, new)


def test_a_graph_of_another_release_is_held_to_the_file_too(older, tmp_path):
    g, source = older
    other = with_activation(tmp_path, "tanh")
    assert "the file gives another 'last'" in refusal(g, other, other)
    hr.edit.replace(g, "first", hr.clip(g["first"], -1e9, 1e9), insert=True)
    assert "the file lacks the node" in refusal(g, source, source)


def test_a_file_object_takes_a_model_of_one_file(source, web):
    new = tune(g := hr.load(source))
    g.save(file := io.BytesIO(), like=source)
    assert_holds(io.BytesIO(file.getvalue()), new)
    assert "several files" in refusal(hr.load(web), io.BytesIO(), web, hr.FormatError)


def test_a_folder_is_copied_whole_and_a_target_keeps_its_other_files(web, tmp_path):
    new = tune(g := hr.load(web))
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("<p>")
    for target in (tmp_path / "a/b", tmp_path / "site", web / "inner", web):
        g.save(target, like=web)
        assert_holds(target / "model.json", new)
    assert set(files_in(tmp_path / "a/b")) == {"labels.txt", "model.json", "weights.bin"}
    assert set(files_in(tmp_path / "site")) == {*files_in(tmp_path / "a/b"), "index.html"}


def test_a_failure_among_several_files_brings_the_old_ones_back(web, tmp_path, monkeypatch):
    tune(g := hr.load(web))
    target, replace = shutil.copytree(web, tmp_path / "copy"), os.replace

    def failing(old, new):
        if old.parent.name == "new" and old.name == "model.json":
            raise OSError(28, "No space left on device")
        replace(old, new)

    monkeypatch.setattr(os, "replace", failing)
    assert "No space left" in refusal(g, target, web, hr.FormatError)


@pytest.mark.parametrize("name", ["tuned.hr", "tuned.onnx", "tuned.keras"])
def test_a_name_of_another_format_is_refused(source, name):
    message = refusal(hr.load(source), source.with_name(name), source, hr.FormatError)
    assert "End its name in '.h5'" in message


def test_what_is_no_source_is_refused(source, web, tmp_path):
    g, target = hr.load(source), tmp_path / "tuned.h5"
    g.save(tmp_path / "own.hr")
    shutil.make_archive(tmp_path / "packed", "zip", web)
    (tmp_path / "cut.h5").write_bytes(source.read_bytes()[:2000])
    for name, advice in [
        ("own.hr", "it was made from"),
        ("packed.zip", "Unpack it"),
        ("cut.h5", "cut off"),
        ("missing.h5", "does not exist"),
    ]:
        assert advice in refusal(g, target, tmp_path / name, hr.FormatError)
    with pytest.raises(hr.GraphError, match="like takes the path"):
        g.save(target, like=g)


def test_the_command_writes_a_copy_and_tells_the_loss(tmp_path):
    config, weights = model()
    weights["last"]["kernel"] = weights["last"]["kernel"].astype(np.float16)
    new = tune(g := hr.load(source := write_h5(tmp_path / "model.h5", config, weights)))
    g.save(tmp_path / "tuned.hr")
    paths = [str(tmp_path / name) for name in ("tuned.hr", "tuned.h5")]
    result = CliRunner().invoke(main, ["convert", *paths, "--like", str(source)])
    assert result.exit_code == 0
    assert "1 weight is rounded to float16" in result.stdout
    assert_holds(paths[1], new | {"last/kernel": new["last/kernel"].astype("e").astype("f")})
