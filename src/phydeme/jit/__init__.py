"""Compilation of kernels with Numba, and the cache of their machine code."""
