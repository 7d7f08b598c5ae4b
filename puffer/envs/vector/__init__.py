"""Loading envs, and stepping them in batches."""
