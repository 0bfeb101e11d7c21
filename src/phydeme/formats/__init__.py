"""Readers and writers of file formats. This package does no sampling and does not import Numba."""
