"""Files of weights without an architecture, for `hr.edit.load_weights`."""
