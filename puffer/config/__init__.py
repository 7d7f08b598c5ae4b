"""One typed schema behind INI files, flags and --help."""
