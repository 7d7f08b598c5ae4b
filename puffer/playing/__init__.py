"""Playing a policy without learning: for its score, in a match, or for a GIF."""
