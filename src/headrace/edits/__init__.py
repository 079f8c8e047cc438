"""The edits: graph in, graph out. None of them runs the graph. `hr.edit` has the public names."""
