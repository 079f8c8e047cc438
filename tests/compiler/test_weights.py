"""A large weight is in memory once, and comes back bit for bit from its packed form."""

import copy
import io
import pickle
import threading
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import headrace as hr
from headrace.backends.cpu.kernels.gemm.packing import PackPanels
from headrace.ops.sources import Constant

rng = np.random.default_rng(0)
W = rng.standard_normal((300, 301)).astype("f")
X = rng.standard_normal((3, 300)).astype("f")


def dense(kind, weights=W):
    g = hr.Graph()
    w = g.constant(weights, name="w") if kind == "constant" else g.variable("w", weights)
    g.outputs = {"y": g.placeholder("x", shape=[None, 300]) @ w}
    return g


def packed(kind, weights=W):
    g = dense(kind, weights)
    g.run({"x": X})
    return g


@contextmanager
def arrays_in_memory():
    """Gives a function that counts the bytes of the arrays made since, and still alive."""
    only_arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    tracemalloc.start()
    try:
        yield lambda: sum(
            x.size for x in tracemalloc.take_snapshot().filter_traces(only_arrays).traces
        )
    finally:
        tracemalloc.stop()


@pytest.fixture
def unpackings(monkeypatch):
    calls, unpack = [], PackPanels.unpack
    monkeypatch.setattr(PackPanels, "unpack", lambda *args: calls.append(1) or unpack(*args))
    return calls


kinds = pytest.mark.parametrize("kind", ["constant", "variable"])


@kinds
def test_a_weight_is_held_once_after_a_run(kind):
    packed(kind)  # imports and compiles
    with arrays_in_memory() as held:
        g = packed(kind)
        assert W.nbytes < held() < 1.2 * W.nbytes
        g.run({"x": X}, ["y"], training=True)  # a second plan
        assert held() < 1.2 * W.nbytes


@kinds
def test_every_way_to_a_packed_weight_gives_its_bits(kind):
    odd = W.copy()
    odd.view(np.uint32)[0, :3] = 0x7F800001, 0xFFC12345, 0x80000000  # two NaNs, and -0

    def frozen(g):
        hr.edit.freeze(g)
        return g["w"].value

    def saved(g):
        g.save(file := io.BytesIO())
        return hr.load(io.BytesIO(file.getvalue()))["w"].value

    for way in (
        lambda g: g["w"].value,
        lambda g: g.run({}, "w"),
        lambda g: g.run({}, "w", backend="numpy"),
        lambda g: copy.deepcopy(g)["w"].value,
        lambda g: pickle.loads(pickle.dumps(g))["w"].value,
        frozen,
        saved,
    ):
        got = way(packed(kind, odd))
        assert got.shape == odd.shape and got.tobytes() == odd.tobytes()
    assert not packed(kind)["w"].value.flags.writeable


@kinds
def test_a_view_that_the_user_holds_stays_valid(kind):
    g, other = dense(kind), dense(kind)
    whole, row = g["w"].value, other["w"].value[7]
    g.run({"x": X})
    other.run({"x": X})
    assert g["w"].value is whole
    g.set_value("w", W + 1)
    np.testing.assert_allclose(g.run({"x": X}, "y"), X @ (W + 1), atol=1e-3)
    assert np.array_equal(whole, W) and np.array_equal(row, W[7])
    assert np.array_equal(g["w"].value, W + 1)


def test_the_order_in_memory_comes_back_so_that_numpy_rounds_as_before():
    g = hr.Graph()
    w = g.ir.source(Constant(np.asfortranarray(W)), "w")
    y = g.placeholder("x", shape=[None, 300]) @ w
    g.run({"x": X}, y)
    assert w.producer.op.stored.at_hand() is None
    assert w.value.flags.f_contiguous and np.array_equal(w.value, W)


@kinds
def test_asking_again_and_again_unpacks_once(kind, unpackings):
    g = packed(kind)
    unpackings.clear()
    assert all(g["w"].value[i, 0] == W[i, 0] for i in range(20))
    for _ in range(3):
        g.run({"x": X}, backend="numpy")
    assert len(unpackings) == 1


def test_reading_all_weights_leaves_few_of_them_unpacked():
    def model():
        g = hr.Graph()
        y = g.placeholder("x", shape=[None, 300])
        for i in range(20):
            y = y @ g.variable(f"w{i}", W[:, :300])
        g.run({"x": X}, y)
        return g

    model()
    with arrays_in_memory() as held:
        g = model()
        panels = held()  # whose padding depends on the CPU's vectors
        assert all(np.array_equal(g[f"w{i}"].value, W[:, :300]) for i in range(20))
        assert held() - panels < 5 * W.nbytes


@pytest.mark.parametrize(
    "shapes, build",
    [
        ([(70, 90)], lambda x, w: x[:, 0, 0, :90] @ w.T),
        ([(9, 10, 70)], lambda x, w: x[:, 0, 0, :90] @ hr.reshape(w, [90, 70])),
        ([(96, 50), (96, 61)], lambda x, a, b: x[:, 0, 0] @ hr.concat([a, b], axis=-1)),
        ([(8, 96, 19)], lambda x, w: x @ w),
        ([(3, 3, 32, 21)], lambda x, w: hr.nn.conv(x, w, groups=3)),
        ([(3, 3, 96, 32)], lambda x, w: hr.nn.conv(x, w, padding="same")),  # by Winograd's method
    ],
)
def test_each_layout_stands_in_for_its_weights(shapes, build):
    g, values = hr.Graph(), [rng.standard_normal(shape).astype("f") for shape in shapes]
    weights = [g.constant(value) for value in values]
    y = build(g.placeholder("x", shape=[2, 8, 8, 96]), *weights)
    g.run({"x": np.ones((2, 8, 8, 96), "f")}, y)
    for weight, value in zip(weights, values, strict=True):
        assert weight.producer.op.stored.at_hand() is None
        assert np.array_equal(weight.value, value)


@kinds
def test_a_table_that_is_gathered_from_and_multiplied_is_held_once(kind):
    table, ids = rng.standard_normal((1001, 300)).astype("f"), np.array([[0, 17], [1000, 16]])

    def tied():
        g = hr.Graph()
        w = g.constant(table) if kind == "constant" else g.variable("w", table)
        rows = hr.take(w, g.placeholder("ids", "int64", [None, 2]), axis=0)
        g.outputs = {"rows": rows, "logits": rows @ w.T}
        results = g.run({"ids": ids})
        assert np.array_equal(results["rows"], table[ids])
        np.testing.assert_allclose(results["logits"], table[ids] @ table.T, atol=1e-3)
        return g

    tied()
    with arrays_in_memory() as held:
        g = tied()
        assert held() < 1.2 * table.nbytes
    messages = []
    for backend in ("native", "numpy"):
        with pytest.raises(hr.RunError, match="1001") as error:
            g.run({"ids": ids + 1}, backend=backend)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_fit_starts_from_the_packed_values():
    def fitted(g):
        g.losses = {"loss": hr.mean(g.outputs["y"] ** 2)}
        hr.fit(g, {"x": X}, optimizer=hr.optim.SGD(0.1), epochs=2, progress=False)
        return g["w"].value

    tuned = fitted(packed("variable"))
    assert not np.array_equal(tuned, W) and np.array_equal(tuned, fitted(dense("variable")))


def test_threads_read_a_weight_while_others_pack_it():
    g, wrong = dense("variable"), []

    def work():
        for _ in range(15):
            g.set_value("w", W)
            y = g.run({"x": X}, "y")
            if not (np.array_equal(g["w"].value, W) and np.allclose(y, X @ W, atol=1e-3)):
                wrong.append(y)
        done.append(True)

    done, threads = [], [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == 3 and not wrong
