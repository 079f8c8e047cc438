"""Branches, loops, assertions, and the ops that steer a gradient or a fit."""
