"""The lowering rule of each op, by family."""
