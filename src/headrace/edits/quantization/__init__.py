"""Between a float graph and a quantised one, in both directions."""
