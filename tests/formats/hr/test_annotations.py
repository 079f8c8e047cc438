"""No meaning rides on a name: it outlives renames, copies and files, also those of version 1."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import headrace as hr
from formats.hr.fixtures import make_annotated
from formats.hr.saved import as_bytes, document_of, load_bytes, resaved, with_document

NUMPY = {"backend": "numpy"}
DATA = {
    "x": np.float32([10, 0, 1, 2]),
    "y": np.zeros(4, "f"),
    "w": np.float32([1, 5, 2, 4]),
    "mask": np.array([True, False, True, True]),
}


def renamed(g):
    """All names are lost, but for the keys by which the tests find tensors."""
    kept = {*g.inputs.values(), *g.outputs.values(), *g.losses.values()}
    keys = dict(g.inputs), dict(g.outputs), dict(g.losses)
    for number, x in enumerate(g.tensors):
        if x not in kept or x.producer.inputs:
            hr.edit.rename(g, x, f"t{number}")
    g.inputs, g.outputs, g.losses = keys
    return g


def pruned(g):
    hr.edit.prune(g)
    return g


@pytest.fixture(params=["built", "version 1"])
def made(request):
    def graph(name):
        if request.param == "built":
            g = getattr(make_annotated, name)()
        else:
            g = hr.load(make_annotated.FOLDER / f"{name}.hr")
        return resaved(hr.edit.copy(pruned(renamed(g))))

    return graph


def losses_of(g, data):
    return hr.evaluate(g, data, dict(g.losses), batch_size=2, **NUMPY)


def test_a_mean_is_that_of_all_the_data(made):
    scores = losses_of(made("losses"), DATA)
    assert scores["masked"] == pytest.approx(105 / 3)
    assert scores["weighted"] == pytest.approx(118 / 7)


def test_losses_take_sample_weights(made):
    scores = losses_of(made("losses"), DATA | {"sample_weight": [2, 7, 3, 0]})
    assert scores["masked"] == pytest.approx(203 / 3)
    assert scores["weighted"] == pytest.approx(206 / 8)
    assert scores["summed"] == pytest.approx(203 / 2)


def test_labels_keep_their_range(made):
    with pytest.raises(hr.FeedError, match=r"'y' has 2.0 in row 1.*0\.\.1"):
        data = DATA | {"y": np.float32([0, 2, 0, 0])}
        hr.fit(made("losses"), data, optimizer=hr.optim.SGD(), progress=False, **NUMPY)


def test_a_metric_has_the_labels_and_the_mask_of_the_loss(made):
    data = {"x": np.eye(2)[[0, 0, 1, 1]], "tag": [0, 1, 1, 0], "mask": [True, False, True, False]}
    assert hr.evaluate(made("tagger"), data, ["accuracy"], **NUMPY)["accuracy"] == 1


def test_vocabularies_and_inverses(made):
    g = made("features")
    assert hr.prep.vocabularies(g)["city"].tokens.tolist() == [b"b", b"a"]
    assert hr.prep.invert(g.outputs["id"], [1, 0]).tolist() == [b"a", b"b"]
    assert hr.prep.invert(g.outputs["z"], [-1.0, 2.0]).tolist() == [1, 4]
    assert hr.prep.invert(g.outputs["ranged"], [2.0, 3.0]).tolist() == [1, 2]


def test_a_called_graph_brings_its_vocabularies(made):
    g = hr.Graph()
    city = g.placeholder("city", "string", [None])
    ids = hr.edit.call(g, made("features"), {"city": city}, "id", name="prep")
    assert list(hr.prep.vocabularies(g)) == ["prep/city"]
    assert hr.prep.invert(ids, [1]).tolist() == [b"a"]


def test_missing_cells_are_written_as_such(made, tmp_path):
    hr.prep.apply(made("features"), {"count": [1, None]}, tmp_path / "a.parquet", outputs=["next"])
    assert pq.read_table(tmp_path / "a.parquet")["next"].to_pylist() == [2, None]


def test_a_head_is_trained_and_its_kernels_stay_bounded(made):
    g, data = made("uncertain"), {"x": np.eye(2, dtype="f")[[0, 1] * 20], "label": [0, 1] * 20}
    hr.fit(g, data, optimizer=hr.optim.SGD(), progress=False, **NUMPY)
    assert g.run({"x": np.eye(2)}, "variance", **NUMPY).max() < 1
    with pytest.raises(hr.GraphError, match="bounded already"):
        hr.sngp.bound_norms(g)


def test_one_layer_is_reset(made):
    g, feeds = made("recurrent"), {"x": np.zeros((1, 1, 1))}
    hr.layers.reset_states(g, "a")
    results = g.run(feeds, **NUMPY)
    assert not results["a"].any() and results["b"].all()


def test_a_later_layer_gets_the_mask(made):
    g = made("recurrent")
    mean = hr.layers.global_average_pooling(g.outputs["steps"])
    assert g.run({"x": [[[2], [4], [0]]]}, mean, **NUMPY).item() == 3


def test_names_alone_mean_nothing():
    g = hr.Graph()
    g.outputs = [hr.identity(g.constant(["a"]), name="vocabularies/mine")]
    assert not hr.prep.vocabularies(resaved(g))


def test_masks_are_no_default_outputs():
    g = hr.Graph()
    hr.layers.masking(g.placeholder("x", "float32", [None, None, 1]), name="steps")
    assert list(g.outputs) == ["steps"]


def test_a_failed_edit_leaves_the_annotations():
    g = make_annotated.losses()
    before = document_of(as_bytes(g))
    with pytest.raises(hr.ShapeError):
        hr.edit.replace(g, g.outputs["p"], g.constant("text"))
    assert document_of(as_bytes(g))["annotations"] == before["annotations"]


@pytest.mark.parametrize("entry", [None, {}, {"terms": "absent"}, {"terms": 1}])
def test_a_malformed_annotation_is_refused(entry):
    data = as_bytes(make_annotated.losses())
    document = document_of(data) | {"annotations": {"losses": [["masked", entry]]}}
    with pytest.raises(hr.FormatError, match="its annotations"):
        load_bytes(with_document(data, document))
