"""`hr.edit.quantize`, which runs the graph on data to calibrate it, and then edits it."""
