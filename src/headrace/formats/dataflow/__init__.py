"""Flat graphs with control edges, Switch, Merge and frames, as TensorFlow and SameDiff have."""
