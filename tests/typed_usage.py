"""A user's program for mypy, which `make lint` runs on it. An `ignore` that is not needed fails."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, assert_type

from numpy.typing import NDArray

import headrace as hr


def layers(x: hr.Tensor) -> None:
    assert_type(hr.layers.dense(x, 8, activation="relu", name="hidden"), hr.Tensor)
    assert_type(hr.layers.conv(x, 8, 3, kernel_initializer="he_normal"), hr.Tensor)
    assert_type(hr.layers.lstm(x, 8, return_sequences=True), hr.Tensor)
    assert_type(hr.layers.lstm(x, 8, return_state=True), tuple[hr.Tensor, ...])
    assert_type(x.reshape(-1, 4).sum(0, keepdims=True), hr.Tensor)
    hr.layers.dense(x, "8")  # type: ignore[arg-type]
    hr.layers.dense(x, 8, activaton="relu")  # type: ignore[call-arg]


def wrappers(x: hr.Tensor, rows: hr.Ragged, several: Callable[..., tuple[hr.Tensor, ...]]) -> None:
    dense, lstm = partial(hr.layers.dense, units=8), partial(hr.layers.lstm, units=8)
    assert_type(hr.layers.bidirectional(x, lstm), hr.Tensor)
    assert_type(hr.layers.bidirectional(x, lstm, merge_mode=None), tuple[hr.Tensor, ...])
    assert_type(hr.layers.time_distributed(x, hr.layers.flatten), hr.Tensor)
    assert_type(hr.layers.time_distributed(x, several), tuple[hr.Tensor, ...])
    assert_type(hr.layers.spectral_normalization(x, dense), hr.Tensor)
    assert_type(hr.layers.feature_space([x], {"a": dense}), hr.Tensor)
    assert_type(
        hr.layers.feature_space([x], {"a": dense}, output_mode="dict"), tuple[hr.Tensor, ...]
    )
    assert_type(hr.layers.embedding(x, 10, 4), hr.Tensor)
    assert_type(hr.layers.embedding(rows, 10, 4), hr.Ragged)


def running(g: hr.Graph, x: hr.Tensor, feeds: dict[str, float]) -> None:
    assert_type(g.run(feeds), dict[str, NDArray[Any]])
    assert_type(g.run(feeds, hr.ALL), dict[str, NDArray[Any]])
    assert_type(g.run(feeds, "y", threads=2), NDArray[Any])
    assert_type(g.run(fetches=x), NDArray[Any])
    assert_type(g.run(feeds, [x, x]), list[NDArray[Any]])
    g.run(feeds, thread=2)  # type: ignore[call-overload]


def predicting(g: hr.Graph, x: hr.Tensor) -> None:
    assert_type(hr.predict(g, "rows.csv"), dict[str, Any])
    assert_type(hr.predict(g, "rows.csv", x, batch_size=8), NDArray[Any])
    assert_type(hr.predict(g, "rows.csv", ["a", "b"]), list[NDArray[Any]])
    assert_type(hr.predict(g, "rows.csv", x, keep="id"), dict[str, Any])
    assert_type(hr.predict(g, "rows.csv", x, by_batch=True), Iterator[NDArray[Any]])
