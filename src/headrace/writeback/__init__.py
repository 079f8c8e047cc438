"""`g.save(path, like=source)`: a copy of the source, with the graph's present weights."""
