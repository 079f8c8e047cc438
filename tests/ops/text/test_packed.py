"""The kernels on packed strings, against the NumPy back end, for each layout that a column has."""

import farmhash
import numpy as np
import pytest

import headrace as hr
from headrace.ir.packed import Packed
from headrace.runtime.calls import request_for
from headrace.runtime.plans import limits_for

s = hr.strings
PIECES = [
    b"",
    b" ",
    b"  ",
    b"\t\n",
    b",",
    b"::",
    b":",
    b"a",
    b"Zz",
    b"@[`{",
    b"\0",
    b"\xc3\x89\xff",
]


def texts(random, count):
    rows = (random.choice(len(PIECES), random.integers(0, 6)) for _ in range(count))
    return np.array([b"".join(PIECES[i] for i in row) for row in rows], object)


def layouts(random, count):
    """Objects, a slice of a packed column, and dictionaries smaller and larger than the column."""
    yield texts(random, count)
    whole = Packed.of(texts(random, count + 5))
    yield Packed(whole.offsets[3:-2], whole.data, (count,))
    for entries in (3, 4 * count + 1):
        yield Packed.of(texts(random, entries)).at(random.integers(0, entries, count))


def table(x):
    keys = x.graph.constant([b"a", b"", b"Zz", b"a", b",", b"a\0"])
    return hr.Table(keys, x.graph.constant(np.arange(12.0).reshape(6, 2)))


def count_of(x):
    return hr.shape(x, dtype="int64")[0]


def listed(x):
    rows = x.graph.tensor_list("string", 3, element_shape=[count_of(x)])
    rows = hr.lists.write(hr.lists.write(rows, 0, s.upper(x)), 2, x[::-1])
    whole = hr.lists.write(rows, 1, s.strip(x))
    return [
        *map(hr.lists.stack, (rows, whole)),
        hr.lists.read(rows, 2),
        hr.lists.read(rows, 1),
        hr.lists.concat(whole),
    ]


CASES = {
    "case": lambda x: [s.lower(x), s.upper(x), s.lower(x, unicode=True)],
    "strip": lambda x: [s.strip(x), s.strip(hr.tile(s.strip(x), [3])), s.length(s.strip(x))],
    "hash": lambda x: [s.hash_bucket(x, 1 << 40), s.length(x)],
    "split": lambda x: [part for by in ("", ",", "::", ":::") for part in s.split(x, by)],
    "split at any": lambda x: [
        part
        for by in ("", ", ")
        for skip in (0, 1)
        for part in s.split_at_any(x, by, skip_empty=skip)
    ],
    "join": lambda x: [s.join([x, "-", x[::-1]], "+"), s.join([x[:, None], x[:3]]), s.join([x])],
    "join rows": lambda x: [s.join_rows(s.split(x), "__"), s.join_rows(hr.stack([x, x]), axis=0)],
    "ngrams": lambda x: [
        part
        for order in ("width", "start")
        for widths in ([2], [3, 1, 2], [])
        for part in s.ngrams(s.split_at_any(x, ""), widths, order=order)
    ],
    "equal": lambda x: [hr.equal(x, "a"), hr.equal(x[:, None], x), hr.not_equal(x, s.strip(x))],
    "where": lambda x: [
        hr.where(hr.equal(x, ""), "none", x),
        hr.where(s.length(x) > 2, x, x[::-1]),
    ],
    "moves": lambda x: [
        hr.concat([x, s.upper(x), x[:1]]),
        hr.pad(x[:, None], [[1, 0], [0, 2]]).T,
        hr.reshape(hr.tile(x, [2]), [2, -1])[1],
        hr.take(hr.concat([x, ["last"]]), -1),
        hr.boolean_mask(x, s.length(x) < 2),
        s.split(x).to_dense("?"),
    ],
    "slices": lambda x: [
        part
        for cut in (x[2:], x[-5:-1], x[4:2], x[70:], x[:99], x[count_of(x) // 2 :])
        for part in (cut, s.upper(cut), hr.concat([cut, x]))
    ],
    "unique": lambda x: [*hr.unique(x), *hr.unique(hr.tile(s.length(x), [2]), dtype="int32")],
    "lookup": lambda x: [
        table(x).lookup(x, [-1, -2]),
        hr.Table.of_positions(x).lookup(s.strip(x), -1),
        hr.Table(s.length(x), x).lookup(
            x.graph.constant(np.arange(64, dtype="i4").reshape(8, 8)), "?"
        ),
    ],
    "padding": lambda x: [
        hr.equal(hr.concat([x, ["a"] * 50]), "a"),
        hr.equal("a", s.join_rows(x[None])[0]),
    ],
    "lists": listed,
    "loop": lambda x: hr.while_loop(
        lambda i, text: i < count_of(x),
        lambda i, text: (i + 1, s.join([text, s.strip(x[i])])),
        (count_of(x) * 0, x.graph.constant("")),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_kernels_agree_with_the_plain_ones(name):
    g = hr.Graph()
    x = g.placeholder("x", "string", [None])
    fetches, random = list(CASES[name](x)), np.random.default_rng(0)
    for count in (0, 1, 7, 60):
        for column in layouts(random, count):
            wanted = g.run({x: column}, fetches, backend="numpy")
            for got, answer in zip(g.run({x: column}, fetches), wanted, strict=True):
                np.testing.assert_array_equal(got, answer, strict=True)


def test_generated_fingerprints_are_farmhashs_at_every_length():
    random = np.random.default_rng(1)
    strings = [random.bytes(length) for length in (*range(270), 1000, 4096)]
    g = hr.Graph()
    hashes = g.run({"x": strings}, s.fingerprint(g.placeholder("x", "string", [None])))
    assert hashes.tolist() == [farmhash.Fingerprint64(text) for text in strings]


def run_packed(feeds, fetches, backend="native"):
    """As a pass of `hr.prep` runs a graph. NumPy gives its strings as objects."""
    request, arrays = request_for(list(feeds), list(feeds.values()), fetches, False)
    plan = fetches[0].graph.session.plans.prepared(request, backend)
    values = plan.run_packed(arrays, limits_for(None, None))
    return [Packed.of(x) if isinstance(x, np.ndarray) and x.dtype == object else x for x in values]


def test_the_hot_ops_make_no_object_for_a_string(monkeypatch):
    g = hr.Graph()
    x = g.placeholder("x", "string", [None])
    words = s.split(s.lower(s.strip(hr.where(hr.equal(x, ""), "None", x))))
    grams = s.ngrams(words, [1, 2]).values
    fetches = [
        hr.unique(grams)[0],
        hr.Table.of_positions(g.constant(["b", "a b"])).lookup(grams, 9),
    ]
    with monkeypatch.context() as patch:
        patch.delattr(Packed, "objects")
        distinct, ids = run_packed({x: Packed.of(np.array([b" A b", b"", b"B"], object))}, fetches)
    assert distinct.objects.tolist() == [b"a", b"b", b"a b", b"none"]
    assert ids.tolist() == [9, 0, 1, 9, 0]


@pytest.mark.parametrize("kind", ["string", "large_string", "binary", "dictionary"])
@pytest.mark.parametrize("rows", [slice(None), slice(1, 3), slice(0)])
def test_arrow_columns_go_in_and_out(kind, rows, backend):
    pa = pytest.importorskip("pyarrow")
    array = pa.array(["é", "Ab", "", "Ab"])
    array = (array.dictionary_encode() if kind == "dictionary" else array.cast(kind))[rows]
    g = hr.Graph()
    x = g.placeholder("x", "string", [None])
    (result,) = run_packed({x: Packed.from_arrow(array)}, [s.lower(x)], backend=backend)
    assert result.to_arrow().to_pylist() == ["é".encode(), b"ab", b"", b"ab"][rows]


def test_a_result_is_the_callers_own(backend):
    g = hr.Graph()
    y = s.upper(g.placeholder("x", "string", [1]))
    f = g.function("x", [y, y], backend=backend)
    first, second = f(np.array([b"a"], object))
    first[0] = b"changed"
    assert second.tolist() == [b"A"]


def test_a_fetched_list_holds_arrays():
    g = hr.Graph()
    rows = hr.lists.write(
        g.tensor_list("string", 1), 0, s.upper(g.placeholder("x", "string", [60]))
    )
    (row,) = g.run({"x": ["a"] * 60}, rows)
    assert row.tolist() == [b"A"] * 60
