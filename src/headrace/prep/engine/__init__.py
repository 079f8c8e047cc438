"""Passes over the data, on threads or on a Dask cluster."""
