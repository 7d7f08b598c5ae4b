"""Finding, compiling, loading and stepping envs."""
