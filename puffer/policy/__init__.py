"""A policy's shape, its weights, and its torch form."""
