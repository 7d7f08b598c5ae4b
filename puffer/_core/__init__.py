"""Thin bindings to the C core."""
