"""What a run does between epochs: evaluating, logging, copying the env and saving."""
