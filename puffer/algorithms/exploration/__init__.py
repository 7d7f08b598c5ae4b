"""A bonus for new observations, until real reward comes."""
