"""Marks for tests that only some systems can run."""

import os

import pytest

needs_posix = pytest.mark.skipif(
    os.name != "posix", reason="it needs fork, signals, modes or links"
)
