"""The reference back end, which users call "numpy"."""
