"""Learning from a teacher, beside another algorithm: an env's expert, or demonstrations."""
