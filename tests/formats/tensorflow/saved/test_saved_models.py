"""SavedModels and .meta graphs give TensorFlow's answers, and keep their variables."""

import io
import re

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.saved.models import ANSWERS, MODELS, WORDS, X, assert_answer, assert_answers


def resaved(g):
    g.save(file := io.BytesIO())
    file.seek(0)
    return hr.load(file)


def trainable(g):
    return {name for name, x in g.variables.items() if x.producer.op.storage.trainable}


@pytest.mark.parametrize("name", ["classifier", "classifier/saved_model.pb", "sharded"])
def test_the_default_or_only_signature(name, backend):
    g = hr.load(MODELS / name)
    assert (list(g.inputs), list(g.outputs)) == (["x"], ["class", "logits"])
    assert_answers(g.run({"x": X}, backend=backend), "classifier")


def test_only_what_the_signature_needs_is_loaded():
    g = hr.load(MODELS / "classifier", signature="features")
    assert_answers(g.run({"x": X}, backend="numpy"), "classifier")
    summary = g.summary()
    assert (summary.format, summary.parameters) == ("TensorFlow SavedModel", 4 + 4 * 8)
    assert not summary.unsupported
    assert not summary.ops.keys() & {"ArgMax", "RestoreV2", "SaveV2"}


def test_a_tensor_inside_the_call_can_be_fetched():
    g = hr.load(MODELS / "classifier")
    (hidden,) = (x for x in g.tensors if x.name.endswith("Call/hidden:0"))
    assert_answer(g.run({"x": X}, hidden, backend="numpy"), "classifier/features")


def test_variables_are_trainable_as_the_file_says():
    g = hr.load(MODELS / "classifier")
    assert set(g.variables) - trainable(g) == {"mean:0"}
    assert len(trainable(g)) == 3
    old = hr.load(MODELS / "old", signature="project")
    assert set(old.variables) - trainable(old) == {"scale:0"}
    assert trainable(old) == {"kernel/part_0:0", "kernel/part_1:0"}


@pytest.mark.parametrize(
    ("name", "signature"), [("classifier", "serving_default"), ("old", "project")]
)
def test_assigning_leaves_the_checkpoint_unchanged(name, signature, copy_of):
    folder = copy_of(name)
    before = {file: file.read_bytes() for file in (folder / "variables").iterdir()}
    g = hr.load(folder, signature=signature)
    for x in g.variables.values():
        g.run({}, hr.assign_add(x, np.ones(x.shape, x.dtype)), backend="numpy")
    assert before == {file: file.read_bytes() for file in before}


def test_tables_of_assets_constants_and_checkpoints(backend):
    g = hr.load(MODELS / "text")
    assert_answers(g.run({"words": WORDS}, backend=backend), "text")
    assert not g.summary().unsupported


def test_a_saved_graph_needs_no_assets(copy_of):
    g = hr.load(folder := copy_of("text"))
    (folder / "assets" / "birds.txt").unlink()
    assert_answers(resaved(g).run({"words": WORDS}, backend="numpy"), "text")


def test_ragged_and_sparse_outputs_give_their_parts():
    results = hr.load(MODELS / "text", signature="letters").run({"words": WORDS}, backend="numpy")
    assert {f"letters/{key}" for key in results} == {k for k in ANSWERS if k.startswith("letters")}
    assert_answers(results, "letters")


@pytest.mark.parametrize("name", ["old", "old_text"])
def test_tensorflow_1_with_partitions_shards_and_assets(name, backend):
    g = hr.load(MODELS / name, signature="project")
    assert_answer(g.run({"input": X}, backend=backend)["output"], "old/y")
    assert_answer(g.run({"x": X}, "total", backend=backend), "old/total")  # in no signature
    g = hr.load(MODELS / name, signature="number")
    assert_answers(g.run({"words": WORDS}, backend=backend), "old")


def test_the_initialiser_runs_once_after_the_checkpoint_is_read():
    """It adds 10 to a variable that was saved as 0."""
    g = hr.load(MODELS / "old", signature="shift")
    assert list(g.inputs) == ["sparse/indices", "sparse/values", "sparse/dense_shape"]
    for graph in (g, g, resaved(g)):
        assert graph.run({"sparse/values": [1, 2]}, "shifted", backend="numpy") == 13


def test_an_initialiser_that_cannot_run_fails_only_what_needs_it(edited):
    folder = edited('op: "InitializeTableFromTextFileV2"', 'op: "InitializeTableFromDataset"')
    g = hr.load(folder, signature="shift")
    assert g.run({"sparse/values": [1]}, "shifted", backend="numpy") == 11
    with pytest.raises(hr.UnsupportedError, match="initialiser needs InitializeTableFromDataset"):
        hr.load(folder, signature="number").run({"words": WORDS})


@pytest.mark.parametrize("tags", [["cpu", "eval"], {"eval", "cpu"}])
def test_tags_choose_the_graph(tags):
    assert_answers(hr.load(MODELS / "old", tags=tags).run({"x": X}, backend="numpy"), "old")


def test_one_tag_needs_no_list():
    assert list(hr.load(MODELS / "old", tags="serve", signature="number").outputs) == ["ids"]


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("old", {}, "several signatures and no default.*'number', 'project', 'shift'"),
        ("old", {"tags": ["eval"]}, r"tags \['eval'\].*\['serve'\] or \['cpu', 'eval'\]"),
        ("sharded", {"signature": "other"}, "no signature 'other'.*from 'only'.$"),
        ("training/model-7.meta", {"signature": "other"}, "has no signatures"),
    ],
)
def test_a_choice_that_the_file_lacks_lists_those_it_has(name, options, problem):
    with pytest.raises(hr.FormatError, match=problem):
        hr.load(MODELS / name, **options)


@pytest.mark.parametrize("options", [{"signature": 1}, {"tags": 1}, {"tags": [b"serve"]}])
def test_a_choice_of_the_wrong_type(options):
    with pytest.raises(hr.GraphError, match="must be a name"):
        hr.load(MODELS / "old", **options)


@pytest.mark.parametrize("name", ["model-7.meta", "model-7"])
def test_a_meta_graph_with_its_checkpoint(name, backend):
    g = hr.load(MODELS / "training" / name)
    assert list(g.inputs) == ["x:0", "w:0", "target:0"]
    keys = ["y", "loss", "ids"]
    results = g.run({"x": X, "w": WORDS, "target": 1}, keys, backend=backend)
    assert_answers(dict(zip(keys, results, strict=True)), "training")


def test_a_meta_graph_is_loaded_without_its_saver_and_its_optimiser():
    g = hr.load(MODELS / "training" / "model-7.meta")
    assert set(g.outputs) == {"loss:0", "ids:0"}
    assert set(g.variables) == {"kernel/part_0:0", "kernel/part_1:0", "scale:0"}
    assert not g.summary().unsupported


def test_a_loop_is_loaded_without_the_gradient_that_trained_it():
    g = hr.load(MODELS / "trained_loop")
    assert_answers(g.run({"count": 3}, backend="numpy"), "trained_loop")
    assert not g.summary().unsupported


def test_a_meta_graph_that_was_written_once_takes_the_last_checkpoint(copy_of):
    folder = copy_of("training")
    (folder / "model-7.meta").rename(folder / "model.meta")
    assert_answer(hr.load(folder / "model.meta").run({"x": X}, "y", backend="numpy"), "training/y")
    (folder / "model.meta").rename(folder / "model-3.meta")
    with pytest.raises(hr.FormatError, match=r"'model-3\.index' does not exist"):
        hr.load(folder / "model-3.meta")


def test_a_graph_without_a_saver_is_restored_by_name(edited):
    g = hr.load(edited("saver_def {", "unknown {"), signature="project")
    assert_answer(g.run({"input": X}, "output", backend="numpy"), "old/y")


def test_an_asset_may_be_spelled_out_in_a_text_file(copy_of):
    file = copy_of("old_text") / "saved_model.pbtxt"
    spelled = '[\\1] { tensor_info { name: "asset_path:0" } filename: "birds.txt" }'
    text, count = re.subn(r'type_url: "(.*AssetFileDef)"\s*value: .*', spelled, file.read_text())
    file.write_text(text)
    assert count == 1
    g = hr.load(file, signature="number")
    assert_answers(g.run({"words": WORDS}, backend="numpy"), "old")


def test_fine_tuning_lowers_the_held_out_loss(backend):
    g = hr.load(MODELS / "classifier")
    x = np.random.default_rng(1).normal(size=(640, 4)).astype(np.float32)
    data = {"x": x, "label": x[:, :3].argmax(1)}
    taught, held_out = ({k: v[part] for k, v in data.items()} for part in np.s_[:512, 512:])
    loss = hr.loss.sparse_softmax_cross_entropy(
        g.placeholder("label", "int64", [None]), g["logits"]
    )
    before, mean = g.run(held_out, [loss, "mean"], backend=backend)
    hr.fit(
        g,
        taught,
        loss=loss,
        optimizer=hr.optim.Adam(0.03),
        epochs=4,
        shuffle=False,
        progress=False,
        backend=backend,
    )
    after, same_mean = resaved(g).run(held_out, [loss.name, "mean"], backend="numpy")
    assert after.mean() < before.mean() / 3
    np.testing.assert_array_equal(same_mean, mean)  # the file marks it as not trainable
