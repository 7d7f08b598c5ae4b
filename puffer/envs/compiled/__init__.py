"""Envs that are Python classes, which numba compiles into the C interface."""
