"""`headrace finetune` on other targets, with the model's own head, and with its backbone."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import headrace as hr
from headrace.cli import finetune_stages

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4)).astype("f")
KERNEL = (RANDOM.normal(size=(4, 8)) / 4).astype("f")
PLAIN = ["--backend", "numpy", "-o", "out.hr"]


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(finetune_stages, "_HEAD_STEPS", 200)


def model(path="in.hr", end=hr.nn.softmax, width=3, scale=1, classes=(), blind=False):
    """If `blind`, its features hardly depend on the last input."""
    kernel = KERNEL * np.float32([[1], [1], [1], [1e-3 if blind else 1]])
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", [None, 4])
    hidden = hr.tanh((x @ g.constant(kernel / scale, name="kernel")) * scale)
    scores = hidden @ g.constant(KERNEL.T[:, :width] + 0.01, name="last")
    g.outputs, g.classes = {"out": end(scores)}, classes
    g.save(path)
    return path


def rows(label, x=X, **more):
    np.savez("rows.npz", x=x, label=label, **more)
    return "rows.npz"


def printed(headrace, *arguments):
    result = headrace.invoke(["finetune", *arguments])
    assert result.exit_code == 0, result.stderr
    return result.stdout.splitlines()


def predicted(x=X, path="out.hr"):
    return next(iter(hr.load(path).run({"x": x}, backend="numpy").values()))


@pytest.mark.parametrize("options", [[], ["--backbone-epochs", 1]])
def test_regression_in_any_units(headrace, options):
    amounts = np.c_[5e4 + 1e4 * X[:, 0], 1e-3 * (X[:, 1] - X[:, 2])]
    lines = printed(headrace, model(), rows(amounts), *PLAIN, *options)
    assert "numbers to predict: '0', '1'" in lines
    assert (np.std(predicted() - amounts, 0) < 0.1 * amounts.std(0)).all()


@pytest.mark.parametrize(("factor", "options"), [(1000, []), (2, ["--task", "regression"])])
def test_whole_numbers_may_be_amounts(headrace, factor, options):
    headrace("finetune", model(), rows(np.rint(X[:, 0] * factor).astype(int)), *PLAIN, *options)
    assert np.std(predicted()[:, 0] / factor - X[:, 0]) < 0.15


@pytest.mark.parametrize("form", ["a matrix", "columns", "lists"])
def test_several_labels_for_each_example(headrace, form):
    flags = X[:, :2] > 0
    lists = np.array([";".join(np.array(["a", "b"])[row]) for row in flags])
    given, options = {
        "a matrix": ({"label": flags}, []),
        "columns": ({"a": flags[:, 0], "b": flags[:, 1]}, ["--label", "a", "--label", "b"]),
        "lists": ({"label": lists}, ["--task", "multi-label"]),
    }[form]
    np.savez("rows.npz", x=X, **given)
    headrace("finetune", model(), "rows.npz", *PLAIN, *options)
    assert np.mean((predicted() > 0.5) == flags) > 0.97
    assert hr.load("out.hr").classes == (("0", "1") if form == "a matrix" else ("a", "b"))


def test_a_table_lists_images_with_their_targets(headrace):
    g = hr.Graph(seed=0)
    colour = hr.mean(g.placeholder("pixels", "float32", [None, 4, 4, 3]), [1, 2])
    g.outputs = [hr.tanh(colour @ KERNEL[:3])]
    g.save("in.hr")
    Path("data").mkdir()
    for red in range(0, 250, 10):
        Image.new("RGB", (6, 5), (red, 20, 20)).save(f"data/{red}.png")
    lines = (f"{red}.png,{red / 100},me" for red in range(0, 250, 10))
    Path("data/list.csv").write_text("\n".join(["file,redness,author", *lines]))
    headrace("finetune", "in.hr", "data/list.csv", "--label", "redness", *PLAIN)
    image = np.full((1, 4, 4, 3), (125, 20, 20), np.uint8)
    assert hr.load("out.hr").run({"image": image}, "predictions", backend="numpy") == pytest.approx(
        1.25, abs=0.03
    )


@pytest.mark.parametrize("head", [[], ["--uncertainty"]], ids=["linear", "SNGP"])
def test_a_rare_class_counts_as_much_as_a_common_one(headrace, head):
    """The classes overlap, and the border between equal ones lies at 0."""
    label = np.arange(200) % 10 == 0
    x = X * [1, 0, 0, 0] + np.where(label, 0.8, -0.8)[:, None] * [1, 0, 0, 0]
    found = []
    for balance in ([], ["--no-balance"]):
        headrace("finetune", model(), rows(label.astype(int), x), *PLAIN, *head, *balance)
        found.append(predicted([[0, 0, 0, 0]])[0, 1])
    assert 0.3 < found[0] < 0.7 and found[1] < 0.25


def test_the_padding_of_a_text_does_not_count(headrace):
    g, table = hr.Graph(seed=0), RANDOM.normal(size=(9, 8)).astype("f")
    ids, mask = (g.placeholder(x, "int64", [None, None]) for x in ("ids", "attention_mask"))
    tokens = hr.tanh(hr.take(g.constant(table), ids) @ KERNEL.T)
    states = tokens + mask.astype("float32")[:, :, None]
    g.outputs = {"pooled": hr.tanh(states[:, 0] @ KERNEL), "states": states}
    g.save("in.hr")
    label, kept = np.arange(40) % 2, np.arange(6) < RANDOM.integers(2, 7, (40, 1))
    words = np.where(kept, RANDOM.integers(1, 5, (40, 6)) + 4 * label[:, None], 0)
    np.savez("rows.npz", ids=words, attention_mask=kept.astype(int), label=label)
    printed(headrace, "in.hr", "rows.npz", *PLAIN, "--backbone-epochs", 1)
    short, padded = (
        hr.load("out.hr").run({"ids": x, "attention_mask": np.sign(x)}, "features", backend="numpy")
        for x in ([[5, 7]], [[5, 7, 0, 0, 0]])
    )
    np.testing.assert_allclose(short, padded, rtol=1e-6)


@pytest.mark.parametrize(
    ("head", "rate"), [([], 3), ([], 1e38), (["--uncertainty"], 3)], ids=["linear", "NaN", "SNGP"]
)
def test_epochs_that_do_harm_leave_the_head_alone(headrace, head, rate, monkeypatch):
    monkeypatch.setitem(hr.sngp.head.__kwdefaults__, "random_features", 128)
    data = rows(X[:60, :3].argmax(1), X[:60])
    headrace("finetune", model(), data, *PLAIN, *head)
    alone = predicted()
    harm = ["--backbone-epochs", 2, "--learning-rate", rate]
    assert "kept: the head alone" in printed(headrace, "in.hr", data, *PLAIN, *head, *harm)
    np.testing.assert_allclose(predicted(), alone, atol=1e-6)


def test_the_held_out_rows_take_no_part_in_a_choice(headrace):
    label, found = (X[:, 3] > 0).astype(int), []
    for held_out in (label, 1 - label):
        np.savez("others.npz", x=X, label=held_out)
        options = ["--validation", "others.npz", "--backbone-epochs", 3]
        assert "kept: the head alone" not in printed(
            headrace, model(blind=True), rows(label), *PLAIN, *options
        )
        found.append(predicted())
    np.testing.assert_array_equal(*found)


def test_the_rate_suits_weights_of_any_size(headrace):
    """Folding a batch norm may leave a kernel a thousand times as small."""
    label, losses = (X[:, 3] > 0).astype(int), []
    for scale in (1, 1000):
        lines = printed(
            headrace, model(scale=scale, blind=True), rows(label), *PLAIN, "--backbone-epochs", 4
        )
        losses.append([float(x.split()[1]) for x in lines if x.startswith("loss")])
    assert all(tuned < 0.8 * alone for alone, tuned in losses)


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, X[:, 1:].argmax(1)),
        ({"end": lambda x: hr.nn.softmax(x) * 1.0}, X[:, 1:].argmax(1)),
        ({"classes": ("z", "y", "x")}, np.array(["z", "y", "x"])[X[:, 1:].argmax(1)]),
        ({"end": lambda x: x}, np.array(["a", "b", "c"])[X[:, 1:].argmax(1)]),
    ],
    ids=["numbers", "more nodes", "its names", "sorted names and logits"],
)
def test_the_models_own_head_goes_back_to_its_file(headrace, options, label):
    source = model("in.onnx", **options)
    keeping = ["--keep-head", "--backbone-epochs", 1, "-o", "out.onnx"]
    assert "kept: its head trained" in printed(headrace, source, rows(label), *PLAIN, *keeping)
    (scores,) = onnxruntime.InferenceSession("out.onnx").run(["out"], {"x": X})
    assert np.mean(scores.argmax(1) == X[:, 1:].argmax(1)) > 0.85
    assert Path("out.onnx").stat().st_size == Path(source).stat().st_size


@pytest.mark.parametrize(
    ("end", "width", "label"),
    [
        (hr.nn.sigmoid, 1, (X[:, 1] > 0).astype(int)),
        (hr.nn.sigmoid, 2, X[:, 2:] > 0),
        (lambda x: x, 1, X[:, 1] / 2),
    ],
    ids=["two classes", "two labels", "a number"],
)
def test_other_heads_are_kept_through_our_own_file(headrace, end, width, label):
    source = model("in.onnx", end, width)
    headrace("finetune", source, rows(label), *PLAIN, "--keep-head")
    headrace("convert", "out.hr", "out.onnx", "--like", source)
    assert abs(predicted(path="out.onnx") - label.reshape(200, -1)).mean() < 0.33
    assert np.mean((predicted() > 0.5) == (label.reshape(200, -1) > 0.5)) > 0.85
    np.testing.assert_array_equal(hr.load("out.onnx")["kernel"].value, KERNEL)


def test_the_models_own_head_tells_its_range_of_pixels(headrace):
    """It takes an image for bright from 0 on, which only a centred range gets right."""
    g = hr.Graph(seed=0)
    grey = hr.nn.conv(
        g.placeholder("x", "float32", [None, 4, 4, 1]), np.full((1, 1, 1, 1), 0.9, "f")
    )
    g.outputs = [hr.nn.softmax(hr.mean(grey, [1, 2]) @ np.float32([[-1.1, 1.3]]))]
    g.save("first.onnx")
    hr.load("first.onnx").save("in.hr")
    for level in range(5, 250, 20):
        Path("data", str(level // 128)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(f"data/{level // 128}/{level}.png")
    lines = headrace("finetune", "in.hr", "data", *PLAIN, "--keep-head", "-o", "out.onnx")
    assert "pixels: -1..1 (measured; see --pixel-range)" in lines
    assert list(hr.load("out.onnx").inputs) == ["x"]


def test_a_table_may_hold_lists(headrace):
    records = ({"x": x.tolist(), "label": (x[:2] > 0).astype(int).tolist()} for x in X)
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    headrace("finetune", model(), "rows.jsonl", *PLAIN)
    assert np.mean((predicted() > 0.5) == (X[:, :2] > 0)) > 0.97


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        (np.arange(200) % 5, ["--keep-head"], "own head has 3 outputs, but the data has '0'"),
        (np.arange(200) % 3, ["--keep-head", "--uncertainty"], "adds a new head"),
        (np.arange(200) % 3, ["--keep-head", "--features", "out"], "has no head"),
        (X[:, 0], ["--uncertainty"], "one of several classes"),
        (X[:, 0], ["--task", "classification"], "use --task regression"),
        (X[:, :2], ["--task", "multi-label"], "only 0 and 1"),
        (np.where(X[:, 0] > 2, np.nan, X[:, 0]), [], "is empty for example"),
    ],
)
def test_labels_that_do_not_fit(headrace, label, options, message):
    assert message in headrace.error("finetune", model(), rows(label), *PLAIN, *options)
