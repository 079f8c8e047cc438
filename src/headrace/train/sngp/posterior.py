"""Sets a Gaussian-process head's length scale, covariance and familiar variance from the data."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.data.source import Source
from headrace.data.splitting import Share
from headrace.errors import DataError
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.model import Graph
from headrace.ops.state.variables import storage_of
from headrace.train.inference.predict import predict
from headrace.train.losses.parts import factors_of
from headrace.train.sngp.heads import Parts

CURVATURE = 0.5
"""The most that a softmax's cross-entropy can have. Each row counts with it, since with its own a
row that is fitted well would count for nothing, and stay as uncertain as one never seen."""

_SAMPLE_ROWS = 1024
_BLOCK_ROWS = 2048
_NEIGHBOURS = 1.5  # the least length scale, in distances to the nearest row
_FAMILIAR = 0.9  # the share of familiar rows whose logits are not damped


@dataclass
class Posteriors:
    """Some heads, and how to run their graph over the training data."""

    graph: Graph
    heads: list[Parts]
    source: Source
    batch_size: int | None
    columns: Mapping[str, Key] | None
    backend: str
    threads: int | None

    def set_length_scales(self, passes_between: int = 0) -> None:
        """Before training, and only the first time, since the weights depend on the scale."""
        unset = [x for x in self.heads if "from_data" in storage_of(x.length_scale).settings]
        self.source.require_passes(len(unset) + passes_between + len(self.heads))
        for head in unset:
            rows, sample = self.source.rows or 0, self.source
            if rows > _SAMPLE_ROWS:  # from all over the data
                sample = sample.share(Share(_SAMPLE_ROWS / rows, 0, held_out=True))
            with self._values(head.features, sample) as batches:
                features = next(_blocks(batches, _SAMPLE_ROWS))[:_SAMPLE_ROWS]
            self.graph.set_value(head.length_scale, _length_scale(features, head))
            storage_of(head.length_scale).settings = {}

    def set_covariances(self, losses: Collection[Tensor]) -> None:
        """After training, with the final weights, and from the rows that the losses count."""
        for head in self.heads:
            products = (x for node in head.basis.readers for x in node.outputs)
            factors = [x for y in products for x in factors_of(self.graph, losses, y)]
            with self._values([head.basis, *factors], self.source) as batches:
                set_covariance(self.graph, head, (_counted(*values) for values in batches))

    def _values(self, fetches: Tensor | list[Tensor], source: Source) -> contextlib.closing[Any]:
        batches = predict(
            self.graph,
            source,
            fetches,
            batch_size=self.batch_size,
            by_batch=True,
            columns=self.columns,
            backend=self.backend,
            threads=self.threads,
        )
        return contextlib.closing(batches)


def _counted(basis: Array, *factors: Array) -> Array:
    """The basis, with zeros in the rows that a mask or a weight leaves out."""
    for factor in factors:
        counts = np.any(factor, tuple(range(1, factor.ndim)))
        basis = np.where(counts[..., None], basis, 0)
    return basis


def _length_scale(features: Array, head: Parts) -> float:
    """Half the median distance between rows, or more if even the nearest are about that far."""
    x = _finite(features, head).astype(np.float64)
    x -= x.mean(0)
    norms = np.square(x).sum(1)
    squares = norms[:, None] + norms - 2 * x @ x.T
    apart = squares > 1e-12 * norms.mean()  # repeated rows tell nothing of the spread
    if not apart.any():
        raise DataError(
            f"'{head.features.name}' is the same in all {len(x)} rows, so they give no length "
            "scale. Give rows that differ, or state one, as in hr.sngp.head(..., length_scale=1)."
        )
    usual = np.sqrt(np.median(squares[np.triu(apart, 1)]))
    nearest = np.sqrt(np.median(squares.min(1, where=apart, initial=squares.max())))
    return float(max(usual / 2, _NEIGHBOURS * nearest))


def set_covariance(graph: Graph, head: Parts, bases: Iterable[Array]) -> None:
    """From the prior and one pass, so no row is counted twice however often this is done."""
    precision = np.eye(len(storage_of(head.root).value))
    random, sample, keys = np.random.default_rng(0), precision[:0], np.zeros(0)
    for block in _blocks(bases, _BLOCK_ROWS):
        basis = _finite(block, head).astype(np.float64)
        precision += CURVATURE * (basis.T @ basis)
        # A reservoir sample of the rows that count.
        sample = np.concatenate([sample, basis[basis.any(1)]])
        keys = np.concatenate([keys, random.random(len(sample) - len(keys))])
        kept = np.argsort(keys)[: _SAMPLE_ROWS // 4]
        sample, keys = sample[kept], keys[kept]
    graph.set_value(head.root, root := _inverse_of_lower(np.linalg.cholesky(precision)).T)
    if (calibration := graph.ir.metadata.calibrations.get(head.root)) and len(sample):
        seen = np.square(sample @ root).sum(1)
        left_out = seen / (1 - CURVATURE * seen)  # by the Sherman-Morrison formula
        graph.set_value(calibration.familiar, np.quantile(left_out, _FAMILIAR))


def _inverse_of_lower(lower: Array) -> Array:
    """By halves. NumPy's `inv` ignores the zeros, and takes several times as long."""
    if (size := len(lower)) <= 64:
        return np.linalg.inv(lower)
    half, inverse = size // 2, np.zeros_like(lower)
    first = inverse[:half, :half] = _inverse_of_lower(lower[:half, :half])
    second = inverse[half:, half:] = _inverse_of_lower(lower[half:, half:])
    inverse[half:, :half] = -second @ (lower[half:, :half] @ first)
    return inverse


def _blocks(batches: Iterable[Array], rows: int) -> Iterator[Array]:
    held: list[Array] = []
    for batch in batches:
        held.append(batch)
        if len(held) * len(batch) >= rows:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)


def _finite(values: Array, head: Parts) -> Array:
    if not np.isfinite(values).all():
        raise DataError(f"'{head.features.name}' is NaN or infinite for some rows of the data.")
    return values
