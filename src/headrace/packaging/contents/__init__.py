"""Files that are copied into each package. They need only NumPy, or nothing at all."""
