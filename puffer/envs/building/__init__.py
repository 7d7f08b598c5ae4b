"""Finding, compiling and caching envs."""
