"""Branches, loops and lists."""

import numpy as np
import onnx
import pytest

import headrace as hr

ROWS = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.mark.parametrize("choice", [-1, 0, 1, 2, 5])
def test_branches_may_give_outer_values_and_constants(check, choice):
    def build(n, x):
        one = x.graph.constant(np.ones((4, 3), "float32"))
        chosen = hr.switch(n, [lambda: x, lambda: one, lambda: x * 2])
        return [chosen, *hr.cond(n > 0, lambda: (x, x), lambda: (-x, x[:1]))]

    check(build, np.int32(choice), ROWS)


@pytest.mark.parametrize("count", [0, 3])
def test_nested_loops_whose_state_grows(check, count):
    def build(n, x):
        def outer(i, grown):
            _, total = hr.while_loop(lambda j, _: j < i, lambda j, t: (j + 1, t + x), (i * 0, x))
            return i + 1, hr.concat([grown, total])

        return hr.while_loop(lambda i, _: i < n, outer, (n * 0, x))

    check(build, np.int32(count), ROWS)


@pytest.mark.parametrize("length", [0, 4])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan(check, length, reverse):
    def build(xs, first):
        return hr.scan(lambda s, x: (s + x[0], s * 2), first, xs, reverse=reverse)

    model = check(build, ROWS[:length], ROWS[0])
    uses_sequences = "SequenceInsert" in onnx.printer.to_text(model.model)
    assert uses_sequences == reverse


def test_a_loop_that_reads_the_list_that_it_fills(check):
    def build(x):
        def step(i, items):
            return i + 1, hr.lists.write(
                items, i, hr.lists.read(items, hr.maximum(i - 1, 0)) + x[i]
            )

        blank = x.graph.tensor_list("float32", 5, element_shape=[3])
        return hr.lists.stack(hr.while_loop(lambda i, _: i < 4, step, (0, blank))[1])

    check(build, ROWS, open_axes=[0])


def test_lists_with_gaps(check):
    def build(x):
        items = hr.lists.write(x.graph.tensor_list("float32", 5), 2, x[1])
        items = hr.lists.scatter(items, [3, 2], x[2:])
        return [
            *(hr.lists.read(items, i) for i in (0, 2, 4)),
            *(hr.lists.stack(hr.lists.resize(items, n)) for n in (3, 7)),
            hr.lists.gather(hr.lists.unstack(x), [3, 0]),
            hr.lists.size(hr.lists.append(items, x[0])),
            hr.lists.concat(hr.lists.split(x * 2, [1, 0, 3])),
            hr.lists.unstack(x),
        ]

    check(build, ROWS)


def test_a_sequence_goes_in_and_out(exported, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 18]>
    g (seq(float[N]) items, float[2] x) => (seq(float[N]) more)
    { more = SequenceInsert(items, x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "source.onnx")
    model = exported(hr.load(tmp_path / "source.onnx"))
    model.agrees(items=[ROWS[0], ROWS[1, :1]], x=ROWS[2, :2])


def test_a_new_list_is_resized(check):
    def build(n, x):
        items = hr.lists.resize(x.graph.tensor_list("float32", 0, element_shape=[3]), n)
        return hr.lists.stack(hr.lists.write(items, 1, x))

    check(build, np.int32(3), ROWS[1])


def test_a_branch_resizes_by_a_ratio_of_unknown_rank(check):
    def build(x, ratios):
        def scaled():
            size = hr.shape(x)[1:3].astype("float32") * hr.squeeze(ratios)
            return hr.image.resize(x, size.astype("int32"))

        return hr.cond(ratios[0] < 1, scaled, lambda: x)

    check(build, ROWS.reshape(1, 4, 3, 1), np.float32([0.5]))
