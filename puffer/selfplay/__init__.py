"""Playing against frozen opponents: seats, the pool and its ratings."""
