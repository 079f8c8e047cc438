"""Ops that slide a window over the middle axes of [batch, ..., channels], and their VJPs."""
