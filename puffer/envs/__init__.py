"""Envs: finding and building them, opening them from settings, and stepping them."""
