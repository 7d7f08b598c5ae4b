"""Showing and recording logs."""
