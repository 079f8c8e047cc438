"""Keras's image layers that change their input in training, and do nothing at inference.

Each follows Keras's arithmetic, including where that differs from what Keras documents.
"""

from headrace.layers.augmentation import (  # noqa: F401 - they register their layers
    inference_only,
    random_colours,
    random_pixels,
    random_policies,
    random_tones,
)
