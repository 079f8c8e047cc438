"""Graphs with ops whose code is not in the file."""

import copy
import pickle

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import as_bytes, load_bytes, resaved, structure

FEEDS = {"x": [1.0, 2.0, 4.0]}
FOREIGN = b"""
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "pair" op: "Pair" input: "x"
       attr { key: "factor" value { f: 3 } }
       attr { key: "handle" value { type: DT_RESOURCE } }
       attr { key: "shift" value { tensor { dtype: DT_FLOAT float_val: 10 } } } }
node { name: "y" op: "Sub" input: "pair:1" input: "pair" }
"""


def pair(x, *, factor, shift):
    return x * factor, x + shift


@hr.numpy_function
def doubled(x):
    return x * 2


@pytest.fixture
def g():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [3])
    total = hr.numpy_function(np.cumsum, outputs=[("float64", [3])])(x, dtype=np.dtype("float64"))
    g.outputs = {"total": total, "minus": -x}
    return g


def test_loading_says_what_to_supply_and_only_its_readers_fail(g, backend):
    with pytest.warns(UserWarning, match=r"'cumsum'.*custom=\{name: hr.numpy_function"):
        again = resaved(g)
    assert again.summary().unsupported == {"cumsum": 1}
    assert again.run(FEEDS, "minus", backend=backend).tolist() == [-1, -2, -4]
    with pytest.raises(hr.UnsupportedError, match=r"cumsum at .*custom="):
        again.run(FEEDS, "total", backend=backend)
    assert as_bytes(again) == as_bytes(g)


def test_a_supplied_function_gets_the_saved_options_and_outputs(g, backend):
    again = resaved(g, custom={"cumsum": hr.numpy_function(np.cumsum)})
    assert structure(again) == structure(g)
    total = again.run(FEEDS, "total", backend=backend)
    np.testing.assert_array_equal(total, np.float64([1, 3, 7]), strict=True)


def test_a_supplied_function_must_give_the_saved_dtype(g):
    with pytest.raises(hr.GraphError, match="gave float32, but the saved one gave float64"):
        resaved(g, custom={"cumsum": lambda x, dtype: x})


def test_functions_of_one_name_are_told_apart():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [3])
    add, square = hr.numpy_function(lambda x: x + 1), hr.numpy_function(lambda x: x * x)
    g.outputs = {"y": hr.numpy_function(np.flip, name="mirror")(add(square(add(x))))}
    with pytest.warns(UserWarning, match="hold: '<lambda>', '<lambda>_1', 'mirror'. "):
        resaved(g)
    assert copy.deepcopy(g).run(FEEDS, "y").tolist() == [26, 10, 5]


def test_a_decorated_function_pickles_with_its_graph():
    g = hr.Graph()
    g.outputs = {"y": doubled(g.placeholder("x", "float32", [3]))}
    assert pickle.loads(pickle.dumps(g)).run(FEEDS, "y").tolist() == [2, 4, 8]


def test_options_keep_their_types():
    options = {
        "plain": (None, True, 1, 1.0, "a", -np.inf),
        "nested": [{"bytes": b"\xff"}, (), np.dtype("int8")],
        "arrays": (np.float64(2), np.int16([[1, 2]])),
    }
    seen = []
    look = hr.numpy_function(lambda x, **given: seen.append(given) or x, name="look")
    g = hr.Graph()
    look(g.constant(1.0), **options)
    resaved(g, custom={"look": look}).run()
    assert repr(seen) == repr([options])


def test_an_option_that_is_code_is_refused():
    g = hr.Graph()
    doubled(g.constant(1.0), then=print)
    with pytest.raises(hr.FormatError, match=r"node 'numpy_function'.* only plain data"):
        as_bytes(g)


def test_an_opaque_node_can_be_supplied_after_a_round_trip(backend):
    data = as_bytes(load_bytes(FOREIGN))
    with pytest.raises(hr.UnsupportedError, match="Pair at 'pair'"):
        load_bytes(data).run(FEEDS)
    g = load_bytes(data, custom={"Pair": pair})
    for graph in (g, resaved(g)):
        y, first = graph.run(FEEDS, ["y", "pair"], backend=backend)
        assert (y.tolist(), first.tolist()) == ([8, 6, 2], [3, 6, 12])


def test_the_same_custom_serves_the_model_and_its_saved_graph(backend):
    custom = {"Pair": hr.numpy_function(pair, outputs=[("float32", None)] * 2)}
    g = resaved(load_bytes(FOREIGN, custom=custom), custom=custom)
    assert g.run(FEEDS, "y", backend=backend).tolist() == [8, 6, 2]


def test_a_function_in_a_loop_can_be_supplied_as_tensor_code(backend):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [3])
    g.outputs = {"y": hr.while_loop(lambda y: hr.sum(y) < 20, doubled, x)}
    again = resaved(g, custom={"doubled": lambda y: y * 3 - y})
    assert again.run(FEEDS, "y", backend=backend).tolist() == [4, 8, 16]
