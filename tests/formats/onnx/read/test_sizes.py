"""Sizes that a file names or computes, against ONNX Runtime."""

import numpy as np
import pytest

import headrace as hr
from formats.onnx.read.runtime import agrees
from formats.onnx.read.texts import loaded, parsed


def counted(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def pair(body):
    return parsed(f"g (float[n] a, float[n] b) => (y) {{ {body} }}")


EXCESS = "s = Shape(a)  t = Shape(b)  d = Sub(t, s)  zero = Constant<value_ints=[0]>()"


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat<axis=0>(a, b)",
        "y = Add(a, b)",
        f'{EXCESS}  p = Concat<axis=0>(zero, d)  y = Pad<mode="edge">(a, p)',
        f"""{EXCESS}  same = Equal(d, zero)
            y = If(same) <then_branch = t () => (u) {{ u = Neg(a) }},
                          else_branch = e () => (v) {{ v = Neg(b) }}>""",
    ],
)
def test_one_name_may_stand_for_two_sizes(body, backend):
    agrees(pair(body), {"a": counted(1) + 5, "b": counted(3)}, backend)


def test_a_function_and_a_saved_graph_take_both_kinds_of_feeds(tmp_path, backend):
    loaded(pair("y = Concat<axis=0>(a, b)")).save(tmp_path / "m.hr")
    call = hr.load(tmp_path / "m.hr").function(["a", "b"], "y", backend=backend)
    for a, b in [(2, 2), (2, 3), (2, 3), (3, 3)]:
        assert call(counted(a), counted(b)).tolist() == [*range(a), *range(b)]


def test_sizes_that_an_op_needs_equal_still_fail(backend):
    with pytest.raises(hr.Error, match="do not broadcast"):
        loaded(pair("y = Add(a, b)")).run({"a": counted(2), "b": counted(3)}, backend=backend)


def test_a_gradient_holds_feeds_to_their_names():
    g = loaded(pair("y = Add(a, b)"))
    with pytest.raises(hr.FeedError, match="The size 'n' is 1"):
        g.run({"a": counted(1), "b": counted(3)}, hr.grad(g["y"], g["a"]))


@pytest.mark.parametrize("length", [0, 2])
@pytest.mark.parametrize("shape", ["n, 4", "3, 4"])
def test_a_computed_zero_copies_a_size(shape, length, backend):
    model = parsed(f"""g (float[{shape}] x, float[k] e) => (y) <int64[1] rest = {{-1}}>
        {{ s = Shape(e)  t = Concat<axis=0>(s, rest)  y = Reshape(x, t) }}""")
    agrees(model, {"x": counted(3, 4), "e": counted(length)}, backend)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize(
    "body",
    [
        "p = Constant<value_ints=[0, 1, 0, 2]>()  y = Pad<MODE>(x, p)",
        """p = Constant<value_ints=[1, 2]>()  a = Constant<value_ints=[-1]>()
           y = Pad<MODE>(x, p, , a)""",
        """f = Constant<value=float[2,2] {0, 0, 1, 2}>()  t = Transpose(f)
           flat = Constant<value_ints=[-1]>()  r = Reshape(t, flat)  p = Cast<to=7>(r)
           y = Pad<MODE>(x, p)""",
    ],
)
def test_constant_widths_keep_sizes_known(body, mode):
    model = parsed("g (float[2,4] x) => (y) {" + body.replace("MODE", f'mode="{mode}"') + "}")
    assert agrees(model, {"x": counted(2, 4)})["y"].shape == (2, 7)
