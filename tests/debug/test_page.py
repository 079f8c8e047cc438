"""The page of `hr.debug.view`, as someone uses it in Chromium."""

import itertools
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, save

import headrace as hr
from headrace.debug import view
from keras_files import layer, sequential, write_h5

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.pb"
MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;$title<!--"


def drawn(tab):
    tab.wait_for_selector("#scene[transform]", state="attached")
    return tab


def titles(tab):
    return tab.locator(".box .title").all_text_contents()


def find(tab, words):
    tab.fill("#search", words)
    tab.press("#search", "Enter")
    return tab.inner_text("#panel")


def frames(tab, selector):
    script = "all => all.map(x => x.getBoundingClientRect().toJSON())"
    return tab.eval_on_selector_all(selector, script)


def is_in_view(tab):
    (box,), (canvas,) = frames(tab, ".selected"), frames(tab, "#canvas")
    sides = ("left", "right"), ("top", "bottom")
    return all(canvas[a] <= box[a] < box[b] <= canvas[b] for a, b in sides)


def selected(tab):
    return tab.text_content(".selected > title")


def camera(tab):
    """The offsets to the right and down, and the scale."""
    matrix = tab.evaluate(
        "(({a, e, f}) => [e, f, a])(scene.transform.baseVal.consolidate().matrix)"
    )
    return np.array(matrix)


def spoilt(tab):
    return sorted(tab.locator(".box.spoilt > title").all_text_contents())


def settled(tab):
    """Waits until a change of size has been seen and drawn."""
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def tower(count=40):
    """Taller than the window, with a group near its top."""
    g = hr.Graph()
    y = g.placeholder("x", "float32", [4])
    with g.scope("group"):
        y = hr.exp(hr.negative(y, name="first"), name="second")
    for number in range(count):
        y = hr.tanh(y, name=f"n{number}")
    return g


def test_a_model_unfolds_and_shows_its_weights_and_its_run(show):
    g, feeds = hr.load(DIGITS), {"image": np.linspace(0, 1, 64).reshape(1, 8, 8, 1)}
    tab = drawn(show(view(g, feeds).html))
    assert {"image:0", "scores:0", "Conv2D"} <= set(titles(tab))

    name = "sequential/dense/MatMul"
    panel = find(tab, name)
    weight, result = g.run(feeds, [g.node(name).inputs[1], name], backend="numpy")
    assert f"{weight.std():.4g}" in panel and str(g[name].type) in panel
    assert "native step\nmatmul" in panel and "NumPy time" in panel
    assert f"{result.max():.6g}" in panel and is_in_view(tab)
    assert tab.locator("#panel .histogram").count() == 1
    assert "strides\n[1, 1]" in find(tab, "conv2d/convolution conv2D")

    boxes = frames(tab, ".box:not(.open) .face")
    for a, b in itertools.combinations(boxes, 2):
        assert any(p["right"] < q["x"] or p["bottom"] < q["y"] for p, q in ((a, b), (b, a)))
    tab.click("#fold")
    assert sorted(titles(tab)) == ["Identity", "image:0", "scores:0", "sequential"]


def test_a_loop_is_folded_and_holds_the_values_of_all_iterations(show):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [20])

    def step(i, y):
        doubled = hr.multiply(y, 2, name="doubled")
        return i + 1, hr.cond(i < 9, lambda: doubled, lambda: hr.exp(y, name="untaken"))

    g.outputs = {"y": hr.log(-hr.while_loop(lambda i, _: i < 3, step, (0, x))[1], name="spoilt")}
    tab = drawn(show(view(g, {x: np.arange(1, 21)}, backend="numpy").html))
    assert "loop" in titles(tab) and "multiply" not in titles(tab)
    assert tab.inner_text("h3:text('First NaN') + .link") == "spoilt"
    tab.click(".box.control .toggle")
    tab.click(".box:has-text('doubled')")
    assert "calls\n3" in tab.inner_text("#panel") and "2 to 160" in tab.inner_text("#panel")
    assert "not computed" in find(tab, "untaken")
    assert "NaN\n20 of 20" in find(tab, "spoilt")


def test_ten_thousand_nodes_without_scopes_show_few_at_a_time(show):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [4])
    recent = [x, x]
    for count in range(9_999):
        recent = [recent[1], hr.add(recent[1], recent[0] if count % 5 else x, name=f"n{count}")]
    tab = drawn(show(view(g).html))
    assert 50 < len(titles(tab)) <= 160
    assert "n7776" in find(tab, "n7777") and is_in_view(tab)
    assert len(titles(tab)) <= 320
    tab.click("#panel .link:text-is('n7778')")
    assert tab.text_content(".selected title") == "n7778"


def test_names_stay_text_in_a_notebook(show):
    g = hr.Graph()
    with g.scope(MARKUP):
        text = g.constant(MARKUP + "\u202e\ud7ff", name="text")
        hr.equal(g.placeholder(MARKUP, "string", ["<b>"]), text, name="y")
    tab = show(view(g, title=MARKUP)._repr_html_())
    frame = drawn(tab.wait_for_selector("iframe").content_frame())
    assert frame.title() == frame.inner_text("h1") == MARKUP
    assert f'"{MARKUP}\\u202e' in find(frame, "onerror /y")
    assert frame.locator("img, b").count() == 0


def test_an_empty_graph_shows_itself(show):
    frame = drawn(show(hr.Graph()._repr_html_()).wait_for_selector("iframe").content_frame())
    assert "nodes\n0" in find(frame, "anything")
    assert frame.inner_text("#matches") == "Nothing matches."


def test_the_first_nan_is_that_of_check_and_a_mask_is_none(show):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [2])
    scores = hr.add(x, np.float32([0, -np.inf]), name="masked")

    def step(i, y):
        return i + 1, hr.sqrt(hr.subtract(y, 1, name="lowered"), name="root")

    _, y = hr.while_loop(lambda i, _: i < 5, step, (0, x + hr.exp(scores)), name="loop")
    g.outputs = {"y": y}
    tab = drawn(show(view(g, {x: [10, 10]}, backend="numpy").html))
    assert tab.inner_text("h3:text('First NaN') + .link") == "root"
    assert spoilt(tab) == ["loop", "y"]
    tab = drawn(show(view(g, {x: [50, 1e30]}, backend="numpy").html))
    assert "NaN" not in tab.inner_text("#panel") and not spoilt(tab)


def test_an_onnx_input_with_a_nan_has_its_name_and_spoils_its_outputs(show, tmp_path):
    def ports(*names):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in names]

    nodes = [helper.make_node("Neg", [a], [b], name=f"to_{b}") for a, b in ("ay", "bz")]
    weight = helper.make_tensor("w", TensorProto.FLOAT, [2], [1, np.nan])
    graph = helper.make_graph(nodes, "g", ports("b", "a"), ports("y", "z"), [weight])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "g.onnx")
    feeds = {"a": [1, np.nan], "b": [1, 2]}
    tab = drawn(show(view(hr.load(tmp_path / "g.onnx"), feeds, backend="numpy").html))
    assert spoilt(tab) == ["a", "to_y", "y"]
    tab.click("h3:text('First NaN') + .link:text-is('a')")
    assert selected(tab) == "a" and "placeholder" not in tab.inner_text("#panel")
    g = hr.load(tmp_path / "g.onnx")
    assert hr.debug.check(g, feeds, "w").first.node == "'w' (constant)"


def test_fused_convolutions_share_their_time(show):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [1, 112, 112, 16])
    wide = hr.nn.conv(x, np.ones((1, 1, 16, 96), "float32"), name="expand")
    hr.nn.depthwise_conv(
        hr.nn.relu(wide, name="between"), np.ones((3, 3, 96, 1), "f"), name="window"
    )
    tab = drawn(show(view(g, {x: np.ones(x.shape)}).html))
    first, between, second = tab.locator(".box .ms").all_text_contents()
    assert first == second and first.endswith(" shared") and between == "fused"
    assert f"time\n{first.removesuffix('shared')}on the native" in tab.inner_text("#panel")
    assert "shared with\n\nwindow" in find(tab, "expand")


def test_a_keras_layer_is_found_by_its_name_and_has_its_options_and_readers(show, tmp_path):
    inner = sequential(
        [8, 8, 1],
        layer("AveragePooling2D", "pool_a", pool_size=[1, 1]),
        layer("MaxPooling2D", "pool", pool_size=[2, 2], padding="same"),
        layer("Cropping2D", "crop", cropping=[[1, 0], [0, 1]]),
        layer("Activation", "slice", activation="selu"),
        layer("Flatten", "flat"),
    )
    g = hr.load(write_h5(tmp_path / "model.h5", sequential([8, 8, 1], inner), {}))
    tab = drawn(show(view(g).html))
    for name, options, reader in [
        ("pool", "pool_size\n[2, 2]\npadding\nsame", "crop"),
        ("crop", "cropping\n[[1, 0], [0, 1]]", "slice"),
        ("slice", "activation\nselu", "flat"),
    ]:
        panel = find(tab, name)
        assert f"model/{name}\n" in panel and f"OPTIONS\n{options}\nINPUTS" in panel
        assert f"READ BY\n\nmodel/{reader}" in panel and "int64" not in panel


def test_the_slowest_can_be_told_apart(show):
    g = hr.Graph()
    y = x = g.placeholder("x", "float32", [4])
    names = [f"block{number}_expand_activation/a_long_name_that_all_share" for number in range(20)]
    for name in names:
        y = hr.tanh(y, name=f"StatefulPartitionedCall/efficientnet/{name}")
    tab = drawn(show(view(g, {x: np.ones(4)}, backend="numpy").html))
    tab.click(".timed + .link:text-is('8 more')")
    assert sorted(tab.locator(".timed .link").all_text_contents()) == sorted(names)


def test_the_keys_do_all_that_the_mouse_does(show):
    tab = drawn(show(view(tower()).html))
    press, start = tab.keyboard.press, camera(tab)
    press("ArrowDown")
    assert (camera(tab) - start).round(3).tolist() == [0, -80, 0]
    press("+")
    assert camera(tab)[2] > start[2]
    press("-")
    assert np.isclose(camera(tab)[2], start[2])
    while not tab.locator(".selected").count():
        press("Tab")
    assert selected(tab) == "x" and is_in_view(tab)
    for key, reached in [("ArrowDown", "group"), ("Enter", "group"), ("Tab", "group/first")]:
        press(key)
        assert selected(tab) == reached
    press("Shift+Tab")
    press("Enter")
    assert "exp" not in titles(tab)

    find(tab, "n30")
    press("ArrowDown")
    assert selected(tab) == "n31" and is_in_view(tab)
    for key in ("Space", "Tab", "Tab", "Enter"):  # past the panel's cross, to the node's input
        press(key)
    assert selected(tab) == tab.text_content(".box:focus > title") == "n30"


def test_a_narrow_window_keeps_the_graph_in_view(show):
    tab = drawn(show(view(tower(), fetches="n20").html))
    assert selected(tab) == "n20"
    tab.set_viewport_size({"width": 390, "height": 700})
    settled(tab)
    assert frames(tab, "#canvas")[0]["width"] == 390 and is_in_view(tab)
    assert "n19" in tab.inner_text("#panel")
    tab.click("#handle")
    assert not tab.is_visible("#panel") and frames(tab, "#canvas")[0]["height"] > 580
    tab.fill("#search", "n")
    (matches,) = frames(tab, "#matches")
    assert 0 <= matches["left"] < matches["right"] <= 390


def test_a_pinch_zooms_and_scrolling_ends_at_the_graph(show):
    tab = drawn(show(view(tower()).html))
    session, start = tab.context.new_cdp_session(tab), camera(tab)
    for kind, reaches in [("Start", (-40, 40)), ("Move", (-80, 80)), ("End", ())]:
        points = [{"x": 400 + reach, "y": 300} for reach in reaches]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    settled(tab)
    assert np.isclose(camera(tab)[2], 2 * start[2])

    def shown():
        (canvas,), boxes = frames(tab, "#canvas"), frames(tab, ".box")
        pairs = zip(tab.locator(".box > title").all_text_contents(), boxes, strict=True)
        inside = [(name, box) for name, box in pairs if 0 <= box["x"] < canvas["right"]]
        return [name for name, box in inside if canvas["top"] <= box["y"] < canvas["bottom"]]

    tab.dispatch_event("#canvas", "wheel", {"deltaX": 1e6, "deltaY": 1e6})
    assert "n39" in shown()
    tab.click("#minimap")
    assert "n19" in shown()


def test_back_leads_to_the_previous_node_and_an_address_to_its_own(show):
    tab = drawn(show(view(tower()).html))
    find(tab, "group/second")
    find(tab, "n30")
    tab.go_back()
    assert selected(tab) == "group/second" and is_in_view(tab)
    tab.go_back()
    assert tab.inner_text("h2") == "Model"
    tab.go_forward()
    tab.reload()
    assert selected(tab) == "group/second"
