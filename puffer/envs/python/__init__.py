"""Envs written in Python."""
