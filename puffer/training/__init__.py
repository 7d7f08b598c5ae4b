"""The training loop, its hooks and its progress."""
