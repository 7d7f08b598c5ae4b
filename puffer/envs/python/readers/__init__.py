"""A reader for each interface that Python envs have."""
