"""Ops on images and boxes: resizing, non-max suppression and codecs."""
