"""Keras models in .h5 and .keras files, and TF.js layers models."""
