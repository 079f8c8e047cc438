"""Each family of ops gives in ONNX Runtime what it gives here."""

import math

import numpy as np
import pytest

import headrace as hr
from every_op import FUNCTIONS
from headrace.formats.hr.table import OPS
from headrace.formats.onnx.write.ops.inexpressible import INEXPRESSIBLE
from headrace.formats.onnx.write.registry import EXPORTERS
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply
from headrace.ops.random import MIX


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


SPECIAL = np.float32([-np.inf, -7.5, -1, -1e-9, -0.0, 0, 1e-9, 0.5, 1, 2.5, 100, np.inf, np.nan])
WORDS = np.array(["a b", "", " a\tb  c\n", "ab,,c,", "É,x"], object)
IMAGE = normal(2, 7, 6, 4)


def test_each_core_op_is_exported_or_named_as_inexpressible():
    sources = {"placeholder", "column", "constant", "variable", "table", "table_read"}
    walked = [*sources, "cond", "while_loop", "state"]
    listed = [*EXPORTERS, *INEXPRESSIBLE, *walked]
    traced = [name for name, f in FUNCTIONS.items() if f.formula and name not in listed]
    assert sorted([*listed, *traced]) == sorted(OPS)


def test_functions_of_one_float(check):
    names = "negative abs sign isnan isinf isfinite floor ceil round sqrt exp expm1 log log1p asin "
    names += "acos atan tanh asinh acosh atanh erf erfc sigmoid"
    check(lambda x: [getattr(hr, name)(x) for name in names.split()], SPECIAL)
    check(lambda x: [hr.sin(x), hr.cos(x), hr.tan(x), hr.sinh(x), hr.cosh(x)], normal(9))


def test_small_arguments_keep_their_digits(check):
    check(lambda x: [hr.expm1(x) / x, hr.log1p(x) / x], np.float32([1e-12, -1e-6, 1e-3]))


def test_atan2_in_each_quadrant_and_on_its_edges(check):
    check(hr.atan2, SPECIAL[:, None], SPECIAL)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint64", "float32"])
def test_arithmetic(check, dtype):
    names = "add subtract multiply floor_divide remainder truncate_divide fmod maximum minimum "
    names += "equal less less_equal"

    def build(a, b):
        return [-a, hr.where(a < b, a, b), *(getattr(hr, name)(a, b) for name in names.split())]

    check(build, np.array([[-7], [0], [6], [7]]).astype(dtype), np.array([-3, 2, 7]).astype(dtype))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_bits(check, dtype):
    x, count = np.array([[-100], [5]]).astype(dtype), np.array([0, 3, 7, 33, 70], dtype)
    check(lambda a, n: [~a, a & n, a | n, a ^ n, a << n, a >> n], x, count)


def test_the_mixing_of_random_bits(check):
    check(lambda a, b: [apply(MIX, a, b), *hr.top_k(a, 2)], *np.uint64([[1, 2**63 + 5], [0, 9]]))


def test_random_ops_draw_apart(exported):
    g = hr.Graph()
    sizes = hr.shape(g.placeholder("x", "float32", [None]))
    g.outputs = [hr.random.uniform(sizes), hr.random.uniform(sizes)]
    a, b = exported(g).run(x=np.zeros(4000, "float32"))
    assert 0 <= a.min() < a.max() < 1
    assert abs(a.mean() - 0.5) < 0.05
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.1


MOVES = {
    "slices": lambda x: [x[1, ::-2, 1:], x[..., -1, 0], x[:, -9::-1], x[:, 5:1:-1, :, 2]],
    "slice by a size": lambda x: x[hr.shape(x)[0] - 1, : hr.shape(x)[3]],
    "views": lambda x: [hr.reshape(x, [hr.shape(x)[0], -1]), hr.squeeze(x[:, :1], 1), x[:, None]],
    "transposes": lambda x: [x.mT, x.T, hr.moveaxis(x, 3, 1)],
    "repeats": lambda x: [hr.tile(x, [1, 2, 1, 1]), hr.broadcast_to(x[:1], [3, 7, 6, 4])],
    "pads": lambda x: [
        hr.pad(x, [(0, 0), (1, 2), (3, 0), (0, 1)], mode=mode)
        for mode in ("constant", "reflect", "symmetric")
    ],
    "joins": lambda x: [hr.concat([x, x * 2], axis=-1), hr.stack([x, -x], axis=1)],
    "splits": lambda x: [*hr.split(x, 2, axis=-1), *hr.split(x, [2, -1], axis=1)],
    "gathers": lambda x: [hr.take(x, [-1, 0], axis=3), hr.gather_nd(x, [[1, 2], [0, 6]])],
    "gather in batches": lambda x: apply(Gather(2, 1), x, x.graph.constant([[0, 5], [2, 2]])),
    "scatters": lambda x: [
        hr.scatter_nd(x, [[1], [0 if mode == "assign" else 1]], x * 2, mode=mode)
        for mode in ("assign", "add", "multiply", "minimum", "maximum")
    ],
    "reductions": lambda x: [
        *(f(x, (1, 2)) for f in (hr.sum, hr.mean, hr.max, hr.min)),
        *(hr.prod(x, -1, keepdims=True), hr.sum(x), hr.sum(x, 0), hr.sum(x, ())),
        *(hr.any(x > 2, 1), hr.all(x > -2, 1), hr.any(x[:, :0] > 0, 1), hr.all(x[:, :0] > 0, 1)),
    ],
    "along an axis": lambda x: [hr.argmax(x, 1), hr.argmin(x, -1), hr.cumulative_sum(x, axis=2)],
    "selection": lambda x: [
        *(hr.argwhere(x > 1), hr.boolean_mask(x, x[:, :, 0, 0] > 0), *hr.top_k(x, 2)),
        *hr.unique(hr.reshape(x, [-1]).astype("int32")),
    ],
    "gradients": lambda x: hr.grad(hr.sum(x[:, 1:3] * hr.take(x, [0, 0], axis=1) + x[:1, :1]), x),
}


@pytest.mark.parametrize("after_pool", [False, True])
@pytest.mark.parametrize("name", MOVES)
def test_structure_in_either_layout(check, name, after_pool):
    check(lambda x: MOVES[name](hr.nn.max_pool(x, 1) if after_pool else x), IMAGE)


def test_ops_of_a_later_opset_raise_it(check):
    model = check(lambda x: [hr.cumulative_prod(x, axis=0), hr.bitcast(x, "int32")], normal(3, 2))
    assert model.model.opset_import[0].version == 26


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching(check, side):
    rows = np.float32([[-1, 0.5, 0.5, np.nan], [0, 1, 2.5, np.inf]])
    check(lambda r, x: hr.searchsorted(r, x, side=side), rows[0], SPECIAL)
    check(lambda r, x: hr.searchsorted(r, x, side=side), rows, np.stack([SPECIAL] * 2))


@pytest.mark.parametrize(
    "moves",
    [
        {"padding": "same", "strides": 2},
        {"padding": "same", "strides": (4, 1)},
        {"padding": "same", "dilations": 2, "strides": 2},
        {"padding": [(2, 0), (1, 1)]},
    ],
)
def test_windows(check, moves):
    pooling = {key: value for key, value in moves.items() if key != "dilations"}

    def build(x):
        y = hr.nn.conv(x, normal(3, 2, 2, 6), groups=2, **moves)
        return [
            *(y, hr.grad(hr.sum(y * y), x), hr.nn.depthwise_conv(x, normal(3, 2, 4, 2), **moves)),
            *(hr.nn.max_pool(x, 3, **pooling), hr.nn.avg_pool(x, 3, **pooling)),
            hr.nn.conv_transpose(x, normal(3, 3, 5, 4), **moves),
        ]

    check(build, IMAGE)


@pytest.mark.parametrize("alignment", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_resizing(check, method, alignment):
    sizes = [(14, 24), (3, 9), (1, 4)]
    check(
        lambda x: [hr.image.resize(x, n, method=method, alignment=alignment) for n in sizes], IMAGE
    )


def test_suppression(check):
    def build(boxes, scores):
        each = hr.image.combined_non_max_suppression(
            boxes[:, :, None], scores, 30, max_per_class=4, iou_threshold=0.1, score_threshold=-0.5
        )
        return [*each, *hr.image.non_max_suppression(boxes[0], scores[0, :, 0], 5)]

    check(build, normal(2, 12, 4), normal(2, 12, 3), open_axes=[0, 1])


def test_strings(check):
    def build(x):
        return [
            *hr.strings.split(x),
            *hr.strings.split(x, ","),
            *hr.strings.split_at_any(x, ", ", skip_empty=True),
            hr.strings.split(x).to_dense(),
            hr.strings.join([x, x], separator="-"),
            hr.strings.regex_match(x, "a.*"),
            hr.strings.lower(x),
            hr.pad(x, [(1, 2)], value="?"),
            hr.equal(x, ""),
        ]

    check(build, WORDS)
    check(build, WORDS[:0])


def test_numbers_as_text(check):
    check(lambda x: hr.strings.to_number(hr.strings.from_number(x)), np.int32([-12, 0, 7]))


def test_tables(check):
    def build(words, numbers):
        def table(*parts):
            return hr.Table(*map(words.graph.constant, parts))

        return [
            table(["", "a b", ""], np.int64([5, 6, 7])).lookup(words, -3),
            table([4, 2], ["four", "two"]).lookup(numbers, "?"),
            table([4, 2], normal(2, 3)).lookup(numbers, [0.0, 1.0, 2.0]),
            table(np.int32([]), np.float32([])).lookup(numbers, 9.0),
        ]

    check(build, WORDS, np.int32([[2, 3], [4, 2]]))


def parts(*numbers):
    return [part for z in numbers for part in (hr.real(z), hr.imag(z))]


@pytest.mark.parametrize("length", [None, 1, 4, 5, 16, 401])
def test_fourier_transforms(check, length):
    def build(x, y):
        z = hr.complex(x, y)
        spectra = hr.fft.fft(z, n=length), hr.fft.ifft(z, n=length)
        return [*parts(*spectra, hr.fft.rfft(x, n=length, axis=0)), hr.fft.irfft(z, n=length)]

    check(build, normal(2, 3, 6), normal(6))


def test_complex_numbers(check):
    def build(x, y):
        z, turn = hr.complex(x, y), x.graph.constant(np.complex64([1j, 2 - 1j, 3]))
        power, _ = hr.scan(lambda w, a: (w * z[0, 0], a), turn[0], y)
        sums = z * hr.conj(turn) - hr.exp(z), -z / turn + x.astype("complex64"), z @ z.T, power
        moved = hr.concat([z, z[::-1]]), hr.sum(z, 0), hr.where(x > 0, z, turn), *hr.unstack(z)
        return [*parts(*sums, *moved), abs(z * 1e30) / 1e30, abs(z * 0), hr.shape(z)]

    check(build, normal(2, 3), normal(3), open_axes=[])


def test_erfc_keeps_its_digits_in_the_tail(exported):
    g, x = hr.Graph(), np.float32([-np.inf, *np.linspace(-4, 9, 131), 50, np.inf, np.nan])
    g.outputs = {"y": hr.erfc(g.placeholder("x", "float32", [None]))}
    (y,) = exported(g).run(x=x)
    np.testing.assert_allclose(y, np.float32([math.erfc(item) for item in x]), rtol=2e-5)
