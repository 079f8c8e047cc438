"""Puts new values in a copy of a model's files. All else in them stays as it was."""
