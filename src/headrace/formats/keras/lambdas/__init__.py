"""Lambda layers, read as data: marshalled bytes, then instructions, a syntax tree and nodes."""
