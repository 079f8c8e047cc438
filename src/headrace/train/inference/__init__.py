"""Passes of a graph over data that change nothing: `hr.evaluate` and `hr.predict`."""
