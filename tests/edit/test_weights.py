"""Which constants `unfreeze` takes for weights. Their names tell it nothing."""

import numpy as np
import pytest
from scipy import fft, signal

import headrace as hr


class Model:
    """Builds a frozen graph, and remembers which constants are to count as weights."""

    def __init__(self):
        self.graph, self.weights, self._random = hr.Graph(), set(), np.random.default_rng(0)

    def fixed(self, values):
        return self.graph.constant(np.float32(values))

    def learnt(self, *shape, levels=None):
        values = self._random.normal(size=shape)
        x = self.fixed(np.round(values * levels) / levels if levels else values)
        self.weights.add(x)
        return x

    def noise(self, *shape):
        return self.fixed(self._random.uniform(1, 2, shape))

    def dense(self, x, width):
        return x @ self.learnt(x.shape[-1], width) + self.learnt(width)

    def check(self, *outputs):
        self.graph.outputs = list(outputs)
        assert set(hr.edit.unfreeze(self.graph).values()) == self.weights


def test_a_detector_keeps_its_anchors():
    m = Model()
    image = m.graph.placeholder("x", "float32", [None, 8, 8, 3])
    image = image * m.fixed(1 / np.array([0.229, 0.224, 0.225])) + m.fixed([-0.5, -0.5, -0.4])
    maps = hr.nn.conv(image, m.learnt(1, 1, 3, 8, levels=2)) + m.learnt(8)
    codes = hr.reshape(maps, [-1, 128, 4]) * m.fixed([0.1, 0.1, 0.2, 0.2])
    rows = codes[..., 0] * m.fixed(np.tile([0.13, 0.271828], 64))
    rows += m.fixed(np.repeat(np.arange(8) / 7, 16))
    tiled = hr.exp(codes[..., 2]) * hr.tile(m.noise(2), [64])
    chosen = hr.take(m.fixed(np.repeat(np.arange(8), 16)), hr.argmax(rows, axis=1), axis=0)
    m.check(rows, tiled, chosen, codes * m.noise(128, 4) + m.noise(1, 128, 4))


TIMES = np.arange(64)
BANKS = {
    "fourier": np.cos(np.outer(TIMES, range(1, 9)) * np.pi / 32 + 1) * np.hanning(64)[:, None],
    "cosines": fft.dct(np.eye(64), axis=0),
    "triangles": np.maximum(1 - abs(TIMES[:, None] - np.geomspace(4, 55, 8)) / 3, 0),
    "low pass": signal.minimum_phase(signal.firwin(127, 0.3, window="blackmanharris"))[:, None],
}


@pytest.mark.parametrize("bank", BANKS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_front_end_keeps_its_window_and_filters(bank, dtype):
    m = Model()
    frames = m.graph.placeholder("x", "float32", [None, 64]) * m.fixed(np.hanning(64))
    filters = m.fixed(BANKS[bank].astype(dtype))
    bands = frames @ filters + m.fixed(np.zeros(filters.shape[1]))
    m.check(m.dense(hr.log(abs(bands)), 40) @ m.learnt(40, 64, levels=1))


@pytest.mark.parametrize("across", [[1, 2, 1], [1, 0, -1]], ids=["blur", "Sobel"])
def test_a_symmetric_filter_stays_frozen_between_layers(across):
    m = Model()
    x = hr.nn.conv(m.graph.placeholder("x", "float32", [None, 8, 8, 3]), m.learnt(3, 3, 3, 1))
    x = hr.nn.conv(x, m.fixed(np.outer([1, 2, 1], across)[..., None, None]))
    m.check(hr.nn.conv(x, m.learnt(3, 3, 1, 2)))


def test_a_transformer_trains_its_tokens_and_positions_but_no_mask_or_sinusoid():
    m = Model()
    x = hr.take(m.learnt(50, 8), m.graph.placeholder("ids", "int32", [1, 39]), axis=0)
    x = hr.concat([m.learnt(1, 1, 8), x], axis=1) + m.learnt(1, 64, 8)[:, :40]
    x += m.fixed(np.sin(np.arange(40)[:, None] / 100 ** (np.arange(8) / 8)))
    scores = m.dense(x, 8) @ m.dense(x, 8).mT + m.fixed(np.triu(np.full((40, 40), -1e9), 1))
    x = x + hr.nn.softmax(scores) @ m.dense(x, 8)
    m.check(hr.nn.layer_norm(x, scale=m.learnt(8), offset=m.learnt(8)))


def test_a_norm_in_training_keeps_its_moving_averages():
    m = Model()
    x = m.dense(m.graph.placeholder("x", "float32", [None, 3]), 6)
    mean = hr.mean(x, 0)
    gain = hr.rsqrt(hr.mean((x - mean) ** 2, 0)) * m.learnt(6)
    m.check(x * gain + (m.learnt(6) - mean * gain), m.noise(6) * 0.9 + mean * 0.1)


def test_a_last_norm_may_be_wider_than_its_layers():
    m = Model()
    x = m.graph.placeholder("x", "float32", [None, 3])
    m.check(hr.concat([m.dense(x, 4), m.dense(x, 5)], axis=1) * m.learnt(9) + m.learnt(9))
