"""Collecting experience, learning from it, and keeping the run."""
