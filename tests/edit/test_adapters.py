"""Low-rank adapters, against NumPy, ONNX Runtime and the same model in floats."""

import numpy as np
import onnxruntime
import pytest

import headrace as hr
from headrace.backends.cpu.kernels.gemm.packing import PackPanels

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(48, 4, 4, 3)).astype("f")
DATA = {"x": X, "y": np.tanh(X[:, 0, 0] + X[:, 1, 1])}
FILTER, HIDDEN, LAST = (
    (RANDOM.normal(size=shape) / scale).astype("f")
    for shape, scale in (((3, 3, 3, 8), 5), ((32, 32), 6), ((3, 32), 6))
)
QUIET = {"progress": False, "backend": "numpy"}


def network(hold="constant"):
    g = hr.Graph(seed=0)
    held = {"conv": FILTER, "hidden": HIDDEN, "last": LAST, "bias": np.float32([0.1, -0.2, 0.3])}
    w = {
        name: g.constant(x, name=name) if hold == "constant" else g.variable(name, x)
        for name, x in held.items()
    }
    maps = hr.nn.relu(hr.nn.conv(g.placeholder("x", "float32", [None, 4, 4, 3]), w["conv"]))
    hidden = hr.nn.relu(hr.reshape(maps, [-1, 32]) @ w["hidden"])
    g.outputs = {"out": hidden @ w["last"].T + w["bias"]}
    return g


def result(g, backend="numpy"):
    return g.run({"x": X}, "out", backend=backend)


def fitted(g, backend="numpy", epochs=15):
    hr.loss.squared_error(g.placeholder("y", "float32", [None, 3]), g.outputs["out"])
    options = {"optimizer": hr.optim.Adam(0.01), "progress": False, "backend": backend}
    losses = hr.fit(g, DATA, epochs=epochs, batch_size=24, **options)["loss"]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("hold", ["constant", "variable"])
def test_only_the_factors_are_trained_and_then_folded_in(hold, tmp_path):
    g = network(hold)
    before = result(g)
    factors = hr.edit.add_adapters(g, rank=2, alpha=6)
    np.testing.assert_array_equal(result(g), before)
    fitted(g)
    assert set(g.ir.metadata.setup.state.optimizer_states) == set(factors.values())
    np.testing.assert_array_equal(g["hidden"].value, HIDDEN)
    tuned, values = result(g), {name: x.value for name, x in factors.items()}

    g.save(tmp_path / "tuned.hr")
    g = hr.load(tmp_path / "tuned.hr")
    hr.edit.merge_adapters(g)
    np.testing.assert_allclose(result(g), tuned, atol=1e-5)
    for name, old in (("conv", FILTER), ("hidden", HIDDEN), ("last", LAST.T)):
        new = old + 3 * values[f"{name}/adapter/down"] @ values[f"{name}/adapter/up"]
        np.testing.assert_allclose(g[name].value, new.T if name == "last" else new, atol=1e-6)
    assert len(hr.edit.extract(g, "x", "out").nodes) == len(network(hold).nodes)
    assert not [node.name for node in g.nodes if "adapter" in node.name]


FORMS = {
    "8-bit weights": {"weights_only": 8},
    "4-bit weights": {"weights_only": 4},
    "dynamic": {},
    "calibrated": {"data": {"x": X}},
}


def tuned_and_merged(g):
    """The results before and after, and how many float kernels the fit had."""
    before, factors = result(g), hr.edit.add_adapters(g, rank=3)
    np.testing.assert_allclose(result(g), before, atol=0.05)
    held = [node.outputs[0] for node in g.nodes if node.kind == "constant"]
    floats = sum(x.dtype.kind == "f" and x.value.size > 90 for x in held)
    fitted(g)
    assert len(factors) == 6 and all(x.value.any() for x in factors.values())
    tuned = result(g)
    hr.edit.merge_adapters(g)
    np.testing.assert_allclose(result(g), tuned, atol=1e-5)
    return before, tuned, floats


@pytest.mark.parametrize("form", FORMS)
def test_quantised_kernels_stay_small_and_let_gradients_pass(form):
    hr.edit.quantize(g := network(), **FORMS[form])
    assert tuned_and_merged(g)[2] == 0


@pytest.mark.filterwarnings("ignore:.*are rounded to")
@pytest.mark.parametrize("form", [None, "4-bit weights", "dynamic", "calibrated"])
def test_a_merged_model_goes_back_to_its_file(form, tmp_path):
    g, source, target = network(), tmp_path / "source.onnx", tmp_path / "tuned.onnx"
    if form:
        hr.edit.quantize(g, **FORMS[form])
    g.save(source)
    before, tuned, _ = tuned_and_merged(g := hr.load(source))
    g.save(target, like=source)
    (theirs,) = onnxruntime.InferenceSession(target).run(None, {"x": X})
    assert np.linalg.norm(theirs - tuned) < (0.4 if form else 1e-4) * np.linalg.norm(before - tuned)


def test_adapters_must_be_merged_before_they_go_back(tmp_path):
    network().save(source := tmp_path / "source.onnx")
    hr.edit.add_adapters(g := hr.load(source))
    with pytest.raises(hr.GraphError, match=r"Fold them in with hr\.edit\.merge_adapters"):
        g.save(source, like=source)


@pytest.mark.parametrize("form", ["4-bit weights", "calibrated"])
def test_gradients_are_those_of_the_float_model(form, backend):
    gradients = []
    for floats in (False, True):
        hr.edit.quantize(g := network(), **FORMS[form])
        if floats:
            hr.edit.dequantize(g)
        down, up, *_ = hr.edit.add_adapters(g, rank=3).values()
        g.set_value(down, FILTER[..., :3])
        gradient = hr.grad(g.outputs["out"], up)
        gradients.append(g.run({"x": X}, gradient, backend="numpy" if floats else backend))
    np.testing.assert_allclose(*gradients, rtol=1e-4, atol=1e-4)


def test_a_kernel_that_is_tied_to_a_table_is_merged_into_a_copy():
    g = hr.Graph(seed=0)
    table, ids = g.constant(HIDDEN, name="table"), g.placeholder("ids", "int32", [None])
    g.outputs = {"out": hr.tanh(hr.take(table, ids) @ g.constant(HIDDEN * 2, name="w")) @ table.T}
    assert list(hr.edit.add_adapters(g)) == ["w/adapter/down", "w/adapter/up"]
    _, up = hr.edit.add_adapters(g, "table").values()
    g.set_value(up, HIDDEN[:8])
    tuned = g.run({"ids": [1, 5]}, "out", backend="numpy")
    hr.edit.merge_adapters(g)
    np.testing.assert_allclose(g.run({"ids": [1, 5]}, "out", backend="numpy"), tuned, atol=1e-5)
    np.testing.assert_array_equal(table.value, HIDDEN)


def test_a_layer_in_a_loop_and_outside_shares_its_factors():
    g = hr.Graph(seed=0)
    kernel, x = g.variable("w", HIDDEN), g.placeholder("x", "float32", [None, 32])
    last, _ = hr.scan(
        lambda y, _: (hr.tanh(y @ kernel), None), x @ kernel, hr.arange(g.constant(3))
    )
    g.outputs = {"out": last}
    down, up = hr.edit.add_adapters(g, kernel, rank=2).values()
    g.set_value(up, HIDDEN[:2])
    merged = HIDDEN + down.value @ up.value
    expected = np.tanh(np.tanh(np.tanh(LAST @ merged @ merged) @ merged) @ merged)
    np.testing.assert_allclose(g.run({x: LAST}, "out", backend="numpy"), expected, atol=1e-5)
    hr.edit.merge_adapters(g)
    np.testing.assert_allclose(g.run({x: LAST}, "out", backend="numpy"), expected, atol=1e-5)
    np.testing.assert_allclose(kernel.value, merged, atol=1e-6)


def test_other_weights_can_be_trained_beside_the_factors():
    g = network("variable")
    factors = hr.edit.add_adapters(g, "hid*")
    bias = hr.edit.unfreeze(g, "bias")
    fitted(g)
    assert {x.name for x in g.ir.metadata.setup.state.optimizer_states} == {*factors, *bias}


def test_bad_requests_change_nothing():
    g = network()
    with pytest.raises(hr.GraphError, match="has no adapters"):
        hr.edit.merge_adapters(g)
    hr.edit.add_adapters(g, "hidden")
    count = len(g.nodes)
    for which, options, message in [
        ("bias", {}, "No dense layer or convolution has .* 'bias'.* 'conv'"),
        (["conv", "hidden"], {}, "'hidden' has adapters already"),
        (None, {"rank": 0}, "rank must be"),
        (None, {"alpha": -1}, "alpha must be"),
    ]:
        with pytest.raises(hr.GraphError, match=message):
            hr.edit.add_adapters(g, which, **options)
    assert len(g.nodes) == count


def test_a_fit_holds_a_frozen_kernel_once(monkeypatch):
    """The sizes are no multiples of a panel."""
    kernels = [RANDOM.normal(size=x).astype("f") / 12 for x in ((9, 131), (131, 203), (149, 203))]
    packed, evaluate = [], PackPanels.evaluate
    monkeypatch.setattr(
        PackPanels, "evaluate", lambda op, x: packed.append(x.shape) or evaluate(op, x)
    )
    found, x = [], RANDOM.normal(size=(20, 9))
    for backend in ("numpy", "native"):
        g = hr.Graph(seed=0)
        a, b, c = (g.constant(w, name=name) for name, w in zip("abc", kernels, strict=True))
        loss = hr.mean(hr.square(g.placeholder("x", "float32", [None, 9]) @ a @ b @ c.T))
        _, up = hr.edit.add_adapters(g, "a").values()
        hr.fit_batch(g, {"x": x}, loss=loss, optimizer=hr.optim.SGD(1), backend=backend)
        found.append(up.value)
    np.testing.assert_allclose(*found, atol=1e-6)
    assert found[0].any() and set(packed) == {(9, 131), (131, 203), (203, 149)}
