"""Our envs under other libraries' interfaces. All that these give are fresh arrays."""
