"""Playing a policy in envs, and what that leaves to learn from."""
