"""Steps that differ only in a number or a size share their code."""

import numpy as np
import pytest

import headrace as hr
from comparing import floats
from headrace.backends.cpu.lowering import general_kernels
from headrace.backends.cpu.vm.builder import ProgramBuilder


@pytest.fixture
def kernel_counts(monkeypatch):
    counts, finish = [], ProgramBuilder.finish

    def counting(self, *arguments):
        counts.append(len(self._kernels))
        return finish(self, *arguments)

    monkeypatch.setattr(ProgramBuilder, "finish", counting)
    return counts


PARTS = {
    "scaled": lambda x, i: x * (i + 2.0),
    "standardised": lambda x, i: (x - (i + 0.5)) / (i + 3.0),
    "compared": lambda x, i: (x * 9 < i - 15.5).astype("float32"),
    "squared": lambda x, i: (x + (i + 1.0)) ** 2,
}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_parts_with_numbers_of_their_own(kernel_counts, part):
    g, values = hr.Graph(), [floats(3, 8) for _ in range(30)]
    feeds = {g.placeholder(f"x{i}", "float32", [None, 8]): x for i, x in enumerate(values)}
    y = hr.concat([part(x, i) for i, x in enumerate(feeds)], axis=1)
    expected = np.concatenate([part(x, i) for i, x in enumerate(values)], axis=1)
    np.testing.assert_allclose(g.run(feeds, y), expected, rtol=1e-6, atol=1e-6)
    assert max(kernel_counts) <= 6


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("batch", "dtype"), [(None, "float32"), (9, "bool"), (9, "int64")])
def test_parts_with_widths_of_their_own(kernel_counts, axis, batch, dtype):
    g, feeds = hr.Graph(), {}
    for width in (*range(40), 4097):
        shape, declared = [9, 9, 3], [batch, batch, 3]
        shape[axis] = declared[axis] = width
        feeds[g.placeholder(f"x{width}", dtype, declared)] = (
            (floats(*shape) * 2).round().astype(dtype)
        )
    result = g.run(feeds, hr.concat(list(feeds), axis=axis))
    np.testing.assert_array_equal(result, np.concatenate(list(feeds.values()), axis=axis))
    assert max(kernel_counts) <= 8


WIDE = {
    "elementwise": lambda x, w: hr.tanh(x * w[:, 0]),
    "transposed": lambda x, w: hr.permute_dims(w + x[0, 0], [1, 0]),
    "columns summed": lambda x, w: hr.mean(x * x, axis=0),
    "all summed": lambda x, w: hr.sum(w * x[0, 0]),
    "product": lambda x, w: hr.nn.relu(x @ w),
    "product by a tensor": lambda x, w: x @ (w * x[0, 0]),
}


@pytest.mark.parametrize("layer", WIDE.values(), ids=WIDE)
def test_layers_with_widths_of_their_own(kernel_counts, monkeypatch, layer):
    monkeypatch.setattr(general_kernels, "_FEW_KERNELS", 0)
    g, widths = hr.Graph(), range(128, 449, 32)
    feeds = {g.placeholder(f"x{n}", "float32", [None, n]): floats(13, n) for n in widths}
    fetches = [layer(x, g.constant(floats(x.shape[1], 16))) for x in feeds]
    for got, want in zip(
        g.run(feeds, fetches), g.run(feeds, fetches, backend="numpy"), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
    assert max(kernel_counts) < len(widths)


def test_an_optimiser_has_one_kernel_for_variables_of_all_sizes(kernel_counts):
    def fitted(count):
        g = hr.Graph()
        weights = [g.variable(f"w{i}", np.ones((i + 1, 128), "float32")) for i in range(count)]
        loss = sum(hr.sum(w * w) for w in weights) * g.placeholder("x", "float32", [])
        hr.fit_batch(g, {"x": np.float32(1)}, loss=loss, optimizer=hr.optim.SGD(0.25))
        assert all((w.value == 0.5).all() for w in weights)
        return kernel_counts[-1]

    assert fitted(2) == fitted(6)
