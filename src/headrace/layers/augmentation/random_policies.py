"""Layers that apply several of the others."""

from __future__ import annotations

import functools
from typing import Any

from headrace.functional import random
from headrace.functional.control import switch
from headrace.functional.tensor import Tensor
from headrace.layers.augmentation.drawing import (
    BYTES,
    COMMON,
    Range,
    augmented,
    seed_of_part,
    span,
)
from headrace.layers.images import Factor
from headrace.layers.registry import LAYERS, layer
from headrace.layers.site import Site


@layer("RandomColorJitter", ignoring=COMMON)
def random_color_jitter(
    site: Site,
    x: Tensor,
    *,
    brightness_factor: Factor | None = None,
    contrast_factor: Factor | None = None,
    saturation_factor: Factor | None = None,
    hue_factor: Factor | None = None,
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Changes the brightness, contrast, saturation and hue in turn."""

    def changed(x: Tensor) -> Tensor:
        factors = {
            "RandomBrightness": brightness_factor,
            "RandomContrast": contrast_factor,
            "RandomSaturation": saturation_factor,
            "RandomHue": hue_factor,
        }
        for part, (kind, factor) in enumerate(factors.items()):
            if factor is not None:
                x = _applied(
                    site, x, kind, factor, value_range=value_range, seed=seed_of_part(seed, part)
                )
        return x

    return augmented(site, x, data_format, changed)


@layer("RandAugment", ignoring=COMMON)
def rand_augment(
    site: Site,
    x: Tensor,
    *,
    num_ops: int = 2,
    factor: Factor = 0.5,
    interpolation: str = "bilinear",
    value_range: Range = BYTES,
    seed: int | None = None,
    data_format: str = "channels_last",
) -> Tensor:
    """Applies `num_ops` layers that are drawn for the whole batch."""

    def changed(x: Tensor) -> Tensor:
        policy = _policy(span(factor), value_range, interpolation, seed)
        picks = random.integers([num_ops], 0, len(policy), seed=seed, graph=x.graph)
        for pick in picks:
            x = switch(
                pick,
                [
                    functools.partial(_applied, site, x, kind, *factors, **options)
                    for kind, factors, options in policy
                ],
            )
        return x

    return augmented(site, x, data_format, changed)


def _policy(
    factor: Range, value_range: Range, interpolation: str, seed: int | None
) -> list[tuple[str, list[Factor], dict[str, Any]]]:
    """RandAugment's layers, each with its arguments."""
    warp, tone = {"interpolation": interpolation}, {"value_range": value_range}
    drawing: list[tuple[str, list[Factor], dict[str, Any]]] = [
        ("RandomShear", [factor, factor], warp),
        ("RandomTranslation", [factor, factor], warp),
        ("RandomRotation", [factor], warp),
        ("RandomBrightness", [factor], tone),
        ("RandomColorDegeneration", [factor], tone),
        ("RandomContrast", [factor], tone),
        ("RandomSharpness", [factor], tone),
        ("RandomPosterization", [max(1, int(8 * factor[1]))], tone),
        ("Solarization", [factor, factor], tone),
    ]
    seeded = [
        (kind, factors, {**options, "seed": seed_of_part(seed, part)})
        for part, (kind, factors, options) in enumerate(drawing, 1)
    ]
    return [*seeded, ("AutoContrast", [], tone), ("Equalization", [], tone)]


def _applied(site: Site, x: Tensor, kind: str, *factors: Factor, **options: Any) -> Tensor:
    y: Tensor = LAYERS[kind](site, x, *factors, **options)
    return y
