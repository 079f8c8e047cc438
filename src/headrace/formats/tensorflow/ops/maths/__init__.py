"""Converters of elementwise maths, reductions, linear algebra and transforms."""
