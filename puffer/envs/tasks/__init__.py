"""Task sources, dealing and difficulty pools."""
