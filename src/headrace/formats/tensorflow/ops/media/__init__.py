"""Converters of the ops on images and audio."""
