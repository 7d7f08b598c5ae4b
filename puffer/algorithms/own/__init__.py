"""A user's losses and algorithms: docs/own-learning.md has what they may rely on."""
