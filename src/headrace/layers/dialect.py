"""The library, version and back end whose meaning a layer has."""

from __future__ import annotations

from typing import NamedTuple

from headrace.errors import UnsupportedError

NEEDS_VERSION = (
    "the versions of Keras 3 differ here, and the JSON does not say which one wrote it. Add that "
    'version\'s number as a key at the top of the JSON, as in {"keras_version": "3.16.0", ...}'
)


class Dialect(NamedTuple):
    """The Keras version and back end that a layer follows: by default 3. TF.js counts as 2."""

    version: tuple[int, ...] = (3, 99)
    tfjs: bool = False
    multi_backend: bool = False
    """The separate package of Keras up to 2.3, as opposed to the tf.keras of the same number."""
    backend: str = "tensorflow"
    until: tuple[int, ...] | None = None
    """If the file states no version: it is one from `version` up to, but not including, this."""
    tensorflow_1: bool = False
    """The tf.keras of TensorFlow 1, whose last version number TensorFlow 2.0 and 2.1 kept."""

    @property
    def keras3(self) -> bool:
        return self.version >= (3,) and not self.tfjs

    @property
    def theano(self) -> bool:
        return self.backend == "theano"

    @property
    def may_be_tf_2_3(self) -> bool:
        """The tf.keras of both TensorFlow 2.3 and 2.4 calls itself 2.4.0."""
        return self.version == (2, 4, 0)

    def can_tell(self, *version: int) -> bool:
        """Whether it is known on which side of this version the file's lies."""
        return self.until is None or not self.version < version < self.until

    def since(self, *version: int) -> bool:
        """Whether the file's version is at least this one. Ask only if a result depends on it."""
        if not self.can_tell(*version):
            raise UnsupportedError(NEEDS_VERSION)
        return self.version >= version
