"""The training loop, its progress, and the ranks that share it."""
