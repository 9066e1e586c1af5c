"""Vectors on disk: extraction, the store, import and the HDF5 format."""
