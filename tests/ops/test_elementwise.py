"""The elementwise functions and operators, against NumPy and SciPy."""

import operator

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import headrace as hr
from comparing import assert_builds, assert_same, computed, floats, integers

SPECIAL = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -7, 30, np.inf, -np.inf, np.nan], "f")
EXTREME = np.array([0, 1, -1, 2, -2, 7, -7, 2**31 - 1, -(2**31)], np.int32)

NAMED_AS_IN_NUMPY = """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite
isinf isnan log log1p negative reciprocal round sign sin sinh sqrt square tan tanh""".split()  # noqa: SIM905
UNARY = {name: getattr(np, name) for name in NAMED_AS_IN_NUMPY} | {
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "sigmoid": scipy.special.expit,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
ON_ALL_NUMBERS = ["add", "subtract", "multiply", "maximum", "minimum", "remainder", "fmod"]
BINARY = {name: getattr(np, name) for name in [*ON_ALL_NUMBERS, *COMPARISONS]} | {
    "divide": np.divide,
    "atan2": np.atan2,
    "pow": np.pow,
    "floor_divide": lambda a, b: np.floor(a / b),
    "truncate_divide": lambda a, b: np.trunc(a / b),
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions_keep_nan_and_infinity(backend, name):
    x = np.concatenate([SPECIAL, floats(24)])
    assert_builds(backend, getattr(hr, name), UNARY[name](x), x)


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions_on_all_pairs_of_special_values(backend, name):
    a, b = SPECIAL[:, None], SPECIAL
    assert_builds(backend, getattr(hr, name), BINARY[name](a, b), a, b)


@pytest.mark.parametrize("name", [*ON_ALL_NUMBERS, *COMPARISONS, "floor_divide"])
def test_integers_wrap_and_divide_by_zero_as_in_numpy(backend, name):
    a, b = EXTREME[:, None], EXTREME
    assert_same(computed(backend, getattr(hr, name), a, b), getattr(np, name)(a, b))


def test_truncating_division_of_integers(backend):
    quotients = [[int(a / b) if b else 0 for b in EXTREME.tolist()] for a in EXTREME.tolist()]
    result = computed(backend, hr.truncate_divide, EXTREME[:, None], EXTREME)
    assert_same(result, np.array(quotients).astype(np.int32))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_arithmetic_in_each_integer_dtype(backend, dtype):
    def formula(a, b):
        return (a * b + a) // b - a % b

    limits = np.iinfo(dtype)
    a = np.array([limits.min, limits.max, 0, 1, 5, 100], dtype)[:, None]
    b = np.array([-1, 0, 1, 3]).astype(dtype)
    assert_same(computed(backend, formula, a, b), formula(a, b))


@pytest.mark.parametrize("name", ["abs", "negative", "sign", "square", "floor", "ceil", "round"])
def test_unary_functions_of_integers(backend, name):
    expected = EXTREME if name in ("floor", "ceil") else UNARY[name](EXTREME)
    assert_same(computed(backend, getattr(hr, name), EXTREME), expected)


def test_integer_powers(backend):
    a, b = integers(5, 1), np.arange(4, dtype=np.int32)
    assert_same(computed(backend, hr.pow, a, b), a**b)
    with pytest.raises(hr.RunError, match="negative"):
        computed(backend, hr.pow, a, -b)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_floats(backend, dtype):
    x = floats(19, dtype=dtype)
    expected = (np.tanh(x.astype(np.float64)) * 2 + x.astype(np.float64)).astype(dtype)
    assert_same(computed(backend, lambda x: hr.tanh(x) * 2 + x, x), expected)


def test_complex_numbers(backend):
    z = (floats(5) + 1j * floats(1, 5)[0]).astype(np.complex64)
    expected = z.real, z.imag, np.abs(z), z * z + 1j
    assert_builds(backend, lambda z: (hr.real(z), hr.imag(z), abs(z), z * z + 1j), expected, z)


def test_logic(backend):
    def formulas(a, b):
        return a & b, a | b, a ^ b, ~a

    a, b = np.array([[False], [True]]), np.array([False, True])
    assert_builds(backend, formulas, formulas(a, b), a, b)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge"]
)
def test_operators_take_numbers_and_arrays_on_either_side(backend, name):
    def formulas(x):
        return apply(x, 2), apply(2, x), apply(other, x)

    apply, x, other = getattr(operator, name), np.array([0.5, 2, 3], "f"), np.array([4, 2, 1], "f")
    for result, expected in zip(computed(backend, formulas, x), formulas(x), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((3, 1, 5), (4, 1)),
        ((2, 3), ()),
        ((1, 1), (2, 3)),
        ((0, 3), (1, 3)),
        ((2, 0), (1,)),
    ],
)
def test_broadcasting(backend, left, right):
    a, b = floats(*left), floats(*right) + 1
    assert_builds(backend, hr.subtract, a - b, a, b)


def test_one_plan_serves_sizes_that_broadcast_in_some_runs_only(backend):
    g = hr.Graph()
    f = g.function(
        None, g.placeholder("a", shape=[None]) - g.placeholder("b", shape=[None]), backend=backend
    )
    for left, right in [(5, 5), (1, 5), (5, 1), (1, 1), (0, 1)]:
        assert_same(f(floats(left), floats(right) * 2), floats(left) - floats(right) * 2)
    with pytest.raises(hr.ShapeError, match=r"\[2\] and \[3\] do not broadcast"):
        f(floats(2), floats(3))


def test_where_and_clip(backend):
    def formulas(xp, x, y):
        return (
            xp.where(x > 0, x, y),
            xp.where(x > 0, 1.0, y),
            xp.clip(x, -1, 2),
            xp.clip(x, None, 2),
            xp.clip(x, y, None),
        )

    x, y = SPECIAL, floats(2, 1)
    assert_builds(backend, lambda x, y: formulas(hr, x, y), formulas(np, x, y), x, y)


@pytest.mark.parametrize("source", ["bool", "uint8", "int32", "int64", "float32", "float64"])
def test_casts(backend, source):
    x = np.array([0, 1, 2.9, 100.5, 127]).astype(source)
    targets = ["bool", "int8", "uint32", "int64", "float16", "float32", "float64"]
    results = computed(backend, lambda x: [x.astype(dtype) for dtype in targets], x)
    for result, dtype in zip(results, targets, strict=True):
        assert_same(result, x.astype(dtype))


def test_floats_beyond_an_integer_dtype_give_its_lowest_value(backend):
    x = np.array([-2.9, np.nan, np.inf, -np.inf, 3e9], "f")
    expected = np.array([-2, *[-(2**31)] * 4], np.int32)
    assert_same(computed(backend, lambda x: x.astype("int32"), x), expected)


def test_strings_are_compared_and_chosen(backend):
    g = hr.Graph()
    words = g.placeholder("words", "string", [None])
    chosen = hr.where(hr.equal(words, "é"), "accent", words)
    assert g.run({words: ["a", "é", b"\0"]}, chosen, backend=backend).tolist() == [
        b"a",
        b"accent",
        b"\0",
    ]
