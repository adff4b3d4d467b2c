"""This package holds matrix operations, moments, hashes and Numba helpers."""
