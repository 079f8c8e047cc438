"""Values, nodes, types, names and traversal. Knows no particular op."""
