"""The page of `hr.debug.view`, as someone uses it in Chromium."""

import itertools
from pathlib import Path

import numpy as np

import headrace as hr
from headrace.debug import view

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
